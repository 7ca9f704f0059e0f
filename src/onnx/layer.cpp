#include "onnx/layer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "onnx/importer.h"
#include "onnx/trace.h"

namespace kiln::onnx {
namespace {

using encoded::field;

// Floats at these inputs, and the later ones, are settings or statistics.
int first_untrained_input(std::string_view op) {
  for (const char* name : {"Resize", "Upsample", "OneHot", "Pow", "Clip", "Pad", "Dropout",
                           "QuantizeLinear", "DequantizeLinear", "RotaryEmbedding"}) {
    if (op == name) return 1;
  }
  return op == "BatchNormalization" ? 3 : INT32_MAX;
}

std::set<int> untrained_slots(const Block& block) {
  std::set<int> slots;
  for (int index = count(block.operations) - 1; index >= 0; --index) {
    const Operation& operation = block.operations[index];
    const std::string_view name = operation.op->name;
    const bool passed_on = name == "Identity" && slots.contains(operation.outputs[0]);
    for (int i = passed_on ? 0 : first_untrained_input(name); i < count(operation.inputs); ++i)
      slots.insert(operation.inputs[i]);
  }
  return slots;
}

bool is_trainable(const Array& array) {
  if (!is_real(array.type()) || array.rank() == 0 || array.size() == 0) return false;
  return std::ranges::all_of(array.reals(),
                             [](double x) { return std::isfinite(static_cast<float>(x)); });
}

std::string value_info(Bytes name, Type type) {
  return field(1, name) + field(2, field(1, field(1, static_cast<Index>(type))));
}

// With its data inside it.
std::string inline_tensor(const Message& tensor, const Array& array) {
  if (tensor.integer(14) != 1) return std::string(tensor.bytes());
  require(bits_of(array.type()) >= 8, "A layer can't hold external data of under 8 bits.");
  std::string bytes = field(2, tensor.integer(2)) + field(8, tensor.string(8));
  for (const Index extent : array.shape()) bytes += field(1, extent);
  return bytes + field(9, Bytes(reinterpret_cast<const char*>(array.data()),
                                array.size() * bytes_of(array.type())));
}

}  // namespace

LayerParts split_for_layer(Bytes bytes, const ExternalData& external, const std::string& output) {
  const Model model = read_model(bytes, external, {output});
  const std::set<int> untrained = untrained_slots(model.main);
  const Message source = Message(bytes).child(7);
  LayerParts parts;
  std::string graph = field(12, field(1, output));
  // Unused values stay as empty tensors, because the nodes that are dropped still name them.
  const auto placeholder = [](Bytes name) {
    return field(5, field(1, 0) + field(2, 1) + field(8, name));
  };
  for (int i = 0; i < count(model.inputs); ++i) {
    const Input& input = model.inputs[i];
    if (model.slots[model.main.inputs[i]].readers == 0) {
      graph += placeholder(input.name);
      continue;
    }
    parts.inputs.push_back(input.name);
    graph += field(11, value_info(input.name, input.type));
  }
  // The main graph's weights have the first slots.
  int number = 0;
  for (const Message tensor : source.strings(5)) {
    if (tensor.string(8).empty()) continue;
    const Slot& slot = model.slots[number];
    if (slot.readers == 0) {
      graph += placeholder(slot.name);
    } else if (untrained.contains(number) || !is_trainable(slot.initial)) {
      graph += field(5, inline_tensor(tensor, slot.initial));
    } else {
      graph += field(11, value_info(slot.name, slot.initial.type()));
      parts.weight_names.push_back(slot.name);
      parts.weights.push_back(slot.initial);
    }
    ++number;
  }
  source.each([&](const Message::Field& part) {
    if (part.number == 1 || part.number == 15) graph += part.whole;
  });
  Message(bytes).each([&](const Message::Field& part) {
    if (part.number != 7) parts.skeleton += part.whole;
  });
  parts.skeleton += field(7, graph);
  return parts;
}

Value build_layer(Bytes skeleton, const Values& arguments, int inputs, bool channels_last) {
  const Model model = read_model(skeleton, [](const std::string&) -> Bytes {
    fail(ErrorKind::file, "A layer can't hold a node with external data.");
  });
  require(!arguments.empty() && arguments.size() == model.inputs.size(),
          "It is given the wrong number of inputs.");
  const Trace trace(Trace::Mode::embedded, arguments[0].graph);
  Importer importer(model, [](int) { return Tensor(); });
  for (int i = 0; i < count(arguments); ++i) {
    const Type type = model.inputs[i].type;
    const Tensor x(cast(arguments[i], carrier_of(type)), type);
    importer.filled[model.main.inputs[i]] =
        channels_last && i < inputs && x.rank() == 4 ? move_axis(x, 3, 1) : x;
  }
  for (const Operation& operation : model.main.operations) {
    try {
      importer.import(operation);
    } catch (const NotKnown&) {
      fail_at(operation, {ErrorKind::argument,
                          "It needs the host while it runs, so it can't be in a "
                          "layer. Choose an earlier `output`."});
    }
  }
  Tensor y = importer.tensor_at(model.main.outputs[0]);
  if (channels_last && y.rank() == 4) y = move_axis(y, 1, 3);
  if (y.rank() == 1) y = along(y, 0, 2);
  const Index rows = arguments[0].extent(0);
  if (y.rank() == 0 || y.extent(0) != rows) {
    fail(ErrorKind::shape, "Its output is ", describe(y.shape()), " for ", rows,
         " samples. Export the model with a dynamic batch axis.");
  }
  return cast(y.value(), arguments[0].dtype());
}

}  // namespace kiln::onnx
