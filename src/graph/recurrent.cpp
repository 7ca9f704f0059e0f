#include "graph/recurrent.h"

#include "core/error.h"

namespace kiln {
namespace {

Index checked_units(Cell cell, Value x, Value weights) {
  const Index units = weights.extent(-1) / gate_count(cell);
  if (x.rank() != 3 || x.extent(0) == 0 ||
      weights.type() !=
          TensorType{x.dtype(), {units + x.extent(2) + 1, gate_count(cell) * units}}) {
    fail(ErrorKind::shape, "Recurrent weights of ", describe(weights.shape()),
         " do not match an input of ", describe(x.shape()), ".");
  }
  return units;
}

}  // namespace

Value recurrence(Cell cell, Value x, Value weights, Index kept, bool differentiable) {
  const Index units = checked_units(cell, x, weights);
  const Shape saved{differentiable ? x.extent(0) + 1 : 2, x.extent(1),
                    saved_width(cell, weights.extent(0), units)};
  return x.graph->add({.op = Op::recurrence, .ints = {static_cast<Index>(cell)}}, {x, weights},
                      {{x.dtype(), {kept, x.extent(1), units}}, {x.dtype(), saved}})[0];
}

Value unrolled_recurrence(Cell cell, Value input, Value all_weights, const Activation& activation,
                          const Activation& gate_activation) {
  const Index units = checked_units(cell, input, all_weights);
  const Index rows = input.extent(1);
  const Index features = input.extent(2);
  const Index sums = all_weights.extent(1);
  const Value weights = slice(all_weights, 0, 0, units);
  const Value bias = reshape(slice(all_weights, 0, units + features, 1), {sums});
  const Value projected = reshape(matmul(reshape(input, {input.extent(0) * rows, features}),
                                         slice(all_weights, 0, units, features), bias),
                                  {input.extent(0), rows, sums});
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

Values recurrence_gradients(Cell cell, Value x, Value weights, Value saved, Value gradient,
                            bool for_x) {
  if (saved.extent(0) != x.extent(0) + 1)
    fail(ErrorKind::argument, "This recurrence was built without a gradient.");
  const Index weight_count = element_count(weights.shape());
  const Index x_count = for_x ? element_count(x.shape()) : 0;
  const Value both =
      x.graph->add_one({.op = Op::recurrence_grad, .ints = {static_cast<Index>(cell)}},
                       {gradient, weights, saved}, {x.dtype(), {weight_count + x_count}});
  return {for_x ? reshape(slice(both, 0, weight_count, x_count), x.shape()) : Value{},
          reshape(slice(both, 0, 0, weight_count), weights.shape())};
}

}  // namespace kiln
