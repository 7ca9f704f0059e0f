#include "onnx/tensor.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "graph/byte_products.h"
#include "graph/nn_ops.h"
#include "onnx/host.h"
#include "onnx/trace.h"

namespace kiln::onnx {
namespace {

using Place = Tensor::Place;

// Constants up to this size fold on the host. Larger ones are folded by the engine's kernels.
constexpr Index small_constant = 256;

bool is_embedded() { return Trace::current().mode() == Trace::Mode::embedded; }
bool in_engine(const Tensor& x) { return x.state().place == Place::engine; }
// The engine computes these in f32 or f64 throughout. They are rounded when they leave it.
bool is_wide_real(Type type) { return is_real(type) && bits_of(type) >= 16; }

void require_tensor(const Tensor& x) {
  if (!x) fail(ErrorKind::argument, "An input is missing.");
  if (x.type() == Type::none) fail(ErrorKind::type, "An input is not a tensor.");
}

// For work that both sides can do exactly.
bool suits_engine(const Tensors& operands, Type type, const Shape& result) {
  const Index size = checked_count(result);
  bool pending = false;
  bool worthwhile = size > small_constant && !is_embedded();
  for (const Tensor& x : operands) {
    require_tensor(x);
    if (x.type() == Type::string) return false;
    pending = pending || in_engine(x);
    worthwhile = worthwhile || x.state().place == Place::host || x.size() > small_constant;
  }
  if (pending) {
    // A double would round the larger of the 64-bit integers that come from the host.
    return bits_of(type) < 64 || is_real(type) || is_embedded() ||
           std::ranges::all_of(operands, in_engine);
  }
  return worthwhile && size > 0 && is_real(type) && Trace::current().mode() != Trace::Mode::eager;
}

Axes inverse(const Axes& order) {
  Axes undone(order.size());
  for (int axis = 0; axis < count(order); ++axis) undone[order[axis]] = axis;
  return undone;
}

// The order of the largest operand in the engine, which the others then follow.
Axes leading_order(const Tensors& operands, int rank) {
  Axes order = axes_between(0, rank);
  Index best = -1;
  for (const Tensor& x : operands) {
    if (!in_engine(x) || x.rank() != rank) continue;
    const Index weight = x.is_constant() ? 0 : x.size();
    if (weight > best) order = x.state().order;
    best = std::max(best, weight);
  }
  return order;
}

// The value whose transposition by `order` is x.
Value stored(const Tensor& x, const Axes& order) {
  return transpose(with_rank(x, count(order)), inverse(order)).value();
}

Tensor strided_on_host(const Tensor& x, const Layout& layout) {
  return on_host({x}, x.type(), layout.shape,
                 [layout](const Arrays& in) { return host::strided(in[0], layout); });
}

Tensor empty_like(const Tensor& x, const Shape& shape) {
  return x.type() == Type::string ? Array(shape, Strings{}) : Array(x.type(), shape, Reals{});
}

Shape replaced(Shape shape, int axis, Index extent) {
  shape[axis] = extent;
  return shape;
}

Type common_type(const Tensors& operands, int first) {
  Type type = Type::none;
  for (int i = first; i < count(operands); ++i) {
    require_tensor(operands[i]);
    if (operands[i].state().untyped) continue;
    if (type != Type::none && type != operands[i].type()) {
      fail(ErrorKind::type, "Can't combine ", name_of(type), " with ", name_of(operands[i].type()),
           ".");
    }
    type = operands[i].type();
  }
  return type;
}

// The rows of x [outer * extent, inner] that `indices` choose from each of the outer blocks.
Integers chosen_rows(const Array& indices, Index outer, Index extent) {
  Integers rows = indices.integers();
  for (Index& row : rows) row = checked_index(row, extent);
  const Index each = std::ssize(rows);
  rows.resize(checked_count({outer, each}));
  for (Index i = each; i < std::ssize(rows); ++i) rows[i] = rows[i - each] + extent;
  return rows;
}

Value rows_in_engine(const Tensor& indices, Index outer, Index extent) {
  if (is_embedded() && in_engine(indices)) {
    const Tensor flat = cast(reshape(indices, {1, indices.size()}), Type::f64);
    const auto length = static_cast<double>(extent);
    const Tensor starts = reshape(counting(outer, Type::f64), {outer, 1}) * length;
    const Tensor rows = select(less(flat, 0.0), flat + length, flat) + starts;
    return cast(reshape(rows, {rows.size()}).value(), DType::i32);
  }
  const Shape shape{outer * indices.size()};
  const Tensor rows = on_host({indices}, Type::i32, shape, [=](const Arrays& in) {
    return Array(Type::i32, shape, chosen_rows(in[0], outer, extent));
  });
  return Trace::current().feed(rows, DType::i32);
}

Tensor cast_in_engine(const Tensor& x, Type type) {
  const Axes order = leading_order({x}, x.rank());
  Value value = stored(x, order);
  if (type == Type::boolean) {
    value = 1 - equal(value, 0);
  } else if (!is_real(type) && is_real(x.type())) {
    value = sign(value) * floor(abs(value));
  }
  return {cast(value, carrier_of(type)), type, order};
}

Tensor integer_product(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape.back() = b.extent(-1);
  return on_host({a, b}, a.type(), shape, [shape](const Arrays& in) {
    const Integers left = in[0].integers();
    const Integers right = in[1].integers();
    const Index m = shape.end()[-2];
    const Index k = in[0].shape().back();
    const Index n = shape.back();
    Integers totals(checked_count(shape));
    for (Index at = 0; at < std::ssize(totals); ++at) {
      for (Index i = 0; i < k; ++i) {
        totals[at] =
            host::apply_to_integers(Fn::madd, left[at / n * k + i],
                                    right[(at / n / m * k + i) * n + at % n], totals[at], true);
      }
    }
    return Array(in[0].type(), shape, totals);
  });
}

}  // namespace

Tensor::Tensor(State state) : state_(std::make_shared<const State>(std::move(state))) {}

Tensor::Tensor() {
  static const State absent;
  state_ = {std::shared_ptr<void>(), &absent};
}

Tensor::Tensor(double number)
    : Tensor(State{.place = Place::known,
                   .type = Type::f64,
                   .array = Array(Type::f64, {}, Reals{number}),
                   .untyped = true}) {}

Tensor::Tensor(const Array& array)
    : Tensor(State{Place::known, array.type(), array.shape(), array}) {}

Tensor::Tensor(Value value, Type type, Axes order) {
  if (order.empty()) order = axes_between(0, value.rank());
  Shape shape;
  for (const Index axis : order) shape.push_back(value.extent(static_cast<int>(axis)));
  *this = checked_count(shape) == 0
              ? Tensor(Array(type, shape, Reals{}))
              : Tensor(State{Place::engine, type, shape, {}, -1, value, std::move(order)});
}

Tensor Tensor::sequence(Tensors items) {
  for (const Tensor& item : items) require_tensor(item);
  return Tensor(State{.place = Place::items, .items = std::move(items)});
}

int Tensor::axis(Index axis) const {
  if (axis < -rank() || axis >= rank())
    fail(ErrorKind::shape, "A tensor of shape ", describe(shape()), " has no axis ", axis, ".");
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Index Tensor::extents(int begin, int end) const {
  require(begin >= 0 && begin <= end && end <= rank(), "A tensor has too few axes.");
  return element_count({shape().begin() + begin, shape().begin() + end});
}

bool Tensor::is_constant() const {
  if (in_engine(*this)) return Trace::current().is_constant(state_->value);
  return state_->place != Place::host && std::ranges::all_of(state_->items, &Tensor::is_constant);
}

Array Tensor::read() const {
  if (!*this) fail(ErrorKind::argument, "An input is missing.");
  if (state_->place == Place::known) return state_->array;
  if (!is_constant()) throw NotKnown{};
  if (state_->place == Place::items) {
    Arrays arrays;
    for (const Tensor& item : state_->items) arrays.push_back(item.read());
    return {Array::Kind::sequence, std::move(arrays)};
  }
  Trace& trace = Trace::current();
  const Value source = value();
  return Array::loaded(type(), shape(), source.dtype(),
                       [&](std::byte* to) { trace.evaluate(source, to); })
      .with_identity(mix(trace.identity(source), static_cast<int>(type())));
}

Tensors Tensor::items() const {
  if (state_->place == Place::items) return state_->items;
  const Array array = read();
  if (array.kind() != Array::Kind::sequence) fail(ErrorKind::type, "An input is not a sequence.");
  return {array.items().begin(), array.items().end()};
}

Value Tensor::value() const {
  require_tensor(*this);
  if (!in_engine(*this)) return Trace::current().feed(*this, carrier_of(type()));
  Shape moved = state_->order;
  std::erase_if(moved,
                [&](Index axis) { return state_->value.extent(static_cast<int>(axis)) == 1; });
  return std::ranges::is_sorted(moved) ? reshape(state_->value, shape())
                                       : transpose(state_->value, state_->order);
}

DType carrier_of(Type type) {
  return bits_of(type) >= 32 && type != Type::f32 ? DType::f64 : DType::f32;
}

Tensor scalar(Type type, double number) { return Array(type, {}, Reals{number}); }

Tensor integer_vector(const Integers& values) {
  return Array(Type::i64, {std::ssize(values)}, values);
}

Tensor counting(Index length, Type type) {
  return Array(type, {length}, host::offsets_of({{length}, {1}, 0}));
}

Tensor full(Type type, const Shape& shape, double number) {
  return broadcast(scalar(type, number), shape);
}

Tensor on_host(const Tensors& inputs, Type type, const Shape& shape, HostFunction compute) {
  checked_count(shape);
  if (std::ranges::all_of(inputs, &Tensor::is_constant)) {
    Arrays arrays;
    for (const Tensor& input : inputs) arrays.push_back(input.read());
    return compute(arrays);
  }
  Trace& trace = Trace::current();
  HostStep step{std::move(compute), {}, -1};
  for (const Tensor& input : inputs) step.inputs.push_back(trace.register_of(input));
  Tensor result = trace.variable(type, shape);
  step.output = result.state().index;
  trace.steps.push_back(std::move(step));
  return result;
}

Shape common_shape(const Shape& a, const Shape& b) {
  Shape shape = a.size() < b.size() ? b : a;
  const Shape& other = a.size() < b.size() ? a : b;
  for (int back = 1; back <= count(other); ++back) {
    Index& extent = shape.end()[-back];
    if (extent == 1) extent = other.end()[-back];
    if (other.end()[-back] != 1 && other.end()[-back] != extent)
      fail(ErrorKind::shape, "Can't broadcast ", describe(a), " with ", describe(b), ".");
  }
  return shape;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  require_tensor(x);
  if (checked_count(shape) != x.size())
    fail(ErrorKind::shape, "Can't reshape ", describe(x.shape()), " to ", describe(shape), ".");
  if (shape == x.shape()) return x;
  if (in_engine(x)) return {reshape(x.value(), shape), x.type()};
  if (x.state().place == Place::known) return x.read().reshaped(shape);
  return Tensor({.place = Place::host,
                 .type = x.type(),
                 .shape = shape,
                 .index = x.state().index,
                 .reshaped = true});
}

Tensor with_rank(const Tensor& x, int rank) {
  require(x.rank() <= rank, "A tensor has too many axes.");
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, shape);
}

Tensor along(const Tensor& x, int axis, int rank) {
  require(axis >= 0 && axis < rank, "A tensor has too few axes.");
  return reshape(x, replaced(Shape(rank, 1), axis, x.size()));
}

Tensor transpose(const Tensor& x, const Axes& order) {
  require_tensor(x);
  const Axes identity = axes_between(0, x.rank());
  require(std::ranges::is_permutation(order, identity), "The order must name each axis once.");
  if (order == identity) return x;
  const auto permuted = [&](const Shape& items) {
    Shape moved;
    for (const Index axis : order) moved.push_back(items[axis]);
    return moved;
  };
  if (in_engine(x)) return {x.state().value, x.type(), permuted(x.state().order)};
  const Layout layout{permuted(x.shape()), permuted(dense_strides(x.shape())), 0};
  if (layout.is_dense()) return reshape(x, layout.shape);
  if (suits_engine({x}, x.type(), x.shape())) return {x.value(), x.type(), order};
  return strided_on_host(x, layout);
}

Tensor move_axis(const Tensor& x, Index from, Index to) {
  Axes order = axes_between(0, x.rank());
  order.erase(order.begin() + x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return transpose(x, order);
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (common_shape(x.shape(), shape) != shape)
    fail(ErrorKind::shape, "Can't broadcast ", describe(x.shape()), " to ", describe(shape), ".");
  if (checked_count(shape) == x.size()) return reshape(x, shape);
  if (!suits_engine({x}, x.type(), shape))
    return strided_on_host(x, host::broadcast_layout(x.shape(), shape));
  const Axes order = leading_order({x}, count(shape));
  Shape target(shape.size());
  for (int axis = 0; axis < count(shape); ++axis) target[order[axis]] = shape[axis];
  return {broadcast(stored(x, order), target), x.type(), order};
}

Tensor slice(const Tensor& x, Index axis, Index begin, Index length, Index step) {
  const int at = x.axis(axis);
  const Index extent = x.shape()[at];
  const Shape shape = replaced(x.shape(), at, length);
  if (checked_count(shape) == 0) return empty_like(x, shape);
  if (length == 1) step = 1;
  require(begin >= 0 && begin < extent && step >= -extent && step <= extent &&
              (length - 1) <=
                  (step > 0 ? extent - 1 - begin : begin) / std::max<Index>(1, std::abs(step)),
          "A slice runs outside its tensor.");
  if (step == 1 && length == extent) return x;
  if (!suits_engine({x}, x.type(), shape)) {
    const Shape strides = dense_strides(x.shape());
    return strided_on_host(x,
                           {shape, replaced(strides, at, strides[at] * step), begin * strides[at]});
  }
  const Axes order = leading_order({x}, x.rank());
  const int place = static_cast<int>(order[at]);
  if (step == 1) return {slice(stored(x, order), place, begin, length), x.type(), order};
  // Folded into rows of one step, the chosen elements are a column, which is a view.
  const Index first = std::min(begin, extent - length * step);
  if (step < 0 || first < 0 || x.rank() == max_rank)
    return take(x, at, integer_vector(host::offsets_of({{length}, {step}, begin})));
  const Value rows = slice(stored(x, order), place, first, length * step);
  const Shape result = replaced(rows.shape(), place, length);
  Shape folded = result;
  folded.insert(folded.begin() + place + 1, step);
  return {reshape(slice(reshape(rows, folded), place + 1, begin - first, 1), result), x.type(),
          order};
}

Tensor pick(const Tensor& x, Index axis, Index position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + x.axis(axis));
  return reshape(slice(x, axis, position, 1), shape);
}

Tensor concat(const Tensors& parts, Index axis) {
  require(!parts.empty(), "There is nothing to concatenate.");
  const Type type = common_type(parts, 0);
  const int at = parts[0].axis(axis);
  Shape shape = replaced(parts[0].shape(), at, 0);
  Tensors filled;
  for (const Tensor& part : parts) {
    // Exporters write an empty part with whatever shape.
    if (part.size() == 0 && part.rank() != count(shape)) continue;
    if (part.rank() != count(shape) || replaced(part.shape(), at, shape[at]) != shape) {
      fail(ErrorKind::shape, "Can't concatenate ", describe(parts[0].shape()), " and ",
           describe(part.shape()), " along axis ", at, ".");
    }
    shape[at] += part.shape()[at];
    checked_count(shape);
    if (part.size() > 0) filled.push_back(part);
  }
  if (filled.size() <= 1) return filled.empty() ? empty_like(parts[0], shape) : filled[0];
  if (!suits_engine(filled, type, shape)) {
    return on_host(filled, type, shape,
                   [at, shape](const Arrays& in) { return host::concat(in, at, shape); });
  }
  const Axes order = leading_order(filled, count(shape));
  Values values;
  for (const Tensor& part : filled) values.push_back(stored(part, order));
  return {concat(values, static_cast<int>(order[at])), type, order};
}

Tensor stack(const Tensors& parts, Index axis) {
  Tensors raised;
  for (const Tensor& part : parts) {
    raised.push_back(move_axis(with_rank(part, part.rank() + 1), 0, axis));
  }
  return concat(raised, axis);
}

Tensor pad(const Tensor& x, Index axis, Index before, Index after, const Tensor& filler) {
  const int at = x.axis(axis);
  constexpr Index limit = Index{1} << 40;
  require(std::min(before, after) > -limit && std::max(before, after) < limit,
          "Padding is too large.");
  const Index cut = std::max<Index>(-before, 0);
  const Tensor kept = slice(x, at, cut, x.shape()[at] - cut + std::min<Index>(after, 0));
  if (before <= 0 && after <= 0) return kept;
  const Tensor element = reshape(cast(filler, x.type()), {});
  const auto margin = [&](Index width) {
    return broadcast(element, replaced(x.shape(), at, std::max<Index>(width, 0)));
  };
  return concat({margin(before), kept, margin(after)}, at);
}

Index checked_index(Index index, Index extent) {
  if (index < -extent || index >= extent)
    fail(ErrorKind::value, "The index ", index, " is outside an axis of ", extent, ".");
  return index < 0 ? index + extent : index;
}

Tensor take(const Tensor& x, Index axis, const Tensor& indices) {
  require_tensor(indices);
  const int at = x.axis(axis);
  const Index extent = x.shape()[at];
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + at), indices.shape().begin(), indices.shape().end());
  if (checked_count(shape) == 0) return empty_like(x, shape);
  if (indices.size() == 1 && indices.is_constant())
    return reshape(slice(x, at, checked_index(indices.integer(), extent), 1), shape);
  const bool varies = is_real(x.type()) && !indices.is_constant();
  if (x.size() == 0 || x.size() > INT32_MAX ||
      !(varies || suits_engine({x}, x.type(), shape) || (is_embedded() && in_engine(indices)))) {
    return on_host(
        {x, indices}, x.type(), shape,
        [=, outer = x.extents(0, at), inner = x.extents(at + 1, x.rank())](const Arrays& in) {
          return host::runs(in[0], chosen_rows(in[1], outer, extent), inner, shape);
        });
  }
  const Axes order = leading_order({x}, x.rank());
  const Value source = stored(x, order);
  const Shape lying = source.shape();
  const int place = static_cast<int>(order[at]);
  const Index outer = element_count({lying.begin(), lying.begin() + place});
  const Value rows = gather(reshape(source, {outer * extent, x.size() / outer / extent}),
                            rows_in_engine(indices, outer, extent));
  return reshape({reshape(rows, replaced(lying, place, indices.size())), x.type(), order}, shape);
}

Tensor cast(const Tensor& x, Type type) {
  require_tensor(x);
  if (x.type() == type && !x.state().untyped) return x;
  const bool widens = !is_real(x.type()) && !is_real(type) && lowest(type) <= lowest(x.type()) &&
                      highest(type) >= highest(x.type());
  const bool exact = is_wide_real(type) || type == Type::boolean || widens ||
                     (is_embedded() && !is_real(type) && type != Type::string);
  const bool fits = in_engine(x) || carrier_of(x.type()) == DType::f32 || is_real(x.type());
  if (exact && fits && suits_engine({x}, type, x.shape())) return cast_in_engine(x, type);
  return on_host({x}, type, x.shape(),
                 [type](const Arrays& in) { return host::cast(in[0], type); });
}

Tensor elementwise(Fn fn, const Tensors& operands) {
  Type type = common_type(operands, fn == Fn::select ? 1 : 0);
  if (type == Type::none) type = Type::f32;
  const Type result = fn == Fn::less || fn == Fn::equal ? Type::boolean : type;
  Shape shape;
  for (const Tensor& x : operands) shape = common_shape(shape, x.shape());
  if (checked_count(shape) == 0 && result != Type::string) return Array(result, shape, Reals{});
  // Only these can neither wrap nor round.
  const bool chooses = result != type || fn == Fn::select || fn == Fn::max || fn == Fn::min;
  const bool exact = is_real(type) || chooses || (is_embedded() && fn != Fn::div);
  if (!exact || !suits_engine(operands, type, shape)) {
    return on_host(operands, result, shape,
                   [=](const Arrays& in) { return host::apply(fn, in, type, result, shape); });
  }
  const Axes order = leading_order(operands, count(shape));
  std::vector<Term> terms;
  for (const Tensor& x : operands) {
    const bool number = x.state().place == Place::known && x.size() == 1;
    terms.push_back(number ? Term(x.real()) : Term(cast(stored(x, order), carrier_of(type))));
  }
  return {cast(kiln::apply(fn, terms), carrier_of(result)), result, order};
}

#define KILN_DEFINE_1(name) \
  Tensor name(const Tensor& a) { return elementwise(Fn::name, {a}); }
#define KILN_DEFINE_2(name) \
  Tensor name(const Tensor& a, const Tensor& b) { return elementwise(Fn::name, {a, b}); }
#define KILN_DEFINE_3(name)                                        \
  Tensor name(const Tensor& a, const Tensor& b, const Tensor& c) { \
    return elementwise(Fn::name, {a, b, c});                       \
  }
#define KILN_ROW(name, arity, ...) KILN_DEFINE_##arity(name)
KILN_ELEMENTWISE(KILN_ROW)
#undef KILN_ROW

Tensor reduce(Fn fn, const Tensor& x, const Axes& axes) {
  Shape kept = x.shape();
  for (const Index axis : axes) kept[x.axis(axis)] = 1;
  if (kept == x.shape()) return x;
  const bool exact = fn != Fn::mul && (is_real(x.type()) || fn != Fn::add || is_embedded());
  if (!exact || x.size() == 0 || !suits_engine({x}, x.type(), kept)) {
    return on_host({x}, x.type(), kept,
                   [fn, kept](const Arrays& in) { return host::reduce(fn, in[0], kept); });
  }
  const Axes order = leading_order({x}, x.rank());
  Axes places;
  for (const Index axis : axes) places.push_back(order[x.axis(axis)]);
  return {reduce(fn, stored(x, order), places), x.type(), order};
}

Tensor sum(const Tensor& x, const Axes& axes) { return reduce(Fn::add, x, axes); }

Tensor mean(const Tensor& x, const Axes& axes) {
  const Tensor total = sum(x, axes);
  if (total.size() == 0) return total;
  const Index terms = x.size() / total.size();
  return total / static_cast<double>(terms);
}

Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& bias, bool bytes) {
  const Type type = common_type({a, b}, 0);
  if (a.rank() == 0 || b.rank() == 0 || a.extent(-1) != b.extent(b.rank() == 1 ? 0 : -2))
    fail(ErrorKind::shape, "Can't multiply ", describe(a.shape()), " by ", describe(b.shape()),
         ".");
  Tensor left = with_rank(a, std::max(a.rank(), 2));
  Tensor right = b.rank() == 1 ? reshape(b, {b.size(), 1}) : b;
  const Index k = a.extent(-1);
  const Index n = right.extent(-1);
  const Shape batch = common_shape({left.shape().begin(), left.shape().end() - 2},
                                   {right.shape().begin(), right.shape().end() - 2});
  const auto matrices = [&](Index rows, Index columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(left.extent(-2));
  if (b.rank() > 1) shape.push_back(n);
  if (right.size() == k * n && right.size() > 0) {
    left = reshape(left, {left.size() / k, k});
    right = reshape(right, {k, n});
  } else {
    left = broadcast(left, matrices(left.extent(-2), k));
    right = broadcast(right, matrices(k, n));
  }
  if (checked_count(shape) == 0 || k == 0 || !is_real(type)) {
    const Tensor product =
        is_real(type) ? full(type, shape, 0) : reshape(integer_product(left, right), shape);
    return bias ? product + bias : product;
  }
  const Value addend = bias ? reshape(bias, {bias.size()}).value() : Value{};
  const Value product = matmul(left.value(), right.value(), addend);
  return reshape({bytes ? of_bytes(product) : product, type}, shape);
}

Tensor softmax(const Tensor& x, Index axis, bool logarithm) {
  if (!is_real(x.type())) fail(ErrorKind::type, "It takes only floating-point values.");
  const Value last = move_axis(x, axis, -1).value();
  return move_axis({logarithm ? log_softmax(last) : softmax(last), x.type()}, -1, axis);
}

}  // namespace kiln::onnx
