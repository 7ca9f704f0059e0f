#include "graph/ops.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/error.h"

namespace kiln {
namespace {

Shape common_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  const int lead = count(a) - count(b);
  for (int axis = 0; axis < count(b); ++axis) {
    if (a[lead + axis] == 1) a[lead + axis] = b[axis];
  }
  return a;
}

void require_same_dtype(Value a, Value b) {
  if (a.dtype() == b.dtype()) return;
  fail(ErrorKind::type, "Can't combine ", name_of(a.dtype()), " with ", name_of(b.dtype()), ".");
}

void require_float(Value x) {
  if (!is_float(x.dtype())) fail(ErrorKind::type, "Arithmetic needs floating-point values.");
}

void require_reach(Value indices, Index rows) {
  if (indices.dtype() == DType::i32 && rows > Index{1} << 31)
    fail(ErrorKind::shape, "Indices of 32 bits can't reach ", rows, " rows.");
}

void require_table_and_indices(Value table, Value indices) {
  if (is_float(indices.dtype())) fail(ErrorKind::type, "Indices must be integers.");
  if (table.rank() != 2 || indices.rank() != 1) {
    fail(ErrorKind::shape, "A row lookup needs a matrix and a vector of indices.");
  }
}

void require_axis(Value x, Index axis) {
  if (axis < 0 || axis >= x.rank()) {
    fail(ErrorKind::shape, "A tensor of shape ", describe(x.shape()), " has no axis ", axis + 1);
  }
}

Value with_shape(Node node, Value x, const Shape& shape) {
  return x.graph->add_one(std::move(node), {x}, {x.dtype(), shape});
}

}  // namespace

Value constant(Graph& graph, double number, const TensorType& type) {
  return graph.add_one({.op = Op::constant, .number = number}, {}, type);
}

Value constant_like(Value model, double number) {
  return constant(*model.graph, number, model.type());
}

Value iota(Graph& graph, DType dtype, Index length) {
  return graph.add_one({.op = Op::iota}, {}, {dtype, {length}});
}

Value literal(Graph& graph, const std::vector<double>& numbers, const TensorType& type) {
  if (!is_float(type.dtype) || static_cast<Index>(numbers.size()) != element_count(type.shape)) {
    fail(ErrorKind::shape, "A literal needs one float for each element.");
  }
  Node node{.op = Op::literal};
  for (const double number : numbers) node.ints.push_back(std::bit_cast<Index>(number));
  return graph.add_one(std::move(node), {}, type);
}

Value foreign(Foreign op, const Values& inputs, const TensorType& type) {
  return inputs[0].graph->add_one(
      {.op = Op::foreign, .foreign = std::make_shared<Foreign>(std::move(op))}, inputs, type);
}

Value uniform(Value key, Index stream, const TensorType& type) {
  if (key.type() != TensorType{DType::i64, {}}) fail(ErrorKind::type, "A key must be one i64.");
  return key.graph->add_one({.op = Op::uniform, .ints = {stream}}, {key}, type);
}

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.graph->add_one({.op = Op::cast}, {x}, {dtype, x.shape()});
}

Value apply(Fn fn, const std::vector<Term>& terms) {
  Value first;
  Shape shape;
  for (const Term& term : terms) {
    if (!term.value) continue;
    if (!first) first = term.value;
    require_same_dtype(first, term.value);
    shape = common_shape(shape, term.value.shape());
  }
  if (!first || count(terms) != arity_of(fn)) {
    fail(ErrorKind::argument, name_of(fn), " takes ", arity_of(fn), " operands, one a tensor.");
  }
  if (fn != Fn::copy) require_float(first);
  const TensorType type{first.dtype(), shape};
  Values inputs;
  for (const Term& term : terms) {
    inputs.push_back(term.value ? broadcast(term.value, shape)
                                : constant(*first.graph, term.number, type));
  }
  return first.graph->add_one({.op = Op::elementwise, .fn = fn}, inputs, type);
}

Value reshape(Value x, const Shape& shape) {
  if (element_count(shape) != element_count(x.shape())) {
    fail(ErrorKind::shape, "Can't reshape ", describe(x.shape()), " to ", describe(shape), ".");
  }
  return x.shape() == shape ? x : with_shape({.op = Op::reshape}, x, shape);
}

Value transpose(Value x, const Axes& order) {
  const Axes identity = axes_between(0, x.rank());
  if (!std::ranges::is_permutation(order, identity)) {
    fail(ErrorKind::shape, "A transposition must name each axis once.");
  }
  Shape shape;
  for (const Index axis : order) shape.push_back(x.extent(static_cast<int>(axis)));
  return order == identity ? x : with_shape({.op = Op::transpose, .ints = order}, x, shape);
}

Value swap_last_axes(Value x) {
  require_axis(x, 1);
  Axes order = axes_between(0, x.rank());
  std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return transpose(x, order);
}

Value broadcast(Value x, const Shape& shape) {
  bool fits = x.rank() <= count(shape);
  for (int back = 1; fits && back <= x.rank(); ++back) {
    fits = x.extent(-back) == 1 || x.extent(-back) == shape[count(shape) - back];
  }
  if (!fits) {
    fail(ErrorKind::shape, "Can't broadcast ", describe(x.shape()), " to ", describe(shape), ".");
  }
  return x.shape() == shape ? x : with_shape({.op = Op::broadcast}, x, shape);
}

Value slice(Value x, int axis, Index begin, Index length) {
  require_axis(x, axis);
  if (begin < 0 || length < 0 || begin + length > x.extent(axis)) {
    fail(ErrorKind::shape, "A slice runs outside axis ", axis + 1, " of ", describe(x.shape()));
  }
  Shape shape = x.shape();
  shape[axis] = length;
  return x.shape() == shape ? x : with_shape({.op = Op::slice, .ints = {axis, begin}}, x, shape);
}

Value pad(Value x, const Shape& before, const Shape& after) {
  if (count(before) != x.rank() || count(after) != x.rank()) {
    fail(ErrorKind::shape, "Padding needs two amounts for each axis.");
  }
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] < 0 || after[axis] < 0) fail(ErrorKind::shape, "Padding can't be negative.");
    shape[axis] += before[axis] + after[axis];
  }
  return x.shape() == shape ? x : with_shape({.op = Op::pad, .ints = before}, x, shape);
}

Value concat(const Values& parts, int axis) {
  if (parts.empty()) fail(ErrorKind::argument, "There is nothing to concatenate.");
  require_axis(parts[0], axis);
  Shape shape = parts[0].shape();
  Index total = 0;
  for (const Value part : parts) {
    require_same_dtype(parts[0], part);
    shape[axis] = part.extent(axis);
    if (part.shape() != shape) {
      fail(ErrorKind::shape, "Can't concatenate ", describe(parts[0].shape()), " and ",
           describe(part.shape()), " along axis ", axis + 1, ".");
    }
    total += shape[axis];
  }
  if (parts.size() == 1) return parts[0];
  shape[axis] = total;
  return parts[0].graph->add_one({.op = Op::concat, .ints = {axis}}, parts,
                                 {parts[0].dtype(), shape});
}

Value gather(Value table, Value indices) {
  require_table_and_indices(table, indices);
  require_reach(indices, table.extent(0));
  return table.graph->add_one({.op = Op::gather}, {table, indices},
                              {table.dtype(), {indices.extent(0), table.extent(1)}});
}

Value draw(Value table, Value cursor, Index rows, Value order) {
  TensorType type = table.type();
  type.shape.at(0) = rows;
  Values inputs{table, cursor};
  if (order) inputs.push_back(order);
  return table.graph->add_one({.op = Op::draw}, inputs, type);
}

Value scatter_add(Value updates, Value indices, Index rows) {
  require_table_and_indices(updates, indices);
  require_reach(indices, rows);
  require_float(updates);
  if (updates.extent(0) != indices.extent(0)) {
    fail(ErrorKind::shape, "A scatter needs one index for each row.");
  }
  return updates.graph->add_one({.op = Op::scatter_add}, {updates, indices},
                                {updates.dtype(), {rows, updates.extent(1)}});
}

Value reduce(Fn fn, Value x, const Axes& axes) {
  if (fn != Fn::add && fn != Fn::max && fn != Fn::min) {
    fail(ErrorKind::argument, "Can't reduce with ", name_of(fn), ".");
  }
  require_float(x);
  Shape shape = x.shape();
  for (const Index axis : axes) {
    require_axis(x, axis);
    shape[axis] = 1;
  }
  // `ints` keeps the shape that is reduced, which a fused body may no longer show.
  return x.shape() == shape ? x
                            : with_shape({.op = Op::reduce, .fn = fn, .ints = x.shape()}, x, shape);
}

Value mean(Value x, const Axes& axes) {
  const Value total = sum(x, axes);
  double terms = 1;
  for (const Index axis : axes) terms *= static_cast<double>(x.extent(static_cast<int>(axis)));
  return total * (1 / terms);
}

Value sum_all(Value x) { return reshape(sum(x, axes_between(0, x.rank())), {}); }

Value sum_to(Value x, const Shape& shape) {
  const int lead = x.rank() - count(shape);
  Axes axes = axes_between(0, lead);
  for (int axis = 0; axis < count(shape); ++axis) {
    if (shape[axis] == 1) axes.push_back(lead + axis);
  }
  return reshape(sum(x, axes), shape);
}

Axes axes_between(int begin, int end) {
  Axes axes(std::max(0, end - begin));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Value argmax(Value x) {
  require_float(x);
  if (x.extent(-1) == 0) fail(ErrorKind::shape, "An empty axis has no largest element.");
  Shape shape = x.shape();
  shape.back() = 1;
  return with_shape({.op = Op::argmax}, x, shape);
}

Value matmul(Value a, Value b, Value bias) {
  require_float(a);
  require_same_dtype(a, b);
  Shape shape = a.shape();
  const Shape right = b.shape();
  if (a.rank() < 2 || a.rank() != b.rank() || a.extent(-1) != b.extent(-2) ||
      !std::equal(shape.begin(), shape.end() - 2, right.begin())) {
    fail(ErrorKind::shape, "Can't multiply ", describe(shape), " by ", describe(right), ".");
  }
  shape.back() = right.back();
  Values inputs{a, b};
  if (bias) {
    require_same_dtype(a, bias);
    inputs.push_back(broadcast(bias, {shape.back()}));
  }
  return a.graph->add_one({.op = Op::matmul}, inputs, {a.dtype(), shape});
}

}  // namespace kiln
