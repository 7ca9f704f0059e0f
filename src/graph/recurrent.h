// Recurrent cells, run over a whole sequence from a zero state.
//
// `projected` [time, n, gates * units] is the input already multiplied by its weights, with the
// bias. `weights` [units, gates * units] multiplies the state. The result is [time, n, units].
//   LSTM, gates i f g o:  c' = f c + i g;  h' = o tanh(c')
//   GRU, gates z r n:     n takes (r h) in place of h;  h' = h + z (n - h)
#pragma once

#include "graph/ops.h"

namespace kiln {

enum class Cell : std::uint8_t { lstm, gru };

constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : 3; }
// What a step keeps for its gradient, in blocks of `units`: the gates, then c' (LSTM) or h and
// r h (GRU).
inline constexpr Index saved_blocks = 5;

using Activation = std::function<Value(Value)>;

// One node, with tanh and sigmoid. Its outputs are the states [time + 1, n, units], the zero state
// first, and what the steps saved, which is kept only when `differentiable`.
Value recurrence(Cell cell, Value projected, Value weights, bool differentiable);

// The definition, one step at a time, with any activations.
Value unrolled_recurrence(Cell cell, Value projected, Value weights, const Activation& activation,
                          const Activation& gate_activation);

// Gradients for `projected` and `weights`, from that of a recurrence node's states.
Values recurrence_gradients(Cell cell, Value weights, Value states, Value saved, Value gradient);

}  // namespace kiln
