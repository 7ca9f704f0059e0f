#include "graph/recurrent.h"

#include "core/error.h"

namespace kiln {
namespace {

Index checked_units(Cell cell, Value projected, Value weights) {
  const Index units = weights.extent(0);
  if (projected.rank() != 3 || projected.extent(2) != gate_count(cell) * units ||
      weights.type() != TensorType{projected.dtype(), {units, projected.extent(2)}}) {
    fail(ErrorKind::shape, "Recurrent weights of ", describe(weights.shape()),
         " do not match an input of ", describe(projected.shape()), ".");
  }
  return units;
}

Value merge_time(Value x) { return reshape(x, {x.extent(0) * x.extent(1), x.extent(2)}); }

}  // namespace

Value recurrence(Cell cell, Value projected, Value weights, bool differentiable) {
  const Index units = checked_units(cell, projected, weights);
  const Index time = projected.extent(0);
  const Index rows = projected.extent(1);
  const Values outputs = weights.graph->add(
      {.op = Op::recurrence, .ints = {static_cast<Index>(cell)}}, {projected, weights},
      {{weights.dtype(), {time + 1, rows, units}},
       {weights.dtype(), {differentiable ? time : 2, rows, saved_blocks * units}}});
  return slice(outputs[0], 0, 1, time);
}

Value unrolled_recurrence(Cell cell, Value projected, Value weights, const Activation& activation,
                          const Activation& gate_activation) {
  const Index units = checked_units(cell, projected, weights);
  const Index rows = projected.extent(1);
  const auto block = [&](Value x, Index index) { return slice(x, 1, index * units, units); };
  Value h = constant(*weights.graph, 0, {weights.dtype(), {rows, units}});
  Value c = h;
  Values states;
  for (Index t = 0; t < projected.extent(0); ++t) {
    const Value x = reshape(slice(projected, 0, t, 1), {rows, projected.extent(2)});
    const auto sum_for = [&](Index gate, Value state) {
      return block(x, gate) + matmul(state, block(weights, gate));
    };
    if (cell == Cell::lstm) {
      const Value kept = gate_activation(sum_for(1, h)) * c;
      const Value input_gate = gate_activation(sum_for(0, h));
      c = madd(input_gate, activation(sum_for(2, h)), kept);
      const Value output_gate = gate_activation(sum_for(3, h));
      h = output_gate * activation(c);
    } else {
      const Value candidate = activation(sum_for(2, gate_activation(sum_for(1, h)) * h));
      h = lerp(h, candidate, gate_activation(sum_for(0, h)));
    }
    states.push_back(reshape(h, {1, rows, units}));
  }
  return concat(states, 0);
}

Values recurrence_gradients(Cell cell, Value weights, Value states, Value saved, Value gradient) {
  const Index time = states.extent(0) - 1;
  const Index units = weights.extent(0);
  if (saved.extent(0) != time) {
    fail(ErrorKind::argument, "This recurrence was built without a gradient.");
  }
  const Value sums = weights.graph->add_one(
      {.op = Op::recurrence_grad, .ints = {static_cast<Index>(cell)}}, {gradient, weights, saved},
      {weights.dtype(), {time, states.extent(1), weights.extent(1)}});
  const Value previous = swap_last_axes(merge_time(slice(states, 0, 0, time)));
  const Value flat = merge_time(sums);
  if (cell == Cell::lstm) return {sums, matmul(previous, flat)};
  const Value reset = swap_last_axes(slice(merge_time(saved), 1, 4 * units, units));
  const Value for_gates = matmul(previous, slice(flat, 1, 0, 2 * units));
  return {sums, concat({for_gates, matmul(reset, slice(flat, 1, 2 * units, units))}, 1)};
}

}  // namespace kiln
