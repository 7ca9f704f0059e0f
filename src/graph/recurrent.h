// Recurrent cells, run over a whole sequence from a zero state.
//
// The input is [time, n, features]. `weights` [units + features + 1, gates * units] multiplies the
// state, then the input, then a one for the bias.
//   LSTM, gates i f g o:  c' = f c + i g;  h' = o tanh(c')
//   GRU, gates z r n:     n takes (r h) in place of h;  h' = h + z (n - h)
#pragma once

#include "graph/ops.h"

namespace kiln {

enum class Cell : std::uint8_t { lstm, gru };

constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : 3; }

// A step saves, for each row, blocks of `units`: the gates, then c (LSTM) or r h (GRU), then h.
// After them come the input and a one, so a row ends in all that `weights` multiplies.
constexpr Index saved_state_block(Cell cell) { return gate_count(cell) + 1; }
constexpr Index saved_width(Cell cell, Index weight_rows, Index units) {
  return round_up(saved_state_block(cell) * units + weight_rows, 16);
}

using Activation = std::function<Value(Value)>;

// One node, with tanh and sigmoid. It gives the last `kept` states [kept, n, units], where `kept`
// is 1 or all. Its second output, what the steps saved, is whole only when `differentiable`.
Value recurrence(Cell cell, Value x, Value weights, Index kept, bool differentiable);

// The definition, one step at a time, with any activations. It gives every state.
Value unrolled_recurrence(Cell cell, Value x, Value weights, const Activation& activation,
                          const Activation& gate_activation);

// Gradients for x, if wanted, and for the weights. One node gives both, one after the other.
Values recurrence_gradients(Cell cell, Value x, Value weights, Value saved, Value gradient,
                            bool for_x);

}  // namespace kiln
