// A step of attention with a running softmax (Milakov and Gimelshein 2018; Dao et al. 2022).
#pragma once

#include "cpu/kernels/math.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

// Row i of `to` becomes the sum over k of a[i * across + k * along] times row k of b, plus its old
// value times `kept`, if that is given.
template <int vectors>
KILN_INLINE void mix_rows(const float* a, Index across, Index along, const float* b, Index depth,
                          float* to, Index rows, const Vec<float>* kept) {
  constexpr int width = lanes<float>;
  constexpr int high = 8 / vectors;
  for (Index first = 0; first < rows; first += high, a += high * across, to += 8 * width) {
    Vec<float> sums[8] = {};
    KILN_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (kept != nullptr) sums[i] = load(to + i * width) * kept[i % vectors];
    }
    for (Index k = 0; k < depth; ++k) {
      KILN_UNROLL
      for (int i = 0; i < 8; ++i) {
        sums[i] = fused_madd(splat<Vec<float>>(a[i / vectors * across + k * along]),
                             load(b + (k * vectors + i % vectors) * width), sums[i]);
      }
    }
    KILN_UNROLL
    for (int i = 0; i < 8; ++i) store(to + i * width, sums[i]);
  }
}

// A weight too small to matter becomes zero, because denormals are slow.
KILN_INLINE Vec<float> score_weight(Vec<float> below) {
  return below < -64 ? Vec<float>{} : vector_exp(clamp(below, -64, 0));
}

template <int vectors>
void attend(const AttentionStep& step) {
  using V = Vec<float>;
  constexpr int width = lanes<float>;
  constexpr int row = vectors * width;
  mix_rows<vectors>(step.keys, step.key_size, 1, step.queries, step.key_size, step.scores,
                    round_up(step.key_count, 8), nullptr);
  V kept[vectors];
  for (int v = 0; v < vectors; ++v) {
    float* const state = step.state + v * width;
    const V before = load(state);
    V largest = before;
    for (Index at = v * width; at < step.key_count * row; at += row) {
      V score = load(step.scores + at);
      if (step.cap != 0) score = vector_tanh(score) * step.cap;
      if (step.bias != nullptr) {
        const V bias = load(step.bias + at);
        score = bias == -INFINITY ? bias : score + bias;
      }
      largest = score > largest ? score : largest;
      store(step.scores + at, score);
    }
    kept[v] = score_weight(before - largest);
    V total = load(state + row) * kept[v];
    for (Index at = v * width; at < step.key_count * row; at += row) {
      const V share = score_weight(load(step.scores + at) - largest);
      store(step.scores + at, share);
      total += share;
    }
    store(state, largest);
    store(state + row, total);
  }
  mix_rows<vectors>(step.values, 1, step.value_size, step.scores, step.key_count,
                    step.state + 2 * row, step.value_size, kept);
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
