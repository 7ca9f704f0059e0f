// One function, or one reduction, over a block of rows.
#pragma once

#include "cpu/kernels/functions.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <class T, Fn fn>
void apply_function(const Strip<T>* registers, const std::array<int, 3>& operands,
                    const Strip<T>& result, Index rows, Index columns) {
  const Strip<T> a = registers[operands[0]];
  const Strip<T> b = arity_of(fn) > 1 ? registers[operands[1]] : a;
  const Strip<T> c = arity_of(fn) > 2 ? registers[operands[2]] : a;
  const Strip<T> out = result;
  const Index rest = columns % lanes<T>;
  for (Index row = 0; row < rows; ++row) {
    const T* x = a.data + row * a.row_stride;
    const T* y = b.data + row * b.row_stride;
    const T* z = c.data + row * c.row_stride;
    T* to = out.data + row * out.row_stride;
    for (const T* end = to + (columns - rest); to != end; to += lanes<T>) {
      store(to, compute<fn>(load(x), load(y), load(z)));
      x += a.step * lanes<T>;
      y += b.step * lanes<T>;
      z += c.step * lanes<T>;
    }
    if (rest > 0) store(to, compute<fn>(load(x, rest), load(y, rest), load(z, rest)), rest);
  }
}

template <int distance>
struct Partner {
  static constexpr int source(int lane, int) { return lane ^ distance; }
};

template <Fn fn, int distance, class V>
KILN_INLINE V fold_lanes(V x) {
  if constexpr (distance == 0) {
    return x;
  } else {
    return fold_lanes<fn, distance / 2>(compute<fn>(x, shuffle<Partner<distance>>(x, x)));
  }
}

template <class T, Fn fn>
KILN_INLINE Vec<T> identity() {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  return splat<Vec<T>>(fn == Fn::add ? 0 : (fn == Fn::max ? -infinity : infinity));
}

template <class T, Fn fn>
void fold_each_row(Strip<T> in, Strip<T> out, Index rows, Index columns) {
  using V = Vec<T>;
  const Index rest = columns % lanes<T>;
  const V none = identity<T, fn>();
  for (Index row = 0; row < rows; ++row) {
    const T* x = in.data + row * in.row_stride;
    V total = none;
    for (Index left = columns - rest; left > 0; left -= lanes<T>, x += in.step * lanes<T>) {
      total = compute<fn>(total, load(x));
    }
    if (rest > 0) {
      total = compute<fn>(total, lane_numbers<V>() < static_cast<T>(rest) ? load(x, rest) : none);
    }
    T& to = out.data[row * out.row_stride];
    to = compute<fn>(splat<V>(to), fold_lanes<fn, lanes<T> / 2>(total))[0];
  }
}

template <class T, Fn fn>
void fold(const Strip<T>& source, const Strip<T>& target, Index rows, Index columns) {
  const Strip<T> in = source;
  const Strip<T> out = target;
  if (out.step == 0) return fold_each_row<T, fn>(in, out, rows, columns);
  const Index group = out.row_stride == 0 ? rows : 1;
  for (Index first = 0; first < rows; first += group) {
    for (Index column = 0; column < columns; column += lanes<T>) {
      const Index left = columns - column;
      const T* x = in.data + first * in.row_stride + column * in.step;
      Vec<T> total = load(x, left);
      for (Index row = 1; row < group; ++row) {
        total = compute<fn>(total, load(x + row * in.row_stride, left));
      }
      T* to = out.data + first * out.row_stride + column;
      store(to, compute<fn>(load(to, left), total), left);
    }
  }
}

template <class T>
void fill_uniform(std::uint64_t key, Index first, T* to, Index count) {
  using Counters = typename VectorOf<std::uint32_t, lanes<T>>::Type;
  using Signed = typename VectorOf<std::int32_t, lanes<T>>::Type;
  for (Index i = 0; i < count; i += lanes<T>) {
    Counters bits = lane_numbers<Counters>() + static_cast<std::uint32_t>(first + i);
    scramble(bits, key);
    store(to + i, __builtin_convertvector((Signed)bits, Vec<T>) * T{random_unit}, count - i);
  }
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
