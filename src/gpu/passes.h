// The graph passes that every GPU back end shares.
#pragma once

#include "gpu/target.h"

namespace kiln::gpu {

// Puts recurrences and wide argmaxes in terms of the GPU's kernels. A product of two matrices for
// which `for_library` is true becomes a library_product.
Graph lower(const Graph& graph, const std::function<bool(Value, Value)>& for_library);

// Launches cost more than small kernels do, so this gives a fused graph as few as it can. Nodes
// that do not depend on each other share one, and so do those that can follow each other within a
// block.
Graph schedule(const Graph& graph, const Target& target, Precision precision);

}  // namespace kiln::gpu
