#include "onnx/element.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"

namespace kiln::onnx {
namespace {

enum class Family : std::uint8_t { other, natural, integer, real };

struct Format {
  const char* name;
  int bits;
  Family family;
  // For the narrow floats. The codes are those of the magnitude; 0 means that there is none.
  int mantissa = 0;
  int bias = 0;
  std::uint32_t largest = 0;
  std::uint32_t infinity = 0;
  std::uint32_t nan = 0;
};

constexpr Format formats[] = {{"undefined", 0, Family::other},
                              {"float", 32, Family::real},
                              {"uint8", 8, Family::natural},
                              {"int8", 8, Family::integer},
                              {"uint16", 16, Family::natural},
                              {"int16", 16, Family::integer},
                              {"int32", 32, Family::integer},
                              {"int64", 64, Family::integer},
                              {"string", 0, Family::other},
                              {"bool", 8, Family::natural},
                              {"float16", 16, Family::real, 10, 15, 0x7bff, 0x7c00, 0x7e00},
                              {"double", 64, Family::real},
                              {"uint32", 32, Family::natural},
                              {"uint64", 64, Family::natural},
                              {"complex64", 0, Family::other},
                              {"complex128", 0, Family::other},
                              {"bfloat16", 16, Family::real, 7, 127, 0x7f7f, 0x7f80, 0x7fc0},
                              {"float8e4m3fn", 8, Family::real, 3, 7, 0x7e, 0, 0x7f},
                              {"float8e4m3fnuz", 8, Family::real, 3, 8, 0x7f, 0, 0x80},
                              {"float8e5m2", 8, Family::real, 2, 15, 0x7b, 0x7c, 0x7e},
                              {"float8e5m2fnuz", 8, Family::real, 2, 16, 0x7f, 0, 0x80},
                              {"uint4", 4, Family::natural},
                              {"int4", 4, Family::integer},
                              {"float4e2m1", 4, Family::real, 1, 1, 0x7},
                              {"float8e8m0", 8, Family::real, 0, 127, 0xfe, 0, 0xff},
                              {"uint2", 2, Family::natural},
                              {"int2", 2, Family::integer}};

const Format& format_of(Type type) { return formats[static_cast<int>(type)]; }

}  // namespace

Type type_numbered(Index code) {
  if (code < 1 || code >= static_cast<Index>(std::size(formats)))
    fail(ErrorKind::type, "There is no element type ", code, ".");
  const auto type = static_cast<Type>(code);
  if (bits_of(type) == 0 && type != Type::string)
    fail(ErrorKind::type, "The element type ", name_of(type), " is not supported.");
  return type;
}

const char* name_of(Type type) { return format_of(type).name; }
int bits_of(Type type) { return format_of(type).bits; }
bool is_real(Type type) { return format_of(type).family == Family::real; }
bool is_signed(Type type) { return format_of(type).family >= Family::integer; }

double highest(Type type) {
  if (type == Type::f64) return std::numeric_limits<double>::max();
  if (type == Type::f32) return std::numeric_limits<float>::max();
  if (type == Type::boolean) return 1;
  if (is_real(type)) return decode_float(format_of(type).largest, type);
  return std::ldexp(1, bits_of(type) - (is_signed(type) ? 1 : 0)) - 1;
}

double lowest(Type type) {
  if (is_real(type)) return -highest(type);
  return is_signed(type) ? -std::ldexp(1, bits_of(type) - 1) : 0;
}

Index wrapped(Index value, Type type) {
  if (type == Type::boolean) return value != 0 ? 1 : 0;
  const int unused = (64 - bits_of(type)) % 64;
  const std::uint64_t raised = static_cast<std::uint64_t>(value) << unused;
  return is_signed(type) ? static_cast<Index>(raised) >> unused
                         : static_cast<Index>(raised >> unused);
}

Index truncated(double value) {
  if (value >= 0x1p63) return std::numeric_limits<Index>::max();
  return std::isnan(value) ? 0 : static_cast<Index>(std::max(value, -0x1p63));
}

double decode_float(std::uint32_t code, Type type) {
  const Format& format = format_of(type);
  if (type == Type::e8m0)
    return code == format.nan ? NAN : std::ldexp(1, static_cast<int>(code) - format.bias);
  const std::uint32_t sign = 1U << (format.bits - 1);
  const std::uint32_t magnitude = code & (sign - 1);
  const int exponent = std::max(1, static_cast<int>(magnitude >> format.mantissa));
  double value = std::ldexp(magnitude - ((exponent - 1) << format.mantissa),
                            exponent - format.bias - format.mantissa);
  if (magnitude > format.largest) value = magnitude == format.infinity ? INFINITY : NAN;
  if (format.nan == sign && code == sign) value = NAN;
  return (code & sign) != 0 ? -value : value;
}

std::uint32_t encode_float(double value, Type type) {
  const Format& format = format_of(type);
  if (std::isnan(value)) return format.nan;
  const double size = std::min(std::fabs(value), 0x1p200);
  if (type == Type::e8m0) {
    const int code = size == 0 ? 0 : std::ilogb(size * 4 / 3) + format.bias;
    return std::clamp(code, 0, static_cast<int>(format.nan));
  }
  const std::uint32_t sign = 1U << (format.bits - 1);
  const int exponent = std::max(size == 0 ? -format.bias : std::ilogb(size), 1 - format.bias);
  std::uint32_t code =
      ((exponent + format.bias - 1) << format.mantissa) +
      static_cast<std::uint32_t>(std::nearbyint(std::ldexp(size, format.mantissa - exponent)));
  if (code > format.largest) {
    code = format.infinity != 0 ? format.infinity : (format.nan != 0 ? format.nan : format.largest);
  }
  const bool unsigned_zero = code == 0 && format.nan == sign;
  return std::signbit(value) && !unsigned_zero ? code | sign : code;
}

}  // namespace kiln::onnx
