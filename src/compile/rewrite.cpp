#include <algorithm>

#include "compile/passes.h"
#include "graph/nn_ops.h"

namespace kiln {
namespace {

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes().size(), false);
  for (const Graph::Argument& argument : graph.arguments()) {
    live[graph.producer_index(argument.latest)] = true;
  }
  for (int index = count(live) - 1; index >= 0; --index) {
    if (!live[index]) continue;
    for (const int input : graph.nodes()[index].inputs) live[graph.producer_index(input)] = true;
  }
  return live;
}

}  // namespace

Graph rewrite(const Graph& graph, const Visitor& visit) {
  Graph out;
  Values renamed(graph.value_count());
  for (const Graph::Argument& argument : graph.arguments()) {
    renamed[argument.initial] = out.argument(graph.type(argument.initial));
  }
  const std::vector<bool> live = live_nodes(graph);
  for (int index = 0; index < count(live); ++index) {
    const Node& node = graph.nodes()[index];
    if (!live[index] || node.op == Op::argument) continue;
    Values inputs;
    for (const int input : node.inputs) inputs.push_back(renamed[input]);
    out.label = node.label;
    Values outputs = visit(out, node, inputs);
    if (outputs.empty()) outputs = out.add(node, inputs, graph.output_types(node));
    for (int i = 0; i < count(outputs); ++i) renamed[node.outputs[i]] = outputs[i];
  }
  out.label = -1;
  for (const Graph::Argument& argument : graph.arguments()) {
    out.write(renamed[argument.initial], renamed[argument.latest]);
  }
  return out;
}

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> uses(graph.value_count(), 0);
  for (const Node& node : graph.nodes()) {
    for (const int input : node.inputs) ++uses[input];
  }
  for (const Graph::Argument& argument : graph.arguments()) ++uses[argument.latest];
  return uses;
}

bool computes(const Graph& graph, const Node& node) {
  return node.op != Op::argument && node.op != Op::view &&
         std::ranges::any_of(node.outputs,
                             [&](int value) { return graph.type(value).bytes() > 0; });
}

Graph expand(const Graph& graph) {
  return rewrite(graph,
                 [](Graph&, const Node& node, Values& inputs) { return definition(node, inputs); });
}

}  // namespace kiln
