// Copies, transpositions and conversions.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <class T>
void copy_rows(const T* from, Index from_stride, T* to, Index to_stride, Index rows,
               Index columns) {
  // Hardware prefetchers lose track of short rows that lie pages apart.
  const Index ahead = 12 * from_stride;
  for (Index row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    for (Index column = 0; column < columns; column += lanes<T>) {
      __builtin_prefetch(from + column + ahead);
      store(to + column, load(from + column, columns - column), columns - column);
    }
  }
}

// Interleaving the two halves of a square, once for each halving of its side, transposes it.
template <class T>
KILN_INLINE void transpose_square(Vec<T> (&square)[lanes<T>]) {
  constexpr int side = lanes<T>;
  KILN_UNROLL
  for (int round = 0; round < __builtin_ctz(side); ++round) {
    Vec<T> next[side];
    KILN_UNROLL
    for (int i = 0; i < side / 2; ++i) {
      next[2 * i] = shuffle<Zip<0>>(square[i], square[i + side / 2]);
      next[2 * i + 1] = shuffle<Zip<1>>(square[i], square[i + side / 2]);
    }
    KILN_UNROLL
    for (int i = 0; i < side; ++i) square[i] = next[i];
  }
}

template <class T>
KILN_INLINE void store_transposed(Vec<T> (&square)[lanes<T>], T* to, Index to_stride, Index rows,
                                  Index columns) {
  transpose_square<T>(square);
  KILN_UNROLL
  for (int i = 0; i < lanes<T>; ++i) {
    if (i < rows) store(to + i * to_stride, square[i], columns);
  }
}

template <class T>
KILN_INLINE void transpose_block(const T* from, Index from_stride, T* to, Index to_stride,
                                 Index rows, Index columns) {
  Vec<T> square[lanes<T>];
  KILN_UNROLL
  for (int i = 0; i < lanes<T>; ++i) {
    square[i] = i < columns ? load(from + i * from_stride, rows) : Vec<T>{};
  }
  store_transposed(square, to, to_stride, rows, columns);
}

template <class T>
void transpose_rows(const T* from, Index from_stride, T* to, Index to_stride, Index rows,
                    Index columns) {
  for (Index column = 0; column < columns; column += lanes<T>) {
    for (Index row = 0; row < rows; row += lanes<T>) {
      const T* source = from + column * from_stride + row;
      T* target = to + row * to_stride + column;
      if (rows - row >= lanes<T> && columns - column >= lanes<T>) {
        transpose_block(source, from_stride, target, to_stride, lanes<T>, lanes<T>);
      } else {
        transpose_block(source, from_stride, target, to_stride, rows - row, columns - column);
      }
    }
  }
}

template <class T>
void spread(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row, to += to_stride) {
    const auto x = splat<Vec<T>>(from[row * from_stride]);
    for (Index column = 0; column < columns; column += lanes<T>) store(to + column, x);
  }
}

template <class T>
void add_rows(const T* from, Index from_stride, T* to, const Index* offsets, Index rows,
              Index count) {
  for (Index row = 0; row < rows; ++row, from += from_stride) {
    T* target = to + offsets[row];
    for (Index i = 0; i < count; i += lanes<T>) {
      store(target + i, load(target + i, count - i) + load(from + i, count - i), count - i);
    }
  }
}

template <class T>
bool interleave(const double* const* columns, Index count, Index available, Index rows, T* to,
                Index to_stride) {
  using Doubles = typename VectorOf<double, lanes<T>>::Unaligned;
  // x - x is 0, or NaN when x is not finite.
  Vec<T> check{};
  const Index whole = rows - rows % lanes<T>;
  for (Index first = 0; first < count; first += lanes<T>) {
    for (Index row = 0; row < whole; row += lanes<T>) {
      Vec<T> square[lanes<T>];
      KILN_UNROLL
      for (int i = 0; i < lanes<T>; ++i) {
        const double* from = columns[std::min(first + i, count - 1)] + row;
        // Runs are too short for the hardware to see coming.
        const double* next = columns[std::min(first + lanes<T> + i, available - 1)] + row;
        KILN_UNROLL
        for (int line = 0; line < lanes<T>; line += 8) __builtin_prefetch(next + line, 0, 2);
        square[i] = __builtin_convertvector(*reinterpret_cast<const Doubles*>(from), Vec<T>);
        check += square[i] - square[i];
      }
      store_transposed(square, to + row * to_stride + first, to_stride, lanes<T>, count - first);
    }
  }
  T total = 0;
  for (Index row = whole; row < rows; ++row) {
    for (Index j = 0; j < count; ++j) {
      const T x = to[row * to_stride + j] = static_cast<T>(columns[j][row]);
      total += x - x;
    }
  }
  for (int i = 0; i < lanes<T>; ++i) total += check[i];
  return total == 0;
}

template <int odd>
struct Unzip {
  static constexpr int source(int lane, int /*count*/) { return 2 * lane + odd; }
};

// To the nearest bf16, in the upper half of each lane.
using Words = VectorOf<std::uint32_t, lanes<float>>::Type;
KILN_INLINE Words rounded(Vec<float> x) {
  const auto bits = reinterpret_cast<Words>(x);
  return (x != x ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;
}

struct Halves {
  Vec<float> low;
  Vec<float> high;
};

// The first and the second of each of `some` pairs.
KILN_INLINE Halves neighbours(const float* from, Index some) {
  const Index front = std::min<Index>(lanes<float>, 2 * some);
  const Vec<float> a = load(from, front);
  const Vec<float> b = 2 * some > front ? load(from + front, 2 * some - front) : Vec<float>{};
  return {shuffle<Unzip<0>>(a, b), shuffle<Unzip<1>>(a, b)};
}

inline void pair(const float* first, const float* second, float* to, Index count) {
  using V = Vec<float>;
  for (Index i = 0; i < count; i += lanes<float>) {
    const Index some = std::min<Index>(lanes<float>, count - i);
    const auto [low, high] = second == nullptr
                                 ? neighbours(first + 2 * i, some)
                                 : Halves{load(first + i, some), load(second + i, some)};
    store(to + i, reinterpret_cast<V>(rounded(low) >> 16 | rounded(high)), some);
  }
}

inline void pair_integers(const float* from, float* to, Index count) {
  using V = Vec<float>;
  using Words = typename VectorOf<std::uint32_t, lanes<float>>::Type;
  for (Index i = 0; i < count; i += lanes<float>) {
    const Index some = std::min<Index>(lanes<float>, count - i);
    const auto [first, second] = neighbours(from + 2 * i, some);
    const auto low = (Words) __builtin_convertvector(first, Bits<V>);
    const auto high = (Words) __builtin_convertvector(second, Bits<V>);
    store(to + i, (V)((low & 0xffff) | high << 16), some);
  }
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
