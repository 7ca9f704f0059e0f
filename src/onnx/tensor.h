// What operators are written with. Each primitive folds if its operands are known, adds to the
// engine's graph if it is float work, and otherwise becomes a step that the host runs first.
#pragma once

#include "graph/ops.h"
#include "onnx/array.h"

namespace kiln::onnx {

// Thrown when an operator needs elements that exist only at run time. It is then run on its own,
// each time, with all its inputs known.
struct NotKnown {};

class Tensor;
using Tensors = std::vector<Tensor>;

class Tensor {
 public:
  enum class Place : std::uint8_t { absent, known, host, engine, items };
  struct State {
    Place place = Place::absent;
    Type type = Type::none;
    Shape shape{};
    // If it is known.
    Array array{};
    // On the host, its register.
    int index = -1;
    // In the engine, it is transpose(value, order). So images stay channels-last between layers.
    Value value{};
    Axes order{};
    // Of a sequence whose length is known.
    Tensors items{};
    // A plain number, which takes the type of the other operands.
    bool untyped = false;
    // Whether its register has another shape, which matters only if the host reads it.
    bool reshaped = false;
    // If it was dequantised from bytes: those less their zero point, and the scale.
    Tensors factors{};
  };

  Tensor();
  Tensor(double number);
  Tensor(const Array& array);
  Tensor(Value value, Type type, Axes order = {});
  explicit Tensor(State state);
  static Tensor sequence(Tensors items);

  explicit operator bool() const { return state_->place != Place::absent; }
  const State& state() const { return *state_; }
  Type type() const { return state_->type; }
  const Shape& shape() const { return state_->shape; }
  int rank() const { return count(shape()); }
  Index size() const { return element_count(shape()); }
  // A negative axis counts from the end. Each checks its range.
  int axis(Index axis) const;
  Index extent(Index axis) const { return shape()[this->axis(axis)]; }
  // The product of the extents of some axes.
  Index extents(int begin, int end) const;

  // Whether it is the same on every run. If not, the next four throw NotKnown.
  bool is_constant() const;
  Array read() const;
  Integers integers() const { return read().integers(); }
  Index integer() const { return read().integer(0); }
  double real() const { return read().real(0); }
  Tensors items() const;
  // As a value of the engine's graph.
  Value value() const;

 private:
  std::shared_ptr<const State> state_;
};

// The float type in which the engine holds an element type exactly.
DType carrier_of(Type type);
Tensor scalar(Type type, double number);
Tensor integer_vector(const Integers& values);
// 0, 1, ..., length - 1.
Tensor counting(Index length, Type type = Type::i64);
Tensor full(Type type, const Shape& shape, double number);

// A result of a known shape that only the host can compute. `compute` must own what it uses.
using HostFunction = std::function<Array(const Arrays&)>;
Tensor on_host(const Tensors& inputs, Type type, const Shape& shape, HostFunction compute);

Shape common_shape(const Shape& a, const Shape& b);
Tensor reshape(const Tensor& x, const Shape& shape);
// Adds leading axes of 1.
Tensor with_rank(const Tensor& x, int rank);
// A vector, shaped to broadcast along one axis of a tensor of that rank.
Tensor along(const Tensor& x, int axis, int rank);
Tensor transpose(const Tensor& x, const Axes& order);
Tensor move_axis(const Tensor& x, Index from, Index to);
Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor slice(const Tensor& x, Index axis, Index begin, Index length, Index step = 1);
// One position of an axis, which goes.
Tensor pick(const Tensor& x, Index axis, Index position);
Tensor concat(const Tensors& parts, Index axis);
// Joins along a new axis.
Tensor stack(const Tensors& parts, Index axis);
// A negative amount crops.
Tensor pad(const Tensor& x, Index axis, Index before, Index after, const Tensor& filler = 0.0);
// As Gather: the indices' axes replace `axis`, and a negative index counts from the end.
Tensor take(const Tensor& x, Index axis, const Tensor& indices);
// From 0 to extent - 1, or a value error.
Index checked_index(Index index, Index extent);
Tensor cast(const Tensor& x, Type type);

// Comparisons give booleans. The first operand of `select` may have any type.
Tensor elementwise(Fn fn, const Tensors& operands);
// `fn` is add, mul, max or min. Reduced axes stay, with extent 1.
Tensor reduce(Fn fn, const Tensor& x, const Axes& axes);
Tensor sum(const Tensor& x, const Axes& axes);
Tensor mean(const Tensor& x, const Axes& axes);
// As NumPy's, with an optional bias for each column. `bytes` is as in graph/byte_products.h.
Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& bias = {}, bool bytes = false);
Tensor softmax(const Tensor& x, Index axis, bool logarithm = false);

#define KILN_DECLARE_1(name) Tensor name(const Tensor& a);
#define KILN_DECLARE_2(name) Tensor name(const Tensor& a, const Tensor& b);
#define KILN_DECLARE_3(name) Tensor name(const Tensor& a, const Tensor& b, const Tensor& c);
#define KILN_ROW(name, arity, ...) KILN_DECLARE_##arity(name)
KILN_ELEMENTWISE(KILN_ROW)
#undef KILN_ROW

inline Tensor operator-(const Tensor& a) { return neg(a); }
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return sub(a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return mul(a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return div(a, b); }
inline Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  return min(max(x, low), high);
}

}  // namespace kiln::onnx
