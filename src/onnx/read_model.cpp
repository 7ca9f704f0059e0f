// ModelProto and what it holds. The numbers of the fields are those of the standard's onnx.proto.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "core/interrupt.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

constexpr int nesting_limit = 64;
constexpr Index node_limit = 1000000;
constexpr Index oldest_opset = 7;
constexpr Index newest_opset = 26;

using Opsets = std::map<Bytes, Index>;

// The names that a node can see.
struct Scope {
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  // Inside a function, its attributes.
  const std::map<Bytes, Attribute>* parameters = nullptr;
  int depth = 0;
  std::map<Bytes, int> slots{};
};

Bytes plain_domain(Bytes domain) { return domain == "ai.onnx" ? "" : domain; }

Opsets opsets_in(const Message& owner, int field, Opsets opsets = {}) {
  for (const Message entry : owner.strings(field))
    opsets[plain_domain(entry.string(1))] = entry.integer(2);
  return opsets;
}

std::string function_key(Bytes domain, Bytes name, Bytes overload) {
  return std::string(plain_domain(domain)).append(1, 0).append(name).append(1, 0).append(overload);
}

Input read_port(const Message& info) {
  Input port;
  port.name = info.string(1);
  Message type = info.child(2);
  port.optional = type.has(9);
  if (port.optional) type = type.child(9).child(1);
  if (type.has(4)) {
    port.kind = Array::Kind::sequence;
    type = type.child(4).child(1);
  } else if (type.has(5)) {
    port.kind = Array::Kind::map;
    port.key_type = type_numbered(type.child(5).integer(1));
    type = type.child(5).child(2);
  }
  if (!type.has(1)) fail(ErrorKind::file, "Input `", port.name, "` has no supported type.");
  const Message tensor = type.child(1);
  port.type = type_numbered(tensor.integer(1));
  port.ranked = tensor.has(2) && port.kind != Array::Kind::map;
  for (const Message axis : tensor.child(2).strings(1)) {
    port.shape.push_back(axis.has(1) ? std::max<Index>(axis.integer(1), -1) : -1);
    port.symbols.emplace_back(axis.string(2));
  }
  Shape least = port.shape;
  std::replace(least.begin(), least.end(), -1, 1);
  checked_count(least);
  return port;
}

class Reader {
 public:
  Reader(Bytes bytes, const ExternalData& external)
      : file_(bytes),
        external_(external),
        budget_(std::ssize(bytes) * nesting_limit + (64 << 20)) {}

  Model read(const Strings& outputs) {
    const Opsets opsets = opsets_in(file_, 8);
    if (!file_.has(7) || opsets.empty())
      fail(ErrorKind::file, "It is cut short, or is not an ONNX model.");
    for (const Message function : file_.strings(25)) {
      functions_[function_key(function.string(10), function.string(1), function.string(13))] =
          function;
    }
    const Message graph = file_.child(7);
    model_.ir_version = file_.integer(1);
    model_.opset = opsets.contains("") ? opsets.at("") : 0;
    model_.producer = file_.string(2);
    model_.graph_name = graph.string(2);
    model_.output_names = outputs;
    if (outputs.empty()) {
      for (const Message info : graph.strings(12)) model_.output_names.emplace_back(info.string(1));
    }
    std::vector<int> captures;
    model_.main = read_block(graph, {nullptr, &opsets}, captures);
    refuse_missing();
    model_.operator_names.assign(used_.begin(), used_.end());
    return std::move(model_);
  }

 private:
  void refuse_missing() const {
    if (missing_.empty()) return;
    std::string names;
    for (const std::string& name : missing_) names += (names.empty() ? "" : ", ") + name;
    fail(ErrorKind::file, "It needs operators that kiln lacks: ", names, ".");
  }

  // Functions that call each other can stand for far more than the file holds.
  void spend(Bytes bytes) {
    budget_ -= std::ssize(bytes) + 16;
    if (budget_ < 0 || model_.node_count > node_limit || std::ssize(model_.slots) > 4 * node_limit)
      fail(ErrorKind::file, "It has over ", node_limit, " nodes, or its functions grow too large.");
  }

  static void name_slot(Scope& scope, Bytes name, int slot) {
    if (!scope.slots.emplace(name, slot).second)
      fail(ErrorKind::file, "The value `", name, "` is defined twice.");
  }

  int define(Scope& scope, Bytes name, const Array& initial = {}) {
    if (name.empty()) return -1;
    name_slot(scope, name, count(model_.slots));
    model_.slots.push_back({std::string(name), initial});
    return count(model_.slots) - 1;
  }

  static int look_up(const Scope& innermost, Bytes name) {
    if (name.empty()) return -1;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->slots.find(name); found != scope->slots.end())
        return found->second;
    }
    fail(ErrorKind::file, "The value `", name,
         "` is needed before any node makes it. The graph lacks it, has a cycle, or is not in "
         "order.");
  }

  Block read_block(const Message& graph, Scope scope, std::vector<int>& captures) {
    const bool is_main = scope.depth == 0;
    const int first_slot = count(model_.slots);
    for (const Message tensor : graph.strings(5))
      define(scope, tensor.string(8), read_tensor(tensor, external_));
    for (const Message sparse : graph.strings(15)) {
      const Array dense = read_sparse_tensor(sparse, external_);
      budget_ -= dense.size();
      spend({});
      define(scope, sparse.child(1).string(8), dense);
    }
    const int weights_end = count(model_.slots);
    model_.initializer_count += weights_end - first_slot;
    Block block;
    for (const Message info : graph.strings(11)) {
      const auto weight = scope.slots.find(info.string(1));
      if (weight != scope.slots.end() && weight->second < weights_end) continue;
      require(!info.string(1).empty(), "An input has no name.");
      block.inputs.push_back(define(scope, info.string(1)));
      if (is_main) model_.inputs.push_back(read_port(info));
    }
    read_nodes(graph.strings(1), scope, block);
    if (is_main) {
      for (const std::string& name : model_.output_names)
        block.outputs.push_back(look_up(scope, name));
    } else {
      for (const Message info : graph.strings(12))
        block.outputs.push_back(look_up(scope, info.string(1)));
    }
    require(!block.outputs.empty() && std::ranges::count(block.outputs, -1) == 0,
            "A graph has no output, or one with no name.");
    settle_lifetimes(block, first_slot, captures);
    return block;
  }

  // Drops the operations that no output needs, and finds each value's last reader.
  void settle_lifetimes(Block& block, int first_slot, std::vector<int>& captures) {
    std::set<int> needed;
    const auto is_last_read = [&](int slot) {
      if (slot < 0) return false;
      ++model_.slots[slot].readers;
      if (!needed.insert(slot).second) return false;
      if (slot < first_slot) captures.push_back(slot);
      return slot >= first_slot && model_.slots[slot].initial.kind() == Array::Kind::nothing;
    };
    for (const int slot : block.outputs) is_last_read(slot);
    for (int index = count(block.operations) - 1; index >= 0; --index) {
      Operation& operation = block.operations[index];
      for (int& slot : operation.outputs) slot = needed.contains(slot) ? slot : -1;
      if (std::ranges::count(operation.outputs, -1) == count(operation.outputs)) {
        operation.op = nullptr;
        continue;
      }
      for (const std::vector<int>* slots : {&operation.inputs, &operation.captures}) {
        for (const int slot : *slots) {
          if (is_last_read(slot)) operation.released.push_back(slot);
        }
      }
    }
    std::erase_if(block.operations, [](const Operation& each) { return each.op == nullptr; });
  }

  void read_nodes(const std::vector<Bytes>& nodes, Scope& scope, Block& block) {
    if (scope.depth > nesting_limit) {
      fail(ErrorKind::file, "Its graphs or functions nest more than ", nesting_limit,
           " deep, or a function calls itself.");
    }
    for (const Bytes node : nodes) {
      spend(node);
      poll_interrupt();
      read_node(node, scope, block);
    }
  }

  void read_node(const Message& node, Scope& scope, Block& block) {
    const Bytes domain = plain_domain(node.string(7));
    const Bytes type = node.string(4);
    Operation operation;
    for (const Bytes name : node.strings(1)) operation.inputs.push_back(look_up(scope, name));
    std::map<Bytes, Attribute> attributes;
    for (const Message attribute : node.strings(5))
      read_attribute(attribute, scope, attributes, operation.captures);
    const auto function = functions_.find(function_key(domain, type, node.string(8)));
    if (function != functions_.end())
      return inline_function(function->second, node, operation, attributes, scope, block);
    ++model_.node_count;
    for (auto& entry : attributes) operation.attributes.push_back(std::move(entry.second));
    for (const Bytes name : node.strings(2)) operation.outputs.push_back(define(scope, name));
    operation.name = node.string(3).empty() ? node.string(2) : node.string(3);
    operation.opset = scope.opsets->contains(domain) ? scope.opsets->at(domain) : 0;
    operation.op = find_operator(domain, type);
    const std::string name = domain.empty() ? std::string(type) : text(domain, ".", type);
    if (operation.op == nullptr) missing_.insert(name);
    if (domain.empty() && (operation.opset < oldest_opset || operation.opset > newest_opset)) {
      missing_.insert(text("those of opset ", operation.opset, " (it has ", oldest_opset, " to ",
                           newest_opset, ")"));
    }
    used_.emplace(type);
    block.operations.push_back(std::move(operation));
  }

  void inline_function(const Message& function, const Message& node, const Operation& call,
                       std::map<Bytes, Attribute>& attributes, Scope& caller, Block& block) {
    spend(function.bytes());
    const Opsets opsets = opsets_in(function, 9, *caller.opsets);
    budget_ -= 64 * std::ssize(opsets);
    Scope scope{nullptr, &opsets, &attributes, caller.depth + 1};
    std::vector<int> captures = call.captures;
    for (const Message usual : function.strings(11)) {
      if (!attributes.contains(usual.string(1))) read_attribute(usual, scope, attributes, captures);
    }
    for (const auto& entry : attributes)
      require(!entry.second.block, "A function that takes a graph is not supported.");
    const std::vector<Bytes> inputs = function.strings(4);
    for (int i = 0; i < count(inputs); ++i)
      name_slot(scope, inputs[i], i < count(call.inputs) ? call.inputs[i] : -1);
    read_nodes(function.strings(7), scope, block);
    const std::vector<Bytes> results = function.strings(5);
    const std::vector<Bytes> names = node.strings(2);
    require(names.size() <= results.size(), "A node has more outputs than its function.");
    for (int i = 0; i < count(names); ++i) {
      if (!names[i].empty()) name_slot(caller, names[i], look_up(scope, results[i]));
    }
  }

  void read_attribute(const Message& message, const Scope& scope, std::map<Bytes, Attribute>& to,
                      std::vector<int>& captures) {
    Attribute attribute{std::string(message.string(1)), {}, nullptr};
    if (const Bytes parameter = message.string(21); !parameter.empty()) {
      if (scope.parameters == nullptr || !scope.parameters->contains(parameter)) return;
      attribute.value = scope.parameters->at(parameter).value;
    } else if (message.has(6)) {
      attribute.block = std::make_shared<const Block>(read_block(
          message.child(6), {&scope, scope.opsets, scope.parameters, scope.depth + 1}, captures));
    } else {
      attribute.value = attribute_value(message);
    }
    to[message.string(1)] = std::move(attribute);
  }

  Array attribute_value(const Message& message) {
    const auto floats = [](const Integers& bits, const Shape& shape) {
      Reals values;
      for (const Index word : bits)
        values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(word)));
      return Array(Type::f32, shape, values);
    };
    enum {
      one_float = 1,
      one_int,
      one_string,
      tensor,
      many_floats = 6,
      ints,
      strings,
      sparse = 11
    };
    switch (message.integer(20)) {
      case one_float:
        return floats({message.integer(2)}, {});
      case one_int:
        return {Type::i64, {}, Integers{message.integer(3)}};
      case one_string:
        return {{}, Strings{std::string(message.string(4))}};
      case tensor:
        return read_tensor(message.child(5), external_);
      case many_floats: {
        const Integers bits = message.numbers(7, Message::Wire::fixed32);
        return floats(bits, {std::ssize(bits)});
      }
      case ints: {
        const Integers values = message.numbers(8);
        return {Type::i64, {std::ssize(values)}, values};
      }
      case strings: {
        const std::vector<Bytes> words = message.strings(9);
        return {{std::ssize(words)}, Strings(words.begin(), words.end())};
      }
      case sparse: {
        Array dense = read_sparse_tensor(message.child(22), external_);
        budget_ -= dense.size();
        spend({});
        return dense;
      }
      default:
        return {};
    }
  }

  Message file_;
  const ExternalData& external_;
  Index budget_;
  std::map<std::string, Message> functions_;
  std::set<std::string> missing_;
  std::set<std::string> used_;
  Model model_;
};

}  // namespace

Model read_model(Bytes bytes, const ExternalData& external, const Strings& outputs) {
  try {
    return Reader(bytes, external).read(outputs);
  } catch (const Error& error) {
    throw Error(ErrorKind::file, error.what());
  }
}

}  // namespace kiln::onnx
