// Builders for the general tensor ops. Each checks its shapes as it is called. Axes count from 0.
#pragma once

#include "graph/graph.h"

namespace kiln {

using Axes = std::vector<Index>;

Value constant(Graph& graph, double number, const TensorType& type);
Value constant_like(Value model, double number);
// 0, 1, ..., length - 1.
Value iota(Graph& graph, DType dtype, Index length);
// Any numbers, in row-major order.
Value literal(Graph& graph, const std::vector<double>& numbers, const TensorType& type);
Value foreign(Foreign op, const Values& inputs, const TensorType& type);
// Draws from [0, 1), keyed by `key` (one i64), `stream` and the element's position.
Value uniform(Value key, Index stream, const TensorType& type);
Value cast(Value x, DType dtype);

// An operand of an elementwise function: a value or a number.
struct Term {
  Term(Value value) : value(value) {}
  Term(double number) : number(number) {}
  Value value;
  double number = 0;
};

// Operands broadcast against each other, aligned at their last axes.
Value apply(Fn fn, const std::vector<Term>& terms);

#define KILN_BUILDER_1(name) \
  inline Value name(Value a) { return apply(Fn::name, {a}); }
#define KILN_BUILDER_2(name) \
  inline Value name(Term a, Term b) { return apply(Fn::name, {a, b}); }
#define KILN_BUILDER_3(name) \
  inline Value name(Term a, Term b, Term c) { return apply(Fn::name, {a, b, c}); }
#define KILN_ROW(name, arity, ...) KILN_BUILDER_##arity(name)
KILN_ELEMENTWISE(KILN_ROW)
#undef KILN_ROW

inline Value operator-(Value a) { return neg(a); }
inline Value operator+(Term a, Term b) { return add(a, b); }
inline Value operator-(Term a, Term b) { return sub(a, b); }
inline Value operator*(Term a, Term b) { return mul(a, b); }
inline Value operator/(Term a, Term b) { return div(a, b); }

Value reshape(Value x, const Shape& shape);
// Axis i of the result is axis order[i] of x.
Value transpose(Value x, const Axes& order);
Value swap_last_axes(Value x);
Value broadcast(Value x, const Shape& shape);
Value slice(Value x, int axis, Index begin, Index length);
// Surrounds x with zeros.
Value pad(Value x, const Shape& before, const Shape& after);
Value concat(const Values& parts, int axis);

// Rows of `table` [rows, width] at the i32 `indices` [n]. An index out of range gives zeros.
Value gather(Value table, Value indices);
// Batch number `cursor` (one float) of a table whose length is no part of the program, so that its
// type is [0, ...]. With the i32 `order`, of the same kind, the rows are those that it lists.
// Only devices with memory of their own have this op.
Value draw(Value table, Value cursor, Index rows, Value order = {});
// A [rows, width] table in which each row of `updates` is added at its index, in order.
Value scatter_add(Value updates, Value indices, Index rows);

// `fn` is add, max or min. Reduced axes stay, with extent 1.
Value reduce(Fn fn, Value x, const Axes& axes);
inline Value sum(Value x, const Axes& axes) { return reduce(Fn::add, x, axes); }
Value mean(Value x, const Axes& axes);
Value sum_all(Value x);
// Undoes a broadcast from `shape` by summing.
Value sum_to(Value x, const Shape& shape);
Axes axes_between(int begin, int end);
// Position of the first largest element along the last axis, which stays. The type is x's.
Value argmax(Value x);

// [..., m, k] by [..., k, n] with equal leading axes, plus an optional `bias` [n].
Value matmul(Value a, Value b, Value bias = {});

}  // namespace kiln
