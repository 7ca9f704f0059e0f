// Counter-based random numbers: each draw is a function of a key and an index, so no result
// depends on the order of evaluation, the thread count, the vector width or the device.
#pragma once

#include <cstdint>

#include "core/shared_source.h"

namespace kiln {

using std::uint32_t;
using std::uint64_t;

// derive_key() gives an independent key; the finaliser is SplitMix64's (Steele, Lea and Flood,
// 2014). scramble() replaces a 32-bit counter, or each lane of a vector of them, by 24 random bits.
// Each round is MurmurHash3's finaliser and takes half of the key.
// clang-format off
KILN_SHARED_SOURCE(random_source,
constexpr uint64_t derive_key(uint64_t key, uint64_t index) {
  uint64_t z = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

template <class Bits>
__attribute__((always_inline)) inline void scramble_round(Bits& x, uint32_t key) {
  x += key;
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  x ^= x >> 16;
}

template <class Bits>
__attribute__((always_inline)) inline void scramble(Bits& x, uint64_t key) {
  scramble_round(x, static_cast<uint32_t>(key));
  scramble_round(x, static_cast<uint32_t>(key >> 32));
  x >>= 8;
}

constexpr float random_unit = 1.0F / (1 << 24);
)
// clang-format on

}  // namespace kiln
