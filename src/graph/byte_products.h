// Marks products whose operands are whole numbers from -255 to 255, as in quantised models. A
// device may then multiply integers, and must not reorder the work in a way that rounds.
#pragma once

#include "graph/graph.h"

namespace kiln {

// `product` is a matmul or a convolution.
inline Value of_bytes(Value product) {
  Graph& graph = *product.graph;
  Node node = graph.producer(product.id);
  node.number = 1;
  return graph.add_one(node, graph.handles(node.inputs), product.type());
}

inline bool multiplies_bytes(const Node& product) { return product.number == 1; }

}  // namespace kiln
