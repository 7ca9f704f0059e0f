// Finds the scale, and the least value, that bring a group of numbers nearest to a format's levels.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "quant/formats.h"
#include "quant/half.h"

namespace kiln::quant {

// The vectors that every processor has.
using Floats = float __attribute__((vector_size(16)));
using Integers = std::int32_t __attribute__((vector_size(16)));

inline Floats four_at(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
inline float total(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
inline float inverse_of(float x) { return std::fabs(x) < 1e-37F ? 0 : 1 / x; }

// A block to encode. `to` starts as zeros, and `weights` is never null.
struct Target {
  const Format& format;
  const float* x;
  const float* weights;
  bool weighted;
  std::uint8_t* to;

  template <class T>
  void put(Index at, T value) const {
    std::memcpy(to + at, &value, sizeof value);
  }
  [[noreturn]] void refuse() const {
    fail(ErrorKind::value, "The numbers are too large for ", format.name, ".");
  }
  std::uint16_t half_bits(float scale) const {
    if (!(std::fabs(scale) < 65520)) refuse();
    return to_f16(scale);
  }
  // Gives the scale as it was stored.
  float put_half(Index at, float scale) const {
    const std::uint16_t bits = half_bits(scale);
    put(at, bits);
    return from_f16(bits);
  }
};
using Encoder = void (*)(const Target&);
// Null for the formats that have no grid.
Encoder grid_encoder(const Format& format);
Encoder level_encoder(const Format& format);

// Whole numbers from `low` to `high`.
struct EvenLevels {
  float low;
  float high;

  Floats nearest(Floats y) const {
    constexpr float shift = 0x1.8p23F;
    return (smaller(larger(y, low - Floats{}), high - Floats{}) + shift) - shift;
  }
  int code(float level) const { return static_cast<int>(level - low); }
};

// The sixteen signed bytes of a code book. Midpoints are multiples of a half, so a table finds
// them.
class BookLevels {
 public:
  explicit BookLevels(const Format& format) {
    const auto* book = reinterpret_cast<const std::int8_t*>(book_of(format).data());
    for (int i = 0; i < 512; ++i) {
      const float y = static_cast<float>(i) / 2 - 127.75F;
      const auto* best =
          std::ranges::min_element(book, book + 16, {}, [&](float l) { return std::fabs(l - y); });
      levels_[i] = *best;
      codes_[*best + 128] = best - book;
    }
    low = levels_.front();
  }
  Floats nearest(Floats y) const {
    const Integers at =
        __builtin_convertvector(smaller(larger(2 * y + 256, Floats{}), 511 - Floats{}), Integers);
    return Floats{levels_[at[0]], levels_[at[1]], levels_[at[2]], levels_[at[3]]};
  }
  int code(float level) const { return codes_[static_cast<int>(level) + 128]; }
  float low;

 private:
  std::array<float, 512> levels_{};
  std::array<std::uint8_t, 256> codes_{};
};

// A number is scale * level - least.
struct Line {
  float scale = 0;
  float least = 0;
  float error = INFINITY;
};

template <int size, class Levels>
class Group {
 public:
  Group(const Target& target, int number, const Levels& levels) : levels_(levels) {
    Floats low = four_at(target.x + number * size);
    Floats high = low;
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i) {
      x_[i] = four_at(target.x + number * size + 4 * i);
      w_[i] = four_at(target.weights + number * size + 4 * i);
      low = smaller(low, x_[i]);
      high = larger(high, x_[i]);
    }
    lowest = std::min(std::min(low[0], low[1]), std::min(low[2], low[3]));
    highest = std::max(std::max(high[0], high[1]), std::max(high[2], high[3]));
  }

  float lowest;
  float highest;
  // The number farthest from zero.
  float extreme() const { return highest > -lowest ? highest : lowest; }

  // Tries putting the extreme at `tries` places, from `from` to `to` times the lowest level.
  Line through_zero(int tries, float from, float to, Line best = {}) const {
    const float unit = levels_.low * inverse_of(extreme());
    if (unit == 0) return {0, 0, 0};
    for (int i = 0; i < tries; ++i) {
      const float inverse = unit * (from + (to - from) * i / (tries - 1));
      Floats squares{};
      Floats products{};
#pragma GCC unroll 8
      for (int j = 0; j < vectors; ++j) {
        const Floats level = levels_.nearest(x_[j] * inverse);
        squares += w_[j] * level * level;
        products += w_[j] * level * x_[j];
      }
      const float scale = total(products) * inverse_of(total(squares));
      // Less the error of leaving the group at zero, which all tries share.
      const float error = -scale * total(products);
      if (error < best.error) best = {scale, 0, error};
    }
    return best;
  }

  // Starts from several spans and places of the levels, and fits a line to each one's codes. With
  // `below_zero`, the lowest level may not stand for a positive number.
  Line with_least(int tries, float from, float to, bool below_zero) const {
    const float base = below_zero ? std::min(lowest, 0.0F) : lowest;
    const float unit = inverse_of(highest - base);
    Line best{(highest - base) / levels_.high, -base};
    if (unit == 0) return best;
    for (int i = 0; i < tries; ++i) {
      const float span = levels_.high + from + (to - from) * i / (tries - 1);
      const Line line = refit(span * unit, (levels_.high - span) * (i % 3) / 2, base, below_zero);
      if (line.error < best.error) best = line;
    }
    const float inverse = inverse_of(best.scale);
    const Line line = refit(inverse, (base + best.least) * inverse, base, below_zero);
    return line.error < best.error ? line : best;
  }

  float error(float scale, float least = 0) const {
    const float inverse = inverse_of(scale);
    Floats sum{};
#pragma GCC unroll 8
    for (int j = 0; j < vectors; ++j) {
      const Floats y = x_[j] + least;
      const Floats miss = levels_.nearest(y * inverse) * scale - y;
      sum += w_[j] * miss * miss;
    }
    return total(sum);
  }

  void write_codes(float scale, float least, std::uint8_t* codes) const {
    const float inverse = inverse_of(scale);
    float levels[size];
#pragma GCC unroll 8
    for (int j = 0; j < vectors; ++j) {
      const Floats four = levels_.nearest((x_[j] + least) * inverse);
      std::memcpy(levels + 4 * j, &four, sizeof four);
    }
    // Bytes could overlap anything, so the loop is vectorised only if they are local.
    std::uint8_t bytes[size];
    for (int i = 0; i < size; ++i) bytes[i] = levels_.code(levels[i]);
    std::memcpy(codes, bytes, size);
  }

 private:
  static constexpr int vectors = size / 4;

  // Weighted least squares, on the numbers less `base`.
  Line refit(float inverse, float shift, float base, bool below_zero) const {
    Floats sums[5] = {};
#pragma GCC unroll 8
    for (int j = 0; j < vectors; ++j) {
      const Floats y = x_[j] - base;
      const Floats level = levels_.nearest(y * inverse + shift);
      sums[0] += w_[j];
      sums[1] += w_[j] * y;
      sums[2] += w_[j] * level;
      sums[3] += w_[j] * level * level;
      sums[4] += w_[j] * level * y;
    }
    const float w = total(sums[0]);
    const float y = total(sums[1]);
    const float l = total(sums[2]);
    const float ll = total(sums[3]);
    const float ly = total(sums[4]);
    const float determinant = w * ll - l * l;
    if (!(determinant > 1e-5F * w * ll)) return {};
    float start = (ll * y - l * ly) / determinant;
    if (below_zero) start = std::min(start, -base);
    const float scale = (ly - start * l) / ll;
    return {scale, -(base + start), start * (start * w - 2 * y) - scale * scale * ll};
  }

  // Even levels are copied, so that they stay in registers.
  std::conditional_t<sizeof(Levels) <= 8, Levels, const Levels&> levels_;
  Floats x_[vectors];
  Floats w_[vectors];
};

}  // namespace kiln::quant
