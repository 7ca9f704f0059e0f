// The keys and values of a GGUF file.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "core/types.h"

namespace kiln::gguf {

// Numbered as in the file.
// clang-format off
enum class ValueType : std::uint8_t {
  u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64
};
// clang-format on
inline constexpr int value_types = 13;
// The deepest that arrays may lie within arrays.
inline constexpr int max_nesting = 64;

const char* name_of(ValueType type);
// 0 for strings and arrays.
Index size_of(ValueType type);

// Calls visit(T{}) with the C++ type of a number. A boolean is a byte.
template <class Visit>
auto with_number_type(ValueType type, const Visit& visit) {
  if (type == ValueType::i8) return visit(std::int8_t{});
  if (type == ValueType::u16) return visit(std::uint16_t{});
  if (type == ValueType::i16) return visit(std::int16_t{});
  if (type == ValueType::u32) return visit(std::uint32_t{});
  if (type == ValueType::i32) return visit(std::int32_t{});
  if (type == ValueType::u64) return visit(std::uint64_t{});
  if (type == ValueType::i64) return visit(std::int64_t{});
  if (type == ValueType::f32) return visit(float{});
  if (type == ValueType::f64) return visit(double{});
  return visit(std::uint8_t{});
}

// One item, or an array of them. `type` is that of the items, and says which vector holds them.
struct Value {
  ValueType type = ValueType::u8;
  bool is_array = false;
  std::vector<std::byte> bytes{};
  std::vector<std::string> strings{};
  std::vector<Value> arrays{};

  Index size() const;
  bool is_numeric() const { return size_of(type) > 0; }
  // T must be the items' own type.
  template <class T>
  T item(Index i) const {
    T value;
    std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
    return value;
  }
  // For any numeric type.
  double number(Index i = 0) const;
};

struct Entry {
  std::string key;
  Value value;
};
using Metadata = std::vector<Entry>;

// Null if there is no such key.
const Value* find(const Metadata& metadata, std::string_view key);
// Throws a file error if the key holds anything but one whole number from 0 to 2^53.
Index whole_number(const Metadata& metadata, std::string_view key, Index otherwise);
// What `general.alignment` declares, or 32.
Index alignment_of(const Metadata& metadata);

bool is_utf8(std::string_view bytes);
// A file's own text, made fit for a message.
std::string shown(std::string_view name);

}  // namespace kiln::gguf
