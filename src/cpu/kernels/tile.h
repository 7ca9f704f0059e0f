// The register tile behind every product and convolution.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

inline constexpr int tile_vectors = KILN_REGISTERS / 8;
// The sums must leave registers for a row of b and an element of a.
constexpr int rows_for(int vectors) { return vectors == tile_vectors ? 6 : max_tile_rows; }

// Adds the products of both halves of each lane, as bf16. Written out, so that no compiler takes
// the instruction for granted elsewhere.
template <class V>
KILN_INLINE V paired_madd(V a, V b, V sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// No arithmetic touches them, since as a float they may be a NaN or denormal.
template <class T>
KILN_INLINE Vec<T> spread_bits(const T* from) {
  Integer<T> bits;
  __builtin_memcpy(&bits, from, sizeof bits);
  return (Vec<T>)splat<Bits<Vec<T>>>(bits);
}

// As paired_madd(), for halves that are 16-bit integers, with sums of 32 bits.
template <class V>
KILN_INLINE V integer_madd(V a, V b, V sum) {
  using B = Bits<V>;
#if defined(__x86_64__)
  using Packed = typename VectorOf<long long, sizeof(V) / 8>::Type;
  return (V)((B)sum + (B)KILN_X86(madd, epi16)((Packed)a, (Packed)b));
#else
  const B low = ((B)a << 16 >> 16) * ((B)b << 16 >> 16);
  return (V)((B)sum + low + ((B)a >> 16) * ((B)b >> 16));
#endif
}

template <class T, int rows, int vectors>
KILN_INLINE void add_to_tile(Vec<T> (&sums)[rows][vectors], const T* addend, Index stride,
                             Index last) {
  if (addend == nullptr) return;
  KILN_UNROLL
  for (int r = 0; r < rows; ++r, addend += stride) {
    KILN_UNROLL
    for (int v = 0; v < vectors; ++v)
      sums[r][v] += load(addend + v * lanes<T>, v + 1 < vectors ? lanes<T> : last);
  }
}

template <class T, int rows, int vectors, Terms terms>
void multiply_tile(const Tile<T>& tile) {
  using V = Vec<T>;
  V sums[rows][vectors];
  const T* a[rows];
  KILN_UNROLL
  for (int r = 0; r < rows; ++r) {
    a[r] = tile.a[r];
    KILN_UNROLL
    for (int v = 0; v < vectors; ++v) sums[r][v] = V{};
  }
  const T* b = tile.b;
  const Index b_stride = tile.b_stride;
  const Index a_step = tile.a_step;
  const char* ahead = tile.ahead;
  const Index ahead_step = tile.ahead_step;
  for (Index segment = 0; segment < tile.segment_count; ++segment) {
    Index k = tile.segments[segment];
    for (Index left = tile.depth; left > 0; --left, k += a_step, b += b_stride) {
      // A tile one vector wide has no load to spare.
      if constexpr (vectors > 1) __builtin_prefetch(ahead += ahead_step, 0, 2);
      V across[vectors];
      KILN_UNROLL
      for (int v = 0; v < vectors; ++v) across[v] = load(b + v * lanes<T>);
      KILN_UNROLL
      for (int r = 0; r < rows; ++r) {
        const V down = terms == Terms::integers ? spread_bits(a[r] + k) : splat<V>(a[r][k]);
        KILN_UNROLL
        for (int v = 0; v < vectors; ++v) {
          if constexpr (terms == Terms::bf16) {
            sums[r][v] = paired_madd(down, across[v], sums[r][v]);
          } else if constexpr (terms == Terms::integers) {
            sums[r][v] = integer_madd(down, across[v], sums[r][v]);
          } else {
            sums[r][v] = fused_madd(down, across[v], sums[r][v]);
          }
        }
      }
    }
  }
  const Index last = tile.last_lanes;
  if (terms == Terms::integers && tile.finish != nullptr) {
    KILN_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      V& sum = sums[i / vectors][i % vectors];
      sum = __builtin_convertvector((Bits<V>)sum, V);
    }
  }
  add_to_tile(sums, tile.addend, tile.addend_stride, last);
  // Only inference finishes, and only in f32.
  if (is_single<V> && tile.finish != nullptr) {
    const Finish<T> finish = *tile.finish;
    add_to_tile(sums, finish.addend, finish.addend_stride, last);
    KILN_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      V& sum = sums[i / vectors][i % vectors];
      sum = clamp(sum, finish.low, finish.high);
    }
  }
  T* c = tile.c;
  const Index c_stride = tile.c_stride;
  KILN_UNROLL
  for (int r = 0; r < rows; ++r, c += c_stride) {
    KILN_UNROLL
    for (int v = 0; v < vectors; ++v) {
      store(c + v * lanes<T>, sums[r][v], v + 1 < vectors ? lanes<T> : last);
    }
  }
}

template <class T>
double spin(Index rounds, T* sink) {
  constexpr int chains = 6 * tile_vectors;
  const auto factor = splat<Vec<T>>(*sink);
  Vec<T> sums[chains];
  KILN_UNROLL
  for (int i = 0; i < chains; ++i) sums[i] = factor + static_cast<T>(i);
  for (Index round = 0; round < rounds; ++round) {
    KILN_UNROLL
    for (int i = 0; i < chains; ++i) sums[i] = fused_madd(sums[i], factor, factor);
  }
  KILN_UNROLL
  for (int i = 0; i < chains; ++i) *sink += sums[i][0];
  return 2.0 * chains * lanes<T> * static_cast<double>(rounds);
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
