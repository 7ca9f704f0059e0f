// Reverse-mode differentiation. Gradients are more graph, so they can be differentiated again.
#pragma once

#include "graph/graph.h"

namespace kiln {

// The gradient of the sum of `output` for each of `inputs`; zeros where it has no effect.
// With a `seed`, the sum is weighted by it.
Values gradients(Value output, const Values& inputs, Value seed = {});

// One node's rule: from the gradient of its first output to those of its inputs, with no value
// where there is none. It may skip those not `wanted`; the compiler removes any that nothing uses.
Values input_gradients(const Node& node, const Values& inputs, const Values& outputs, Value g,
                       const std::vector<bool>& wanted);

}  // namespace kiln
