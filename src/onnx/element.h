// ONNX's element types, and their encodings.
#pragma once

#include "core/types.h"

namespace kiln::onnx {

// Numbered as in the standard.
// clang-format off
enum class Type : std::uint8_t {
  none, f32, u8, i8, u16, i16, i32, i64, string, boolean, f16, f64, u32, u64,
  bf16 = 16, e4m3fn, e4m3fnuz, e5m2, e5m2fnuz, u4, i4, e2m1, e8m0, u2, i2
};
// clang-format on

// Throws a type error for complex numbers and unknown codes.
Type type_numbered(Index code);
const char* name_of(Type type);
int bits_of(Type type);
// In an array, where an element takes at least a byte.
inline int bytes_of(Type type) { return (bits_of(type) + 7) / 8; }
bool is_real(Type type);
bool is_signed(Type type);
// The least and the greatest finite value.
double lowest(Type type);
double highest(Type type);

// Keeps the low bits, as a cast between integers does.
Index wrapped(Index value, Type type);
// Toward zero; NaN gives zero.
Index truncated(double value);

// For the floats of 16 bits or fewer. Encoding rounds to the nearest, ties to even.
double decode_float(std::uint32_t code, Type type);
std::uint32_t encode_float(double value, Type type);

}  // namespace kiln::onnx
