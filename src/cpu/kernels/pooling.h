// Pooling and its gradient, one row of windows at a time, with channels across the lanes.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <class T>
void pool(const PoolRow& shape, const T* image, T* pooled, T* winners) {
  using V = Vec<T>;
  const PoolRow row = shape;
  for (Index x = 0; x < row.positions; ++x) {
    for (Index channel = 0; channel < row.channels; channel += lanes<T>) {
      const Index left = row.channels - channel;
      const Index at = x * row.channels + channel;
      const T* from = image + x * row.step + channel;
      V result = load(from, left);
      if (winners == nullptr) {
        for (Index i = 1; i < row.window; ++i) result += load(from + row.offsets[i], left);
        store(pooled + at, result / static_cast<T>(row.window), left);
        continue;
      }
      V winner{};
      V position{};
      for (Index i = 1; i < row.window; ++i) {
        const V next = load(from + row.offsets[i], left);
        position += 1;
        winner = next > result ? position : winner;
        result = next > result ? next : result;
        result = next != next ? next : result;
      }
      store(pooled + at, result, left);
      store(winners + at, winner, left);
    }
  }
}

template <class T>
void unpool(const PoolRow& shape, const T* gradient, const T* winners, T* image, bool add) {
  using V = Vec<T>;
  const PoolRow row = shape;
  const T share = winners == nullptr ? 1 / static_cast<T>(row.window) : 1;
  // Without winners the position stays 0, and so matches everywhere.
  const V advance = splat<V>(winners == nullptr ? 0 : 1);
  for (Index x = 0; x < row.positions; ++x) {
    for (Index channel = 0; channel < row.channels; channel += lanes<T>) {
      const Index left = row.channels - channel;
      const Index at = x * row.channels + channel;
      const V g = load(gradient + at, left) * share;
      const V winner = winners == nullptr ? V{} : load(winners + at, left);
      V position{};
      for (Index i = 0; i < row.window; ++i, position += advance) {
        T* to = image + x * row.step + channel + row.offsets[i];
        const V part = winner == position ? g : V{};
        store(to, add ? load(to, left) + part : part, left);
      }
    }
  }
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
