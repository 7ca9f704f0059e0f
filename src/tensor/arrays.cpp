// Operations that reshape, index, reduce and multiply arrays.
#include <algorithm>
#include <cmath>

#include "tensor/operation.h"

namespace kiln::tensor {
namespace {

Axes engine_axes(Value x, const Numbers& axes) {
  Axes found;
  for (const double axis : axes) found.push_back(engine_axis(x, axis));
  return found;
}

Value flat(Value x) { return reshape(x, {element_count(x.shape())}); }

Value reshaped(const Values& x, const Numbers& dim) {
  const Shape shape = shape_from(dim);
  if (element_count(shape) != element_count(x[0].shape())) {
    fail(ErrorKind::shape, "Can't reshape ", dim_text(x[0].shape()), " to ", dim_text(shape), ".");
  }
  return reshape(x[0], shape);
}

Value permuted(const Values& x, const Numbers& order) {
  Axes axes = engine_axes(x[0], order);
  std::ranges::reverse(axes);
  return transpose(x[0], axes);
}

Value bound(const Values& parts, const Numbers& p) {
  const int axis = engine_axis(parts[0], parameter(p, 0));
  for (const Value part : parts) {
    Shape shape = part.shape();
    if (part.rank() == parts[0].rank()) shape[axis] = parts[0].extent(axis);
    if (shape == parts[0].shape()) continue;
    fail(ErrorKind::shape, "Can't bind ", dim_text(parts[0].shape()), " and ",
         dim_text(part.shape()), " along axis ", p[0], ".");
  }
  return concat(parts, axis);
}

// x is seen as runs of p[0] elements, which the positions number from 0.
Value runs_of(Value x, const Numbers& p) {
  const Index width = shape_from({parameter(p, 0)})[0];
  return reshape(x, {width == 0 ? 0 : element_count(x.shape()) / width, width});
}
Value positions_in(Value table, Value x) {
  return cast(flat(x), table.extent(0) > INT32_MAX ? DType::i64 : DType::i32);
}

// Positions, x. The other parameters are the result's `dim`.
Value taken(const Values& x, const Numbers& p) {
  const Value table = runs_of(x[1], p);
  return reshaped({gather(table, positions_in(table, x[0]))}, {p.begin() + 1, p.end()});
}

// Positions, x, values. No position repeats; a negative one is skipped.
Value replaced(const Values& x, const Numbers& p) {
  const Value table = runs_of(x[1], p);
  const Value positions = positions_in(table, x[0]);
  const Shape shape{positions.extent(0), table.extent(1)};
  const Value values = reshape(broadcast(flat(x[2]), {element_count(shape)}), shape);
  const Value ones = constant(*table.graph, 1, {table.dtype(), {shape[0], 1}});
  const Value changed = scatter_add(ones, positions, table.extent(0));
  return reshape(select(changed, scatter_add(values, positions, table.extent(0)), table),
                 x[1].shape());
}

Value filled(Value model, Index length, double number) {
  return constant(*model.graph, number, {model.dtype(), {length}});
}

// By halves, so that the gradient needs no division and is right at zeros.
Value product(Value x) {
  for (x = flat(x); x.extent(0) != 1;) {
    const Index half = std::max<Index>(1, ceil_div(x.extent(0), 2));
    x = concat({x, filled(x, 2 * half - x.extent(0), 1)}, 0);
    x = slice(x, 0, 0, half) * slice(x, 0, half, half);
  }
  return x;
}

// Neighbours are combined, scanned at half the length, and spread back: linear work in all.
Value scan(Fn fn, double identity, Value x) {
  const Index length = x.extent(0);
  if (length <= 1) return x;
  const Index half = ceil_div(length, 2);
  const Value pairs = reshape(concat({x, filled(x, 2 * half - length, identity)}, 0), {half, 2});
  const Value first = flat(slice(pairs, 1, 0, 1));
  const Value seconds = scan(fn, identity, apply(fn, {first, flat(slice(pairs, 1, 1, 1))}));
  const Value firsts =
      apply(fn, {concat({filled(x, 1, identity), slice(seconds, 0, 0, half - 1)}, 0), first});
  return slice(flat(concat({reshape(firsts, {half, 1}), reshape(seconds, {half, 1})}, 1)), 0, 0,
               length);
}

// The parameters say whether to transpose each operand. Axes after the second are a batch.
Value multiplied(const Values& x, const Numbers& p) {
  const int rank = std::max(x[0].rank(), x[1].rank());
  Values sides;
  for (int i = 0; i < 2; ++i) {
    const Value side = with_rank(x[i], rank);
    sides.push_back(parameter(p, i) != 0 ? swap_last_axes(side) : side);
  }
  Shape left = sides[0].shape();
  Shape right = sides[1].shape();
  bool fits = left[rank - 2] == right[rank - 1];
  for (int axis = 0; axis < rank - 2; ++axis) {
    fits = fits && (left[axis] == right[axis] || left[axis] == 1 || right[axis] == 1);
    left[axis] = right[axis] = left[axis] == 1 ? right[axis] : left[axis];
  }
  if (!fits) {
    fail(ErrorKind::shape, "Can't multiply ", p[0] != 0 ? "the transpose of " : "",
         dim_text(x[0].shape()), " by ", p[1] != 0 ? "the transpose of " : "",
         dim_text(x[1].shape()), ".");
  }
  return matmul(broadcast(sides[1], right), broadcast(sides[0], left));
}

void reduction(const char* name, Value (*f)(Value, const Axes&)) {
  define(name, 1, Operation::general, [f](const Values& x, const Numbers& axes) {
    return axes.empty() ? reshape(f(x[0], axes_between(0, x[0].rank())), {})
                        : f(x[0], engine_axes(x[0], axes));
  });
}

void cumulative(const char* name, Fn fn, double identity) {
  define(name, 1, Operation::general,
         [=](const Values& x, const Numbers&) { return scan(fn, identity, flat(x[0])); });
}

}  // namespace

Value log_sum_exp(Value x, const Axes& axes) {
  const Value top = detach(reduce(Fn::max, x, axes));
  const Value shift = gate(top, less(abs(top), INFINITY));
  return log(sum(exp(x - shift), axes)) + shift;
}

void define_arrays() {
  define("reshape", 1, Operation::general, reshaped);
  define("aperm", 1, Operation::general, permuted);
  define("bind", -1, Operation::general, bound);
  define("take", 2, Operation::indexed, taken);
  define("put", 3, Operation::indexed, replaced);
  define("matmul", 2, Operation::general, multiplied);
  define("fill", 1, Operation::general,
         [](const Values& x, const Numbers& dim) { return broadcast(x[0], shape_from(dim)); });
  define("prod", 1, Operation::general,
         [](const Values& x, const Numbers&) { return product(x[0]); });
  // Their parameters are the axes to reduce, or none for all.
  reduction("sum", sum);
  reduction("mean", mean);
  reduction("log_sum_exp", log_sum_exp);
  reduction("greatest", [](Value x, const Axes& axes) { return reduce(Fn::max, x, axes); });
  reduction("least", [](Value x, const Axes& axes) { return reduce(Fn::min, x, axes); });
  cumulative("cumsum", Fn::add, 0);
  cumulative("cumprod", Fn::mul, 1);
  cumulative("cummax", Fn::max, -INFINITY);
  cumulative("cummin", Fn::min, INFINITY);
}

}  // namespace kiln::tensor
