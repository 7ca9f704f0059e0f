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
  const bool moves = (node.op >= Op::reshape && node.op <= Op::slice) ||
                     (node.op == Op::cast && dtype == DType::f32);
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

// Unpooling only moves a gradient between pixels, so a sum over them can come before it.
bool sums_unpooled_pixels(const Node& node, const Values& inputs, const Shape& kept) {
  return node.op == Op::reduce && node.fn == Fn::add &&
         inputs[0].graph->producer(inputs[0].id).op == Op::max_pool_grad &&
         kept == Shape{1, 1, 1, inputs[0].extent(3)};
}

// Undoes a concatenation or a reshape that the node only takes apart again.
Value original_part(const Node& node, const Values& inputs, const TensorType& type) {
  if (node.op != Op::slice && node.op != Op::reshape) return {};
  Graph& graph = *inputs[0].graph;
  const Node& source = graph.producer(inputs[0].id);
  const bool reshaped = node.op == Op::reshape && source.op == Op::reshape;
  const bool joined =
      node.op == Op::slice && source.op == Op::concat && source.ints[0] == node.ints[0];
  if (!reshaped && !joined) return {};
  Index begin = 0;
  for (const int part : source.inputs) {
    if (graph.type(part) == type && (reshaped || begin == node.ints[1])) return {&graph, part};
    if (joined) begin += graph.type(part).shape[node.ints[0]];
  }
  return {};
}

// A cast to f64 changes no 32-bit value, so a second cast can skip it.
Value before_widening(const Node& node, const Values& inputs) {
  if (node.op != Op::cast || inputs[0].dtype() != DType::f64) return {};
  const Node& source = inputs[0].graph->producer(inputs[0].id);
  const Value original = source.op == Op::cast ? Value{inputs[0].graph, source.inputs[0]} : Value{};
  return original && size_of(original.dtype()) == 4 ? original : Value{};
}

// Centring a tensor again costs less than storing it for each later use.
bool better_repeated(const Node& node, const Values& inputs) {
  return node.op == Op::elementwise && node.fn == Fn::sub &&
         inputs[1].graph->producer(inputs[1].id).op == Op::broadcast;
}

// Whether its kernel sees the result only as rows along the last axis.
bool gives_rows(const Node& node) { return node.op == Op::matmul || node.op == Op::packed_conv; }

// A reshape hides its source from the fuser, so two become one or none, and a product that has no
// other use takes the new shape itself.
Value absorbed_reshape(Value x, const TensorType& type, bool only_use) {
  Graph& graph = *x.graph;
  const Node source = graph.producer(x.id);
  if (source.op == Op::reshape) return reshape({&graph, source.inputs[0]}, type.shape);
  if (!gives_rows(source) || !only_use || type.shape.empty() || type.shape.back() != x.extent(-1))
    return {};
  return graph.add_one(source, graph.handles(source.inputs), type);
}

Graph share_and_fold(const Graph& graph) {
  std::map<std::vector<Index>, Values> seen;
  return rewrite(graph, [&](Graph& out, const Node& original, Values& inputs) -> Values {
    if (is_host_step(original.op) || original.foreign) return {};
    const std::vector<TensorType> types = graph.output_types(original);
    Node node = original;
    if (const std::optional<double> number = folded(node, inputs, types[0].dtype)) {
      node = {.op = Op::constant, .number = *number};
      inputs.clear();
    }
    if (const Value operand = unchanged_operand(node, inputs)) return {operand};
    if (const Value part = original_part(node, inputs, types[0])) return {part};
    if (sums_unpooled_pixels(node, inputs, types[0].shape)) {
      return {sum({&out, out.producer(inputs[0].id).inputs[0]}, {0, 1, 2})};
    }
    if (const Value source = before_widening(node, inputs)) return {cast(source, types[0].dtype)};
    if (better_repeated(node, inputs)) return {};
    Values& outputs = seen[signature(node, inputs, types)];
    if (outputs.empty()) outputs = out.add(node, inputs, types);
    return outputs;
  });
}

}  // namespace

Graph simplify(const Graph& source) {
  const Graph graph = without_dead_nodes(share_and_fold(source));
  const std::vector<int> uses = use_counts(graph);
  return rewrite(graph, [&](Graph&, const Node& node, Values& inputs) -> Values {
    if (node.op != Op::reshape) return {};
    const bool only_use = uses[node.inputs[0]] == 1 && gives_rows(graph.producer(node.inputs[0]));
    const Value absorbed = absorbed_reshape(inputs[0], graph.type(node.outputs[0]), only_use);
    return absorbed ? Values{absorbed} : Values{};
  });
}

}  // namespace kiln
