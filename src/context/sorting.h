// Sorts rows, on the host.
#pragma once

#include "graph/ops.h"

namespace kiln::context {

// The i32 positions of each row's first `kept` elements in order. Ties keep their order, and NaN
// comes last.
Value sorted_positions(Value rows, Index kept, bool falling);

}  // namespace kiln::context
