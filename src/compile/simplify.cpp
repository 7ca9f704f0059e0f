#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "compile/passes.h"
#include "graph/control.h"
#include "graph/ops.h"

namespace kiln {
namespace {

std::optional<double> number_in(Value value) {
  const Node& node = value.graph->producer(value.id);
  return node.op == Op::constant ? std::optional(node.number) : std::nullopt;
}

std::optional<double> folded(const Node& node, const Values& inputs, DType dtype) {
  const bool moves = node.op >= Op::reshape && node.op <= Op::slice;
  if (!moves && node.op != Op::elementwise) return std::nullopt;
  std::array<double, 3> numbers{};
  for (int i = 0; i < count(inputs); ++i) {
    const std::optional<double> number = number_in(inputs[i]);
    if (!number) return std::nullopt;
    numbers[i] = dtype == DType::f32 ? static_cast<float>(*number) : *number;
  }
  return moves ? numbers[0] : evaluate(node.fn, numbers[0], numbers[1], numbers[2]);
}

// Only identities that hold for NaN and infinity too.
Value unchanged_operand(const Node& node, const Values& inputs) {
  if (node.op != Op::elementwise) return {};
  const auto is = [&](int i, double number) { return number_in(inputs[i]) == number; };
  switch (node.fn) {
    case Fn::copy:
    case Fn::detach:
      return inputs[0];
    case Fn::add:
      return is(0, 0) ? inputs[1] : (is(1, 0) ? inputs[0] : Value{});
    case Fn::sub:
      return is(1, 0) ? inputs[0] : Value{};
    case Fn::mul:
      return is(0, 1) ? inputs[1] : (is(1, 1) ? inputs[0] : Value{});
    case Fn::div:
      return is(1, 1) ? inputs[0] : Value{};
    default:
      return {};
  }
}

std::vector<Index> signature(const Node& node, const Values& inputs,
                             const std::vector<TensorType>& types) {
  std::vector<Index> key{static_cast<Index>(node.op), static_cast<Index>(node.fn),
                         std::bit_cast<Index>(node.number), count(inputs), count(node.ints)};
  for (const Value input : inputs) key.push_back(input.id);
  key.insert(key.end(), node.ints.begin(), node.ints.end());
  for (const TensorType& type : types) {
    key.push_back(-1 - static_cast<Index>(type.dtype));
    key.insert(key.end(), type.shape.begin(), type.shape.end());
  }
  return key;
}

}  // namespace

Graph simplify(const Graph& graph) {
  std::map<std::vector<Index>, Values> seen;
  return rewrite(graph, [&](Graph& out, const Node& original, Values& inputs) -> Values {
    if (is_host_step(original.op)) return {};
    const std::vector<TensorType> types = graph.output_types(original);
    Node node = original;
    if (const std::optional<double> number = folded(node, inputs, types[0].dtype)) {
      node = {.op = Op::constant, .number = *number};
      inputs.clear();
    }
    if (const Value operand = unchanged_operand(node, inputs)) return {operand};
    Values& outputs = seen[signature(node, inputs, types)];
    if (outputs.empty()) outputs = out.add(node, inputs, types);
    return outputs;
  });
}

}  // namespace kiln
