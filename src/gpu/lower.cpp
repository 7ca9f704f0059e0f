#include <map>

#include "compile/passes.h"
#include "gpu/blocks/blocks.h"
#include "gpu/passes.h"
#include "gpu/scan.h"
#include "graph/autodiff.h"

namespace kiln::gpu {
namespace {

// One thread searches a row of up to this many.
constexpr Index narrow_row = 32;

Value wide_argmax(Value x) {
  const Axes last{x.rank() - 1};
  const Value places = iota(*x.graph, x.dtype(), x.extent(-1));
  const Value smaller = less(x, reduce(Fn::max, x, last));
  return reduce(Fn::min, select(smaller, static_cast<double>(x.extent(-1)), places), last);
}

Value rows_of(Value x) { return reshape(x, {x.extent(0) * x.extent(1), x.extent(2)}); }

class Recurrence {
 public:
  Recurrence(Cell cell, Value x, Value weights, Index kept, bool differentiable)
      : cell_(cell), x_(x), weights_(weights), units_(weights.extent(1) / gate_count(cell)) {
    if (units_ > max_scan_units) {
      // Copies, so that the gradient follows no other use of the two.
      x_ = copy(x);
      weights_ = copy(weights);
      forward_.states = unrolled_recurrence(cell, x_, weights_, kiln::tanh, sigmoid);
    } else {
      const Value bias = reshape(slice(weights, 0, weights.extent(0) - 1, 1), {weights.extent(1)});
      const Value kernel =
          broadcast(input_weights(), {x.extent(0), x.extent(2), weights.extent(1)});
      forward_ = scan(cell, matmul(x, kernel, bias), state_weights(), differentiable);
    }
    result_ = slice(forward_.states, 0, x.extent(0) - kept, kept);
  }

  Value result() const { return result_; }

  // For the weights, then for x.
  Values gradients(Value seed) const {
    if (!forward_.saved) return kiln::gradients(result_, {weights_, x_}, seed);
    const Value sums = scan_gradient(cell_, forward_, state_weights(), seed);
    const Index later = x_.extent(0) - 1;
    const auto by = [&](Value left, Value right) {
      return matmul(swap_last_axes(rows_of(left)), rows_of(right));
    };
    const Value earlier_states = slice(forward_.states, 0, 0, later);
    const Value later_sums = slice(sums, 0, 1, later);
    const Value for_state = cell_ == Cell::lstm
                                ? by(earlier_states, later_sums)
                                : concat({by(earlier_states, slice(later_sums, 2, 0, 2 * units_)),
                                          by(slice(forward_.saved, 2, 3 * units_, units_),
                                             slice(sums, 2, 2 * units_, units_))},
                                         1);
    return {concat({for_state, by(x_, sums), sum(rows_of(sums), {0})}, 0),
            reshape(matmul(rows_of(sums), swap_last_axes(input_weights())), x_.shape())};
  }

 private:
  Value state_weights() const { return slice(weights_, 0, 0, units_); }
  Value input_weights() const { return slice(weights_, 0, units_, x_.extent(2)); }

  Cell cell_;
  Value x_;
  Value weights_;
  Index units_;
  Scanned forward_;
  Value result_;
};

Value flat(Value x) { return reshape(x, {element_count(x.shape())}); }

Graph without_recurrences(const Graph& graph) {
  // By the value that stands for what a recurrence saved.
  std::map<int, Recurrence> recurrences;
  return rewrite(graph, [&](Graph&, const Node& node, Values& inputs) -> Values {
    if (node.op == Op::recurrence) {
      const bool differentiable = graph.type(node.outputs[1]).shape[0] == inputs[0].extent(0) + 1;
      const Recurrence made(static_cast<Cell>(node.ints[0]), inputs[0], inputs[1],
                            graph.type(node.outputs[0]).shape[0], differentiable);
      recurrences.emplace(made.result().id, made);
      return {made.result(), made.result()};
    }
    if (node.op != Op::recurrence_grad) return {};
    const Values parts = recurrences.at(inputs[2].id).gradients(inputs[0]);
    const bool for_x = graph.type(node.outputs[0]).bytes() > parts[0].type().bytes();
    return {for_x ? concat({flat(parts[0]), flat(parts[1])}, 0) : flat(parts[0])};
  });
}

}  // namespace

Graph lower(const Graph& source, const std::function<bool(Value, Value)>& for_library) {
  const Graph graph = without_recurrences(rewrite(source, lower_blocks));
  return rewrite(graph, [&](Graph& out, const Node& node, Values& inputs) -> Values {
    if (node.op == Op::argmax && inputs[0].extent(-1) > narrow_row) return {wide_argmax(inputs[0])};
    if (node.op != Op::matmul || inputs[0].rank() != 2 || !for_library(inputs[0], inputs[1]))
      return {};
    const Value product = out.add_one({.op = Op::library_product}, {inputs[0], inputs[1]},
                                      graph.type(node.outputs[0]));
    return {count(inputs) == 3 ? product + inputs[2] : product};
  });
}

}  // namespace kiln::gpu
