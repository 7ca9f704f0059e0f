// Depthwise convolution and pooling for inference, with channels across the lanes.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

// `fn` is madd, add or max.
template <Fn fn, class V>
KILN_INLINE V with_tap(V total, V x, V weight) {
  if constexpr (fn == Fn::madd) return fused_madd(x, weight, total);
  if constexpr (fn == Fn::add) return total + x;
  // A NaN sets every bit, which is a NaN too, and no later tap exceeds it.
  return (V)((Bits<V>)(x > total ? x : total) | (x != x));
}

// The last vector has `some` lanes.
template <Fn fn, int windows, int vectors>
KILN_INLINE void channel_block(const ChannelRow& row, Index first, Index channel, Index some) {
  using V = Vec<float>;
  constexpr int width = lanes<float>;
  V totals[windows][vectors];
  KILN_UNROLL
  for (int v = 0; v < vectors; ++v) {
    V start = splat<V>(fn == Fn::max ? -INFINITY : 0);
    if (row.bias != nullptr) start = load(row.bias + channel + v * width, some);
    KILN_UNROLL
    for (int w = 0; w < windows; ++w) totals[w][v] = start;
  }
  for (Index line = 0; line < row.lines; ++line) {
    const float* x = row.image + first * row.window_step + line * row.line_step + channel;
    Index weight = line * row.weight_step + channel;
    for (Index tap = 0; tap < row.taps; ++tap, x += row.tap_step, weight += row.channels) {
      KILN_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const V factor = fn == Fn::madd ? load(row.weights + weight + v * width, some) : V{};
        KILN_UNROLL
        for (int w = 0; w < windows; ++w) {
          const V next = load(x + w * row.window_step + v * width, some);
          totals[w][v] = with_tap<fn>(totals[w][v], next, factor);
        }
      }
    }
  }
  KILN_UNROLL
  for (int w = 0; w < windows; ++w) {
    KILN_UNROLL
    for (int v = 0; v < vectors; ++v) {
      store(row.to + (first + w) * row.channels + channel + v * width,
            clamp(totals[w][v], row.low, row.high), some);
    }
  }
}

template <Fn fn, int windows, int vectors>
KILN_INLINE void channel_blocks(const ChannelRow& row, Index first) {
  constexpr int width = lanes<float>;
  Index channel = 0;
  for (; channel + vectors * width <= row.channels; channel += vectors * width)
    channel_block<fn, windows, vectors>(row, first, channel, width);
  for (; channel < row.channels; channel += width)
    channel_block<fn, windows, 1>(row, first, channel, row.channels - channel);
}

template <Fn fn>
void over_channels(const ChannelRow& given) {
  const ChannelRow row = given;
  Index first = 0;
  for (; first + 4 <= row.windows; first += 4) channel_blocks<fn, 4, 2>(row, first);
  for (; first < row.windows; ++first) channel_blocks<fn, 1, 4>(row, first);
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
