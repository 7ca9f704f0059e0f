// Graph-to-graph passes, in the order they run. Each leaves a graph that verifies and prints.
#pragma once

#include "compile/device.h"
#include "graph/graph.h"

namespace kiln {

// Rebuilds the nodes that some write depends on. `visit` gets each with its inputs in the new graph
// and returns its outputs, or nothing to keep the node as it is.
using Visitor = std::function<Values(Graph& out, const Node& node, Values& inputs)>;
Graph rewrite(const Graph& graph, const Visitor& visit);
inline Graph without_dead_nodes(const Graph& graph) {
  return rewrite(graph, [](Graph&, const Node&, Values&) { return Values{}; });
}
// For each value, how many nodes and writes use it.
std::vector<int> use_counts(const Graph& graph);

// False for arguments, views and nodes whose outputs are empty.
bool computes(const Graph& graph, const Node& node);

// Replaces composite ops by their definitions.
Graph expand(const Graph& graph);

// For a device with no f64: computes in f32, and only converts the arguments that are doubles.
Graph in_floats(const Graph& graph);

// Folds constants, drops identities and shares repeated work.
Graph simplify(const Graph& graph);

// Keeps a convolution's output, and its gradient, out of memory where only max pooling needs them.
// pooled_conv has the inputs of conv and the outputs of max_pool. pooled_kernel_grad takes the
// images and the inputs of max_pool_grad. The `ints` of both are the two windows.
Graph join_pooling(const Graph& graph, const Device& device);

// Turns reshapes, transpositions, broadcasts and slices into views of a storage, and copies a view
// where a kernel needs dense data.
Graph choose_layouts(const Graph& graph, const Limits& limits);

struct View {
  int storage;
  Layout layout;
};
View view_of(const Graph& graph, int value);
// A node as a back end sees it, before memory is planned.
KernelSpec spec_of(const Graph& graph, const Node& node, Precision precision);

// Gives every elementwise node to the body of a kernel. With `merge`, neighbours share a kernel.
Graph fuse(const Graph& graph, const Device& device, bool merge);

}  // namespace kiln
