// Counter-based random numbers: each draw is a function of a key and an index, so no result
// depends on the order of evaluation, the thread count, the vector width or the device.
#pragma once

#include <cstdint>

#include "core/shared_source.h"

namespace kiln {

using u32 = std::uint32_t;
using u64 = std::uint64_t;

// An independent key. The finaliser is SplitMix64's (Steele, Lea and Flood, 2014).
// clang-format off
KILN_SHARED_SOURCE(derive_key_source,
inline u64 derive_key(u64 key, u64 index) {
  u64 z = key + (index + 1UL) * 0x9e3779b97f4a7c15UL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9UL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebUL;
  return z ^ (z >> 31);
}
)

// Replaces a 32-bit counter, or each lane of a vector of them, by 24 random bits. Each round is
// MurmurHash3's finaliser and takes half of the key. Kernels' languages have no templates.
#define KILN_SCRAMBLE_ROUND(x, key) \
  x += key; x = (x ^ (x >> 16)) * 0x85ebca6bU; x = (x ^ (x >> 13)) * 0xc2b2ae35U; x ^= x >> 16
#define KILN_SCRAMBLE(x, low, high) KILN_SCRAMBLE_ROUND(x, low); KILN_SCRAMBLE_ROUND(x, high); x >>= 8
// clang-format on

inline constexpr float random_unit = 1.0F / (1 << 24);

}  // namespace kiln
