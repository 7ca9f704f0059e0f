// Counter-based random numbers: each draw is a function of a key and an index, so no result
// depends on the order of evaluation, the thread count or the vector width.
#pragma once

#include <cstdint>

namespace kiln {

// Derives an independent key; the finaliser is SplitMix64's (Steele, Lea and Flood, 2014).
constexpr std::uint64_t derive_key(std::uint64_t key, std::uint64_t index) {
  std::uint64_t z = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// Replaces a 32-bit counter, or each lane of a vector of them, by 24 random bits. Each round is
// MurmurHash3's finaliser and takes half of the key.
template <class Bits>
[[gnu::always_inline]] inline void scramble(Bits& x, std::uint64_t key) {
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    x += static_cast<std::uint32_t>(key >> (32 * round));
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    x ^= x >> 16;
  }
  x >>= 8;
}

inline constexpr float random_unit = 1.0F / (1 << 24);

}  // namespace kiln
