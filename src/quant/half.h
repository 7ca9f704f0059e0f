// The 16-bit floats. Narrowing rounds to the nearest, ties to even. No step makes a denormal, so
// the results are the same when those are flushed.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace kiln::quant {

// From the low 16 bits. For a float and a word, or for vectors of them.
template <class F, class W>
[[gnu::always_inline]] inline F widen_f16(W bits) {
  const W size = (bits & 0x7fffU) << 13U;
  const W small = __builtin_bit_cast(W, __builtin_bit_cast(F, size + (113U << 23U)) - 0x1p-14F);
  const W large = size >= 0x0f800000U ? size + (224U << 23U) : size + (112U << 23U);
  return __builtin_bit_cast(F, (size < 0x00800000U ? small : large) | (bits & 0x8000U) << 16U);
}
inline float from_f16(std::uint32_t bits) { return widen_f16<float>(bits); }
inline float from_bf16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16U); }

inline std::uint16_t to_f16(float x) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(x) >> 16U & 0x8000U;
  const auto size = std::bit_cast<std::uint32_t>(std::fabs(x));
  if (size >= 143U << 23U) return sign | (size > 255U << 23U ? 0x7e00U : 0x7c00U);
  if (size < 113U << 23U)
    return sign | (std::bit_cast<std::uint32_t>(std::fabs(x) + 0.5F) & 0x7ffU);
  return sign | (size - (112U << 23U) + 0xfffU + (size >> 13U & 1U)) >> 13U;
}

inline std::uint16_t to_bf16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::isnan(x) ? bits >> 16U | 64U : (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
}

}  // namespace kiln::quant
