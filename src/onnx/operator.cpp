#include "onnx/operator.h"

#include <algorithm>

#include "core/interrupt.h"

namespace kiln::onnx {

Call::Call(const Operation& operation, Tensors inputs, Walker& walker)
    : operation_(operation), inputs_(std::move(inputs)), walker_(walker) {}

const char* Call::operator_name() const { return operation_.op->name; }

const Tensor& Call::operator[](int index) const {
  if (!optional(index)) fail(ErrorKind::file, "It lacks input ", index + 1, ".");
  return inputs_[index];
}

Tensor Call::optional(int index) const {
  return index < count(inputs_) ? inputs_[index] : Tensor();
}

bool Call::is_only_reader(int input) const {
  return walker_.model().slots[operation_.inputs[input]].readers == 1;
}

const Attribute* Call::find(std::string_view name) const {
  for (const Attribute& attribute : operation_.attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

bool Call::has(std::string_view name) const { return find(name) != nullptr; }

const Array& Call::array(std::string_view name) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr || attribute->value.kind() != Array::Kind::tensor)
    fail(ErrorKind::file, "It lacks the attribute `", name, "`.");
  return attribute->value;
}

Index Call::integer(std::string_view name) const {
  // Bounded, so that operators can add and multiply a few without overflow.
  const Index value = array(name).integer(0);
  if (value < INT32_MIN || value > INT32_MAX)
    fail(ErrorKind::file, "The attribute `", name, "` is too large.");
  return value;
}

Index Call::integer(std::string_view name, Index usual) const {
  return has(name) ? integer(name) : usual;
}

bool Call::flag(std::string_view name, bool usual) const {
  return has(name) ? integer(name) != 0 : usual;
}

double Call::real(std::string_view name, double usual) const {
  return has(name) ? array(name).real(0) : usual;
}

std::string Call::word(std::string_view name, const char* usual) const {
  return has(name) ? array(name).reshaped({}).strings()[0] : usual;
}

int Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const std::string given = word(name, "");
  const auto* found = std::ranges::find(choices, given);
  if (found == choices.end()) fail(ErrorKind::file, "There is no `", name, "` \"", given, "\".");
  return static_cast<int>(found - choices.begin());
}

Type Call::type(std::string_view name, Type usual) const {
  const Index code = integer(name, 0);
  return code == 0 && usual != Type::none ? usual : type_numbered(code);
}

Integers Call::integers(std::string_view name) const {
  return has(name) ? array(name).integers() : Integers{};
}

Reals Call::reals(std::string_view name) const { return has(name) ? array(name).reals() : Reals{}; }

Strings Call::words(std::string_view name) const {
  return has(name) ? array(name).strings() : Strings{};
}

Integers Call::integers(std::string_view name, int input) const {
  return optional(input) ? inputs_[input].integers() : integers(name);
}

const Block& Call::block(std::string_view name) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr || !attribute->block)
    fail(ErrorKind::file, "It lacks the graph `", name, "`.");
  return *attribute->block;
}

const Services& Call::services() const {
  if (walker_.services() == nullptr) throw NotKnown{};
  return *walker_.services();
}

std::span<const OperatorGroup> operator_groups() {
  static constexpr OperatorGroup groups[] = {
      {"", "Elementwise", math_operators},
      {"", "Shapes and constants", shape_operators},
      {"", "Indexing", index_operators},
      {"", "Reductions", reduction_operators},
      {"", "Products, norms, attention and losses", network_operators},
      {"", "Convolution and pooling", window_operators},
      {"", "Resampling and detection", image_operators},
      {"", "Recurrent layers", recurrent_operators},
      {"", "Control flow and sequences", control_operators},
      {"", "Quantisation", quantized_operators},
      {"", "Signals and random numbers", signal_operators},
      {"", "Text", text_operators},
      {"ai.onnx.ml", "Classical models and encoders", ml_operators},
      {"ai.onnx.ml", "Tree ensembles", tree_operators}};
  return groups;
}

const Operator* find_operator(Bytes domain, Bytes name) {
  for (const OperatorGroup& group : operator_groups()) {
    for (const Operator& op : group.operators()) {
      if (domain == group.domain && name == op.name) return &op;
    }
  }
  return nullptr;
}

void fail_at(const Operation& operation, const Error& error) {
  fail(error.kind(), "Node `", operation.name, "` (", operation.op->name, "): ", error.what());
}

Tensors invoke(const Operation& operation, Tensors inputs, Walker& walker) {
  poll_interrupt();
  try {
    const Call call(operation, std::move(inputs), walker);
    const Operator& op = *operation.op;
    Tensors results = op.one != nullptr ? Tensors{op.one(call)} : op.many(call);
    results.resize(operation.outputs.size());
    for (int i = 0; i < count(results); ++i)
      require(!call.wants(i) || static_cast<bool>(results[i]), "It has too many outputs.");
    return results;
  } catch (const Error& error) {
    fail_at(operation, error);
  } catch (const std::out_of_range&) {
    fail_at(operation, {ErrorKind::shape, "An input or attribute has too few elements."});
  } catch (const std::length_error&) {
    fail_at(operation, {ErrorKind::memory, "A size is negative or too large."});
  }
}

}  // namespace kiln::onnx
