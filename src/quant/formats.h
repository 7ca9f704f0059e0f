// The element types of GGUF files, under ggml's numbers and names.
#pragma once

#include <span>
#include <string_view>

#include "core/types.h"

namespace kiln::quant {

// Blocks are unpacked this many elements at a time.
inline constexpr Index unit_size = 32;

enum class Kind : std::uint8_t { real, integer, blocks };

struct Format {
  int code;
  const char* name;
  Index block_size;
  Index block_bytes;
  Kind kind = Kind::blocks;
  // An element of a block is scale * (code - zero) - least. Codes are bytes from 0 to `largest`,
  // or signed bytes if that is 0. `group` neighbours share a scale and a least value.
  int largest = 0;
  int zero = 0;
  int group = 32;
  bool has_least = false;

  constexpr bool is_quantized() const { return kind == Kind::blocks; }
  // For whole blocks.
  constexpr Index bytes(Index elements) const { return elements / block_size * block_bytes; }
};

inline constexpr Format formats[] = {{0, "f32", 1, 4, Kind::real},
                                     {1, "f16", 1, 2, Kind::real},
                                     {2, "q4_0", 32, 18, Kind::blocks, 15, 8},
                                     {3, "q4_1", 32, 20, Kind::blocks, 15, 0, 32, true},
                                     {6, "q5_0", 32, 22, Kind::blocks, 31, 16},
                                     {7, "q5_1", 32, 24, Kind::blocks, 31, 0, 32, true},
                                     {8, "q8_0", 32, 34},
                                     {9, "q8_1", 32, 36},
                                     {10, "q2_K", 256, 84, Kind::blocks, 3, 0, 16, true},
                                     {11, "q3_K", 256, 110, Kind::blocks, 7, 4, 16},
                                     {12, "q4_K", 256, 144, Kind::blocks, 15, 0, 32, true},
                                     {13, "q5_K", 256, 176, Kind::blocks, 31, 0, 32, true},
                                     {14, "q6_K", 256, 210, Kind::blocks, 63, 32, 16},
                                     {15, "q8_K", 256, 292},
                                     {16, "iq2_xxs", 256, 66},
                                     {17, "iq2_xs", 256, 74, Kind::blocks, 0, 0, 16},
                                     {18, "iq3_xxs", 256, 98},
                                     {19, "iq1_s", 256, 50, Kind::blocks, 18, 9},
                                     {20, "iq4_nl", 32, 18},
                                     {21, "iq3_s", 256, 110},
                                     {22, "iq2_s", 256, 82, Kind::blocks, 0, 0, 16},
                                     {23, "iq4_xs", 256, 136},
                                     {24, "i8", 1, 1, Kind::integer},
                                     {25, "i16", 1, 2, Kind::integer},
                                     {26, "i32", 1, 4, Kind::integer},
                                     {27, "i64", 1, 8, Kind::integer},
                                     {28, "f64", 1, 8, Kind::real},
                                     {29, "iq1_m", 256, 56, Kind::blocks, 18, 9, 16},
                                     {30, "bf16", 1, 2, Kind::real},
                                     {34, "tq1_0", 256, 54, Kind::blocks, 2, 1},
                                     {35, "tq2_0", 256, 66, Kind::blocks, 3, 1},
                                     {39, "mxfp4", 32, 17},
                                     {40, "nvfp4", 64, 36, Kind::blocks, 0, 0, 16},
                                     {41, "q1_0", 128, 18, Kind::blocks, 2, 1},
                                     {42, "q2_0", 64, 18, Kind::blocks, 3, 1}};
inline constexpr int format_codes = 43;

namespace types {
consteval const Format& named(std::string_view name) {
  const Format* format = formats;
  while (format->name != name) ++format;
  return *format;
}
inline constexpr const Format& f32 = named("f32");
inline constexpr const Format& f16 = named("f16");
inline constexpr const Format& bf16 = named("bf16");
inline constexpr const Format& f64 = named("f64");
}  // namespace types

// Null if there is none.
const Format* find_format(Index code);
// These throw a type error if there is none. Letter case does not matter.
const Format& format_numbered(Index code);
const Format& format_named(std::string_view name);

// Throws a shape error unless a row of this length is a whole number of blocks.
void require_whole_blocks(const Format& format, Index row_length);

// The code book that a format's layout reads, as words of four codes. Empty for most.
std::span<const std::uint32_t> book_of(const Format& format);

}  // namespace kiln::quant
