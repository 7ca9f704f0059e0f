// Reductions and running totals.
#include <cmath>

#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

Tensor without_axes(C call, X reduced, const Axes& axes) {
  if (call.flag("keepdims", true)) return reduced;
  Shape shape = reduced.shape();
  for (const Index axis : axes) shape[reduced.axis(axis)] = -1;
  std::erase(shape, -1);
  return reshape(reduced, shape);
}

template <Tensor (*compute)(X, const Axes&)>
Tensor reduction(C call) {
  Axes axes = call.integers("axes", 1);
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axes_between(0, call[0].rank());
  return without_axes(call, compute(call[0], axes), axes);
}

template <Fn fn>
Tensor fold(X x, const Axes& axes) {
  return reduce(fn, x, axes);
}

Tensor sum_of_sizes(X x, const Axes& axes) { return sum(abs(x), axes); }
Tensor sum_of_squares(X x, const Axes& axes) { return sum(x * x, axes); }
Tensor length(X x, const Axes& axes) { return sqrt(sum_of_squares(x, axes)); }
Tensor log_of_sum(X x, const Axes& axes) { return log(sum(x, axes)); }

Tensor log_sum_exp(X given, const Axes& axes) {
  const Tensor x = is_real(given.type()) ? given : cast(given, Type::f64);
  const Tensor top = reduce(Fn::max, x, axes);
  const Tensor shift = select(less(abs(top), INFINITY), top, 0.0);
  return cast(log(sum(exp(x - shift), axes)) + shift, given.type());
}

template <Fn extreme>
Tensor arg_extreme(C call) {
  const Index axis = call.integer("axis", 0);
  return without_axes(call, position_of(extreme, call[0], axis, call.flag("select_last_index")),
                      {axis});
}

// The distance doubles each round, so that a long axis needs few.
template <Fn fn>
Tensor running(C call) {
  const Index axis = call[1].integer();
  const Index extent = call[0].extent(axis);
  const bool backward = call.flag("reverse");
  const auto shifted = [&](X x, Index by) {
    return pad(x, axis, backward ? -by : by, backward ? by : -by, fn == Fn::add ? 0.0 : 1.0);
  };
  Tensor x = call.flag("exclusive") && extent > 0 ? shifted(call[0], 1) : call[0];
  for (Index by = 1; by < extent; by *= 2) x = elementwise(fn, {x, shifted(x, by)});
  return x;
}

// clang-format off
constexpr Operator reduce_table[] = {
    {"ReduceSum", reduction<sum>}, {"ReduceMean", reduction<mean>},
    {"ReduceMax", reduction<fold<Fn::max>>}, {"ReduceMin", reduction<fold<Fn::min>>},
    {"ReduceProd", reduction<fold<Fn::mul>>}, {"ReduceL1", reduction<sum_of_sizes>},
    {"ReduceL2", reduction<length>}, {"ReduceSumSquare", reduction<sum_of_squares>},
    {"ReduceLogSum", reduction<log_of_sum>}, {"ReduceLogSumExp", reduction<log_sum_exp>},
    {"ArgMax", arg_extreme<Fn::max>}, {"ArgMin", arg_extreme<Fn::min>},
    {"CumSum", running<Fn::add>}, {"CumProd", running<Fn::mul>}};
// clang-format on

}  // namespace

Tensor position_of(Fn extreme, const Tensor& x, Index axis, bool last) {
  const Index extent = x.extent(axis);
  require(extent > 0, "An empty axis has no extreme.");
  const Type type = extent < 1 << 24 ? Type::f32 : Type::f64;
  const Tensor places = along(counting(extent, type), x.axis(axis), x.rank());
  // A NaN is the extreme, as in NumPy.
  const Tensor wins = select(equal(x, x), equal(x, reduce(extreme, x, {axis})), 1.0);
  const Tensor candidates = select(wins, places, last ? 0 : static_cast<double>(extent - 1));
  const Tensor found = reduce(last ? Fn::max : Fn::min, candidates, {axis});
  if (found.state().place != Tensor::Place::engine) return cast(found, Type::i64);
  return {cast(found.value(), carrier_of(Type::i64)), Type::i64};
}

Operators reduction_operators() { return reduce_table; }

}  // namespace kiln::onnx
