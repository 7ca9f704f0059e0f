#include <array>
#include <cstring>

#include "core/thread_pool.h"
#include "quant/codec.h"
#include "quant/half.h"

namespace kiln::quant {
namespace {

#include "quant/unpacking.h"

struct BlockSource {
  const std::byte* block;
  const u32* book;

  u32 word(u32 at) const {
    u32 value;
    std::memcpy(&value, block + at, 4);
    return value;
  }
  void words(u32* to, u32 at) const { std::memcpy(to, block + at, 16); }
  static float half(u32 bits) { return from_f16(bits); }
  static float real(u32 bits) { return static_cast<float>(static_cast<std::int32_t>(bits)); }
  static float from_bits(u32 bits) { return std::bit_cast<float>(bits); }
  u32 entry(u32 index) const { return book[index]; }
  u32 levels(u32 codes) const {
    const auto* level = reinterpret_cast<const std::uint8_t*>(book);
    return level[codes & 15] | level[codes >> 8 & 15] << 8 | level[codes >> 16 & 15] << 16 |
           u32{level[codes >> 24]} << 24;
  }
};

template <class Layout>
void decode_blocks(const std::byte* from, float* __restrict to, Index elements) {
  constexpr Format format = Layout::format;
  constexpr Index units = format.block_size / unit_size;
  const u32* book = book_of(Layout::format).data();
  for (Index unit = 0; unit < elements / unit_size; ++unit, to += unit_size) {
    u32 words[8];
    float scale[2];
    float least[2] = {};
    Layout::unpack(BlockSource{from + unit / units * format.block_bytes, book}, unit % units, words,
                   scale, least);
    std::int8_t codes[unit_size];
    std::memcpy(codes, words, sizeof codes);
    for (int group = 0; group < unit_size / format.group; ++group) {
      for (int i = 0; i < format.group; ++i) {
        const int at = group * format.group + i;
        to[at] = scale[group] * static_cast<float>(codes[at] - format.zero) - least[group];
      }
    }
  }
}

constexpr auto block_decoders = [] {
  std::array<void (*)(const std::byte*, float*, Index), format_codes> table{};
#define KILN_LAYOUT(name, ...) table[name::format.code] = decode_blocks<name>;
#include "quant/layouts.h"
#undef KILN_LAYOUT
  return table;
}();

template <class Stored, class To, class Convert = std::identity>
void decode_each(const std::byte* from, To* to, Index elements, Convert convert = {}) {
  for (Index i = 0; i < elements; ++i) {
    Stored value;
    std::memcpy(&value, from + i * sizeof value, sizeof value);
    to[i] = static_cast<To>(convert(value));
  }
}

template <class To>
void decode_plain(const Format& format, const std::byte* from, To* to, Index n) {
  if (&format == &types::f32) return decode_each<float>(from, to, n);
  if (&format == &types::f64) return decode_each<double>(from, to, n);
  if (&format == &types::f16)
    return decode_each<std::uint16_t>(from, to, n, [](u32 bits) { return from_f16(bits); });
  if (&format == &types::bf16)
    return decode_each<std::uint16_t>(from, to, n, [](u32 bits) { return from_bf16(bits); });
  if (format.block_bytes == 1) return decode_each<std::int8_t>(from, to, n);
  if (format.block_bytes == 2) return decode_each<std::int16_t>(from, to, n);
  if (format.block_bytes == 4) return decode_each<std::int32_t>(from, to, n);
  decode_each<std::int64_t>(from, to, n);
}

}  // namespace

void decode(const Format& format, const std::byte* from, float* to, Index elements) {
  if (!format.is_quantized()) return decode_plain(format, from, to, elements);
  block_decoders[format.code](from, to, elements);
}

void decode(const Format& format, const std::byte* from, double* to, Index elements) {
  constexpr Index chunk = 1024;
  const int tasks = tasks_for(elements, 1 << 16);
  parallel(tasks, [&](int task) {
    const Range part = share(elements, task, tasks, chunk);
    if (!format.is_quantized())
      return decode_plain(format, from + format.bytes(part.begin), to + part.begin, part.size());
    float numbers[chunk];
    for (Index at = part.begin; at < part.end; at += chunk) {
      const Index length = std::min(chunk, part.end - at);
      decode(format, from + format.bytes(at), numbers, length);
      std::copy_n(numbers, length, to + at);
    }
  });
}

}  // namespace kiln::quant
