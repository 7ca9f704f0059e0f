#include "graph/control.h"

#include "core/error.h"

namespace kiln {
namespace {

using Types = std::vector<TensorType>;

Types types_of(const Values& values) {
  Types types;
  for (const Value value : values) types.push_back(value.type());
  return types;
}

void require_signature(const Graph& graph, const Types& operands, const Types& results,
                       bool writes_every_result) {
  bool valid = graph.arguments().size() == operands.size() + results.size();
  for (int index = 0; valid && index < count(graph.arguments()); ++index) {
    const Graph::Argument& argument = graph.arguments()[index];
    const TensorType& type = graph.type(argument.initial);
    valid = index < count(operands) ? type == operands[index] && !argument.written()
                                    : type == results[index - count(operands)] &&
                                          (argument.written() || !writes_every_result);
  }
  if (!valid) fail(ErrorKind::shape, "A subgraph must read its operands and write its results.");
}

Values with_selector(Value selector, Values operands) {
  if (selector.type() != TensorType{DType::i32, {}}) {
    fail(ErrorKind::type, "A condition or size must be one i32.");
  }
  operands.insert(operands.begin(), selector);
  return operands;
}

std::shared_ptr<const Graph> own(Graph graph) { return std::make_shared<Graph>(std::move(graph)); }

}  // namespace

Values branch(Value condition, const Values& operands, Graph if_true, Graph if_false) {
  Types results;
  for (int index = count(operands); index < count(if_true.arguments()); ++index) {
    results.push_back(if_true.type(if_true.arguments()[index].initial));
  }
  require_signature(if_true, types_of(operands), results, true);
  require_signature(if_false, types_of(operands), results, true);
  Node node{.op = Op::branch, .subgraphs = {own(std::move(if_false)), own(std::move(if_true))}};
  return condition.graph->add(std::move(node), with_selector(condition, operands), results);
}

Values loop(const Values& operands, const Values& carried, Graph body) {
  if (carried.empty()) fail(ErrorKind::argument, "A loop must carry its condition.");
  require_signature(body, types_of(operands), types_of(carried), false);
  Values inputs = with_selector(carried[0], {carried.begin() + 1, carried.end()});
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  Node node{.op = Op::loop, .subgraphs = {own(std::move(body))}};
  return carried[0].graph->add(std::move(node), inputs, types_of(carried));
}

Values with_size(Value size, const Values& operands, const Types& results,
                 std::function<Graph(Index)> specialize) {
  Node node{.op = Op::with_size};
  node.specialize = [build = std::move(specialize), types = types_of(operands), results](Index n) {
    Graph graph = build(n);
    require_signature(graph, types, results, true);
    return graph;
  };
  return size.graph->add(std::move(node), with_selector(size, operands), results);
}

}  // namespace kiln
