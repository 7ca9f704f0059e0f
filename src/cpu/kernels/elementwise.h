// One function, or one reduction, over a block of rows.
#pragma once

#include "cpu/kernels/functions.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

// Every index into `values` is a constant, so that the array stays in registers.
template <std::size_t index, int position = 0, class T, int size>
KILN_INLINE void finish_chain(Vec<T> (&values)[size], T* const* to, Index column, Index count) {
  constexpr Chain chain = chains[index];
  if constexpr (position < chain.length) {
    constexpr Expression::Instruction step = chain.instructions[position];
    constexpr int a = step.operands[0];
    constexpr int b = step.operands[arity_of(step.fn) / 2];
    constexpr int c = step.operands[arity_of(step.fn) - 1];
    values[chain.inputs + position] = compute<step.fn>(values[a], values[b], values[c]);
  } else {
    constexpr int result = chain.results[position - chain.length];
    store(to[position - chain.length] + column, values[result], count);
  }
  if constexpr (position + 1 < chain.length + chain.result_count) {
    finish_chain<index, position + 1>(values, to, column, count);
  }
}

// `masks` are all ones for an input that advances along the row, and zero for one that does not.
template <std::size_t index, class T>
KILN_INLINE void chain_at(const T* const* from, const Index* masks, T* const* to, Index column,
                          Index count) {
  constexpr int inputs = chains[index].inputs;
  Vec<T> values[inputs + chains[index].length];
  KILN_UNROLL
  for (int i = 0; i < inputs; ++i) values[i] = load(from[i] + (column & masks[i]), count);
  finish_chain<index>(values, to, column, count);
}

template <class T, std::size_t index>
void apply_chain(const Strip<T>* registers, const Wiring& wiring, Index rows, Index columns) {
  constexpr int inputs = chains[index].inputs;
  constexpr int results = chains[index].result_count;
  for (Index row = 0; row < rows; ++row) {
    const T* from[inputs];
    Index masks[inputs];
    T* to[results];
    KILN_UNROLL
    for (int i = 0; i < inputs; ++i) {
      const Strip<T>& input = registers[wiring.inputs[i]];
      from[i] = input.data + row * input.row_stride;
      masks[i] = -input.step;
    }
    KILN_UNROLL
    for (int i = 0; i < results; ++i) {
      to[i] = registers[wiring.results[i]].data + row * registers[wiring.results[i]].row_stride;
    }
    Index column = 0;
    for (; column + lanes<T> <= columns; column += lanes<T>) {
      chain_at<index>(from, masks, to, column, lanes<T>);
    }
    if (column < columns) chain_at<index>(from, masks, to, column, columns - column);
  }
}

template <class T, Fn fn>
KILN_INLINE Vec<T> identity() {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  return splat<Vec<T>>(fn == Fn::add ? 0 : (fn == Fn::max ? -infinity : infinity));
}

// Lane i of the result combines the lanes of totals[i], as a transposition that adds as it goes.
template <Fn fn, int size, class V>
KILN_INLINE V fold_lanes(const V (&totals)[size]) {
  if constexpr (size == 1) {
    return totals[0];
  } else {
    V halved[size / 2];
    KILN_UNROLL
    for (int i = 0; i < size / 2; ++i) {
      const V a = totals[i];
      const V b = totals[i + size / 2];
      halved[i] = compute<fn>(shuffle<Zip<0>>(a, b), shuffle<Zip<1>>(a, b));
    }
    return fold_lanes<fn>(halved);
  }
}

template <class T, Fn fn>
void fold_each_row(Strip<T> in, Strip<T> out, Index rows, Index columns) {
  using V = Vec<T>;
  const Index whole = (columns - 1) & -lanes<T>;
  const V none = identity<T, fn>();
  const auto present = lane_numbers<V>() < static_cast<T>(columns - whole);
  for (Index first = 0; first < rows; first += lanes<T>) {
    const Index some = std::min<Index>(lanes<T>, rows - first);
    V totals[lanes<T>];
    for (Index row = 0; row < some; ++row) {
      const T* x = in.data + (first + row) * in.row_stride;
      V total = present ? load(x + whole * in.step, columns - whole) : none;
      for (Index at = 0; at < whole; at += lanes<T>)
        total = compute<fn>(total, load(x + at * in.step));
      totals[row] = total;
    }
    for (Index row = some; row < lanes<T>; ++row) totals[row] = none;
    const V folded = fold_lanes<fn>(totals);
    T* const to = out.data + first * out.row_stride;
    if (out.row_stride == 1) {
      store(to, compute<fn>(load(to, some), folded), some);
      continue;
    }
    for (Index row = 0; row < some; ++row) {
      T& total = to[row * out.row_stride];
      total = compute<fn>(splat<V>(total), splat<V>(folded[row]))[0];
    }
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
      // Two running totals halve the wait for each result.
      Vec<T> second = identity<T, fn>();
      Index row = 1;
      for (; row + 1 < group; row += 2) {
        second = compute<fn>(second, load(x + row * in.row_stride, left));
        total = compute<fn>(total, load(x + (row + 1) * in.row_stride, left));
      }
      if (row < group) second = compute<fn>(second, load(x + row * in.row_stride, left));
      total = compute<fn>(total, second);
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
    KILN_SCRAMBLE(bits, static_cast<u32>(key), static_cast<u32>(key >> 32));
    store(to + i, __builtin_convertvector((Signed)bits, Vec<T>) * T{random_unit}, count - i);
  }
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
