#include "onnx/export_ops.h"

#include <cctype>
#include <numbers>

#include "core/error.h"
#include "graph/nn_ops.h"
#include "graph/recurrent.h"

namespace kiln::onnx {
namespace {

using Names = ModelWriter::Names;

[[noreturn]] void refuse(const char* what) {
  fail(ErrorKind::argument, "ONNX has no operator for ", what, ", which `model` uses.");
}

std::string permuted(ModelWriter& out, const std::string& x, const Shape& order) {
  return out.node("Transpose", {x}, {{"perm", order}});
}

// ONNX's images have their channels first.
std::string write_window(ModelWriter& out, const Graph& graph, const Node& node, Names in) {
  const Window w = Window::unpack(node.ints);
  const auto both = [](const Pair& pair) { return Shape{pair[0], pair[1]}; };
  const Shape& given = graph.type(node.inputs[0]).shape;
  const Shape& result = graph.type(node.outputs[0]).shape;
  const bool transposed = node.op == Op::conv_input_grad;
  Shape pads{w.before[0], w.before[1], std::max<Index>(w.after[0], 0),
             std::max<Index>(w.after[1], 0)};
  ModelWriter::Attributes attributes{
      {"kernel_shape", both(w.size)}, {"strides", both(w.strides)}, {"pads", pads}};
  if (w.dilation != Pair{1, 1}) attributes.emplace_back("dilations", both(w.dilation));
  in[0] = permuted(out, in[0], {0, 3, 1, 2});
  if (count(in) > 1) in[1] = permuted(out, in[1], {3, 2, 0, 1});
  if (transposed) {
    const auto beyond = [&](int axis) {
      return w.padded(axis, result[axis + 1]) - (given[axis + 1] - 1) * w.strides[axis] -
             w.span(axis);
    };
    attributes.emplace_back("output_padding", Shape{beyond(0), beyond(1)});
  }
  const char* const pool = node.op == Op::max_pool ? "MaxPool" : "AveragePool";
  std::string y =
      out.node(count(in) == 1 ? pool : (transposed ? "ConvTranspose" : "Conv"), in, attributes);
  // Pixels that a window leaves out are cut off afterwards.
  if (w.after[0] < 0 || w.after[1] < 0)
    y = out.node("Slice", {y, out.integers({0, 0}), out.integers({result[1], result[2]}),
                           out.integers({2, 3})});
  return permuted(out, y, {0, 2, 3, 1});
}

// ONNX orders an LSTM's gates i o f g, and its GRU's z is one less ours.
std::string write_recurrence(ModelWriter& out, const Graph& graph, const Node& node,
                             const Names& in) {
  const bool lstm = static_cast<Cell>(node.ints[0]) == Cell::lstm;
  const Shape& input = graph.type(node.inputs[0]).shape;
  const TensorType& states = graph.type(node.outputs[0]);
  const Index units = states.shape[2];
  Shape columns;
  std::vector<double> signs;
  for (const Index gate : lstm ? Shape{0, 3, 1, 2} : Shape{0, 1, 2}) {
    for (Index unit = 0; unit < units; ++unit) columns.push_back(gate * units + unit);
    signs.resize(columns.size(), !lstm && gate == 0 ? -1 : 1);
  }
  const std::string weights =
      out.node("Mul", {out.node("Gather", {in[1], out.integers(columns)}, {{"axis", 1}}),
                       out.numbers(signs, {states.dtype, {count(signs)}})});
  const auto rows = [&](const std::string& x, Index begin, Index length) {
    return out.node("Slice", {x, out.integers({begin}), out.integers({begin + length})});
  };
  const auto matrix = [&](Index begin, Index length) {
    return out.node("Unsqueeze",
                    {permuted(out, rows(weights, begin, length), {1, 0}), out.integers({0})});
  };
  const std::string bias = out.node(
      "Pad", {rows(weights, units + input[2], 1), out.integers({0, 0, 0, count(columns)})});
  const std::string all =
      out.node(lstm ? "LSTM" : "GRU", {in[0], matrix(units, input[2]), matrix(0, units), bias},
               {{"hidden_size", units}});
  return rows(out.node("Squeeze", {all, out.integers({1})}), input[0] - states.shape[0],
              states.shape[0]);
}

}  // namespace

std::string write_function(ModelWriter& out, Fn fn, DType dtype, const Names& operands) {
  const auto op = [&](const char* name, const auto&... inputs) {
    return out.node(name, {inputs...});
  };
  const auto number = [&](double x) { return out.numbers({x}, {dtype, {}}); };
  const auto counted = [&](const char* test) {
    return out.node("Cast", {out.node(test, operands)}, {{"to", ModelWriter::type_code(dtype)}});
  };
  const auto positive = [&](const std::string& x) { return op("Greater", x, number(0)); };
  const std::string& a = operands[0];
  switch (fn) {
    case Fn::copy:
    case Fn::detach:
      return a;
    case Fn::expm1:
      return op("Sub", op("Exp", a), number(1));
    case Fn::log1p:
      return op("Log", op("Add", a, number(1)));
    case Fn::normal_cdf:
      return op("Mul", op("Add", op("Erf", op("Div", a, number(std::numbers::sqrt2))), number(1)),
                number(0.5));
    case Fn::mod:
      return op("Sub", a, op("Mul", op("Floor", op("Div", a, operands[1])), operands[1]));
    case Fn::less:
      return counted("Less");
    case Fn::equal:
      return counted("Equal");
    case Fn::gate:
      return op("Where", positive(operands[1]), a, number(0));
    case Fn::select:
      return op("Where", positive(a), operands[1], operands[2]);
    case Fn::madd:
      return op("Add", op("Mul", a, operands[1]), operands[2]);
    case Fn::lerp:
      return op("Add", a, op("Mul", op("Sub", operands[1], a), operands[2]));
    case Fn::gamma:
    case Fn::lgamma:
    case Fn::polygamma:
    case Fn::log_normal_cdf:
      refuse(name_of(fn));
    default:
      // The rest have ONNX's names.
      std::string name = name_of(fn);
      name[0] = static_cast<char>(std::toupper(name[0]));
      return out.node(name.c_str(), operands);
  }
}

std::string write_layer(ModelWriter& out, const Graph& graph, const Node& node,
                        const Names& inputs) {
  if (node.op == Op::recurrence) return write_recurrence(out, graph, node, inputs);
  if (node.op != Op::conv && node.op != Op::conv_input_grad && node.op != Op::max_pool &&
      node.op != Op::average_pool)
    refuse(node.op == Op::foreign ? "factorisations" : name_of(node.op));
  return write_window(out, graph, node, inputs);
}

}  // namespace kiln::onnx
