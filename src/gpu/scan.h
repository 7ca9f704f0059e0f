// The ops that run a recurrent cell through time, each block keeping the weights beside it for a
// few rows. The products that need no order, with the inputs and for the weights, stay outside.
//
// scan:      from projected inputs [time, n, gates * units] and each phase's weights, to the states
//            [time, n, units] and what the gradient needs: the gates, then c (LSTM) or r h (GRU).
// scan_grad: from the gradient of the last states, the states, the saved values and each phase's
//            weights transposed, to the gradient of the projected inputs.
#pragma once

#include "graph/recurrent.h"

namespace kiln::gpu {

// Beyond this, a block would spend its time waiting for weights.
inline constexpr Index max_scan_units = 256;

struct Scanned {
  Value states;
  Value saved;
};

// `weights` [units, gates * units] multiplies the state.
Scanned scan(Cell cell, Value projected, Value weights, bool differentiable);
Value scan_gradient(Cell cell, const Scanned& forward, Value weights, Value gradient);

}  // namespace kiln::gpu
