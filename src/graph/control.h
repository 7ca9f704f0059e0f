// Ops that the host decides while a program runs. Each owns graphs, whose arguments are its
// operands followed by its results.
#pragma once

#include "graph/graph.h"

namespace kiln {

// Runs `if_true` when `condition` (one i32) is not zero, and `if_false` otherwise.
Values branch(Value condition, const Values& operands, Graph if_true, Graph if_false);

// Runs `body` while the first carried value (one i32) is not zero, and returns the carried values.
// The body's arguments are `operands`, then `carried`, which it writes.
Values loop(const Values& operands, const Values& carried, Graph body);

// Reads `size` (one i32), then runs the graph that `specialize` builds for that size.
Values with_size(Value size, const Values& operands, const std::vector<TensorType>& results,
                 std::function<Graph(Index)> specialize);

inline bool is_host_step(Op op) { return op >= Op::branch && op <= Op::with_size; }

}  // namespace kiln
