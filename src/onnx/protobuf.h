// Protobuf's wire format, read in place. Every length is checked against the bytes that are left.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace kiln::onnx {

using Bytes = std::string_view;

class Message {
 public:
  enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };
  struct Field {
    std::uint64_t number = 0;
    Wire wire = Wire::varint;
    std::uint64_t bits = 0;
    Bytes contents;
    // With its tag and length.
    Bytes whole;
  };

  Message(Bytes bytes = {}) : bytes_(bytes) {}
  Bytes bytes() const { return bytes_; }

  template <class Visit>
  void each(const Visit& visit) const {
    for (Bytes rest = bytes_; !rest.empty();) visit(take_field(rest));
  }

  // Of a field that is given twice, the last counts. One that is absent is zero or empty.
  Field last(std::uint64_t number) const {
    Field found;
    each([&](const Field& field) {
      if (field.number == number) found = field;
    });
    return found;
  }
  bool has(int number) const { return last(number).number != 0; }
  std::int64_t integer(int number) const { return static_cast<std::int64_t>(last(number).bits); }
  Bytes string(int number) const { return last(number).contents; }
  Message child(int number) const { return string(number); }

  std::vector<Bytes> strings(std::uint64_t number) const {
    std::vector<Bytes> found;
    each([&](const Field& field) {
      if (field.number == number) found.push_back(field.contents);
    });
    return found;
  }

  // The bits of repeated numbers, packed or not.
  std::vector<std::int64_t> numbers(std::uint64_t number, Wire wire = Wire::varint) const {
    std::vector<std::int64_t> found;
    each([&](Field field) {
      if (field.number != number) return;
      if (field.wire != Wire::sized) found.push_back(static_cast<std::int64_t>(field.bits));
      while (!field.contents.empty()) {
        found.push_back(static_cast<std::int64_t>(take_number(field.contents, wire)));
      }
    });
    return found;
  }

 private:
  [[noreturn]] static void damaged() {
    throw Error(ErrorKind::file, "It is cut short, damaged, or not an ONNX model.");
  }

  static std::uint64_t take_number(Bytes& rest, Wire wire) {
    const bool varies = wire == Wire::varint;
    const int width = wire == Wire::fixed32 ? 32 : 64;
    std::uint64_t bits = 0;
    for (int shift = 0; shift < width; shift += varies ? 7 : 8) {
      if (rest.empty()) damaged();
      const std::uint64_t byte = static_cast<unsigned char>(rest[0]);
      rest.remove_prefix(1);
      bits |= (varies ? byte & 0x7f : byte) << shift;
      if (varies && byte < 0x80) return bits;
    }
    if (varies) damaged();
    return bits;
  }

  static Field take_field(Bytes& rest) {
    const Bytes start = rest;
    const std::uint64_t tag = take_number(rest, Wire::varint);
    Field field{tag >> 3, static_cast<Wire>(tag & 7), 0, {}, {}};
    if (field.number == 0 || (field.wire > Wire::sized && field.wire != Wire::fixed32)) damaged();
    if (field.wire == Wire::sized) {
      const std::uint64_t length = take_number(rest, Wire::varint);
      if (length > rest.size()) damaged();
      field.contents = rest.substr(0, length);
      rest.remove_prefix(length);
    } else {
      field.bits = take_number(rest, field.wire);
    }
    field.whole = start.substr(0, start.size() - rest.size());
    return field;
  }

  Bytes bytes_;
};

namespace encoded {

inline std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number > 127; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}
inline std::string field(int number, std::int64_t value) {
  return varint(number << 3) + varint(value);
}
// What comes before the bytes of a sized field.
inline std::string heading(int number, std::size_t bytes) {
  return varint(number << 3 | 2) + varint(bytes);
}
inline std::string field(int number, Bytes bytes) {
  return heading(number, bytes.size()).append(bytes);
}

}  // namespace encoded
}  // namespace kiln::onnx
