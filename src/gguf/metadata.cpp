#include "gguf/metadata.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"

namespace kiln::gguf {

const char* name_of(ValueType type) {
  static constexpr const char* names[] = {"u8",   "i8",     "u16",   "i16", "u32", "i32", "f32",
                                          "bool", "string", "array", "u64", "i64", "f64"};
  return names[static_cast<int>(type)];
}

Index size_of(ValueType type) {
  if (type == ValueType::string || type == ValueType::array) return 0;
  return with_number_type(type, [](auto number) { return Index{sizeof number}; });
}

Index Value::size() const {
  return is_numeric() ? std::ssize(bytes) / size_of(type)
                      : std::ssize(strings) + std::ssize(arrays);
}

double Value::number(Index i) const {
  return with_number_type(type, [&]<class T>(T) { return static_cast<double>(item<T>(i)); });
}

const Value* find(const Metadata& metadata, std::string_view key) {
  const auto found = std::ranges::find(metadata, key, &Entry::key);
  return found == metadata.end() ? nullptr : &found->value;
}

Index whole_number(const Metadata& metadata, std::string_view key, Index otherwise) {
  const Value* value = find(metadata, key);
  if (value == nullptr) return otherwise;
  const double number = value->is_numeric() && !value->is_array ? value->number() : -1;
  if (!(number >= 0 && number <= 0x1p53) || number != std::trunc(number))
    fail(ErrorKind::file, "`", key, "` must be one whole number that is not negative.");
  return static_cast<Index>(number);
}

Index alignment_of(const Metadata& metadata) {
  const Index alignment = whole_number(metadata, "general.alignment", 32);
  // The specification asks for a multiple of 8, and ggml for a power of two.
  const bool allowed = alignment % 8 == 0 || std::has_single_bit<std::uint64_t>(alignment);
  if (!allowed || alignment < 1 || alignment > 1 << 30) {
    fail(ErrorKind::file, "`general.alignment` must be a power of two or a multiple of 8, up to ",
         "2^30, not ", alignment, ".");
  }
  return alignment;
}

bool is_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const auto lead = static_cast<unsigned char>(bytes[at++]);
    if (lead < 0x80) continue;
    const int length = std::countl_one(lead);
    if (length < 2 || length > 4 || at + length - 1 > bytes.size()) return false;
    int point = lead & 0x7f >> length;
    for (int i = 1; i < length; ++i, ++at) {
      if ((bytes[at] & 0xc0) != 0x80) return false;
      point = point << 6 | (bytes[at] & 0x3f);
    }
    constexpr int least[] = {0x80, 0x800, 0x10000};
    if (point < least[length - 2] || point > 0x10ffff || point >> 11 == 0x1b) return false;
  }
  return true;
}

std::string shown(std::string_view name) {
  std::string part(name.substr(0, 100));
  std::ranges::replace_if(
      part, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return "`" + part + (name.size() > 100 ? "...`" : "`");
}

}  // namespace kiln::gguf
