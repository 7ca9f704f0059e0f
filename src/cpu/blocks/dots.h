// Products with blocks. Each lane is a row of weights, so a layout's own statements unpack a vector
// of rows at once, and no sum crosses lanes.
#pragma once

#include "cpu/kernels/vector.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {
namespace layouts {
#include "quant/unpacking.h"
}

using Words = Vec<std::uint32_t>;
using Ints = Vec<std::int32_t>;
using Shorts = Vec<std::int16_t>;
using Floats = Vec<float>;
inline constexpr int block_lanes = lanes<float>;

template <class T>
KILN_INLINE T unaligned(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Within each four lanes, alternates runs of `run` from a and b, out of their first or second half.
template <int run, int half>
struct ZipFours {
  static constexpr int source(int lane, int count) {
    return lane / 4 * 4 + 2 * half + (run == 1 ? lane % 4 / 2 : lane % 2) + lane / run % 2 * count;
  }
};

KILN_INLINE Floats low_halves(Words bits) {
#if KILN_VECTOR_BYTES == 64
  return _mm512_maskz_cvtph_ps(-1, _mm512_maskz_cvtepi32_epi16(-1, (__m512i)bits));
#elif KILN_VECTOR_BYTES == 32
  const __m256i packed = _mm256_shuffle_epi8((__m256i)bits, _mm256_set1_epi64x(0x0d0c090805040100));
  return _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 8)));
#else
  return quant::widen_f16<Floats>(bits);
#endif
}

// The same block of each row.
struct RowSource {
  const std::byte* block;
  Index stride;
  const std::uint32_t* book;

  template <int... lane>
  KILN_INLINE Words gathered(Index at, std::integer_sequence<int, lane...>) const {
    return Words{unaligned<std::uint32_t>(block + at + lane * stride)...};
  }
  KILN_INLINE Words word(Index at) const { return gathered(at, LaneList<Words>()); }

  // Sixteen bytes of every fourth row from `row` on.
  KILN_INLINE Words fours(Index at, int row) const {
    const std::byte* from = block + at + row * stride;
#if KILN_VECTOR_BYTES > 16
    const auto* low = reinterpret_cast<const __m128i*>(from);
    const __m256i two =
        _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + 4 * stride), low);
#endif
#if KILN_VECTOR_BYTES == 64
    const __m256i more = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + 12 * stride),
                                             reinterpret_cast<const __m128i*>(from + 8 * stride));
    return (Words)_mm512_maskz_inserti64x4(-1, _mm512_castsi256_si512(two), more, 1);
#elif KILN_VECTOR_BYTES == 32
    return (Words)two;
#else
    return unaligned<Words>(from);
#endif
  }
  KILN_INLINE void words(Words* to, Index at) const {
    const Words rows[4] = {fours(at, 0), fours(at, 1), fours(at, 2), fours(at, 3)};
    const Words pairs[4] = {
        shuffle<ZipFours<1, 0>>(rows[0], rows[1]), shuffle<ZipFours<1, 0>>(rows[2], rows[3]),
        shuffle<ZipFours<1, 1>>(rows[0], rows[1]), shuffle<ZipFours<1, 1>>(rows[2], rows[3])};
    to[0] = shuffle<ZipFours<2, 0>>(pairs[0], pairs[1]);
    to[1] = shuffle<ZipFours<2, 1>>(pairs[0], pairs[1]);
    to[2] = shuffle<ZipFours<2, 0>>(pairs[2], pairs[3]);
    to[3] = shuffle<ZipFours<2, 1>>(pairs[2], pairs[3]);
  }

  KILN_INLINE static Floats half(Words bits) { return low_halves(bits); }
  KILN_INLINE static Floats real(Words bits) { return __builtin_convertvector((Ints)bits, Floats); }
  KILN_INLINE static Floats from_bits(Words bits) { return (Floats)bits; }
  KILN_INLINE Words entry(Words index) const {
    Words found{};
    for (int lane = 0; lane < block_lanes; ++lane) found[lane] = book[index[lane]];
    return found;
  }
  KILN_INLINE Words levels(Words codes) const {
#if KILN_VECTOR_BYTES > 16
    const auto table = RowSource{reinterpret_cast<const std::byte*>(book), 0, book}.fours(0, 0);
    using Bytes = Vec<long long>;
    return (Words)KILN_X86(shuffle, epi8)((Bytes)table, (Bytes)codes);
#elif defined(__aarch64__)
    return (Words)vqtbl1q_u8(vld1q_u8(reinterpret_cast<const std::uint8_t*>(book)),
                             (uint8x16_t)codes);
#else
    auto bytes = (Vec<std::uint8_t>)codes;
    for (int i = 0; i < KILN_VECTOR_BYTES; ++i)
      bytes[i] = reinterpret_cast<const std::uint8_t*>(book)[bytes[i]];
    return (Words)bytes;
#endif
  }
};

// Sums of two neighbouring products of bytes. `codes` are below 128 unless they are signed.
template <bool is_signed>
KILN_INLINE Shorts pair_products(Words codes, Ints x) {
#if KILN_VECTOR_BYTES == 64
  const auto w = (__m512i)codes;
  if (!is_signed) return (Shorts)_mm512_maddubs_epi16(w, (__m512i)x);
  return (Shorts)_mm512_maddubs_epi16(
      _mm512_abs_epi8(w),
      _mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask(w), __m512i{}, (__m512i)x));
#elif KILN_VECTOR_BYTES == 32
  const auto w = (__m256i)codes;
  if (!is_signed) return (Shorts)_mm256_maddubs_epi16(w, (__m256i)x);
  return (Shorts)_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8((__m256i)x, w));
#else
  using Unsigned = Vec<std::uint16_t>;
  return ((Shorts)((Unsigned)codes << 8) >> 8) * ((Shorts)((Unsigned)x << 8) >> 8) +
         ((Shorts)codes >> 8) * ((Shorts)x >> 8);
#endif
}

KILN_INLINE Ints pair_sums(Shorts x) {
#if defined(__x86_64__)
  using Bytes = Vec<long long>;
  return (Ints)KILN_X86(madd, epi16)((Bytes)x, (Bytes)splat<Shorts>(1));
#else
  return ((Ints)((Words)x << 16) >> 16) + ((Ints)x >> 16);
#endif
}

// Stops the compiler from reordering a sum, which would make it run out of registers.
template <class V>
KILN_INLINE void settle([[maybe_unused]] V& sum) {
#if defined(__x86_64__)
  asm("" : "+v"(sum));
#endif
}

struct Unpacked {
  Words codes[8];
  Floats scale[2];
  // What each element lacks of scale * code.
  Floats least[2];
};
static_assert(2 * sizeof(Unpacked) == panel_vectors * sizeof(Floats));

template <class Layout>
KILN_INLINE void unpack_unit(const RowSource& source, std::uint32_t unit, Unpacked& to) {
  constexpr quant::Format format = Layout::format;
  Layout::unpack(source, unit, to.codes, to.scale, to.least);
  if constexpr (!format.has_least) {
    KILN_UNROLL
    for (int i = 0; i < quant::unit_size / format.group; ++i)
      to.least[i] = to.scale[i] * static_cast<float>(format.zero);
  }
}

// The words whose products can be added in 16 bits; 0 for signed codes, which allow one.
constexpr int safe_words(const quant::Format& format) {
  if (format.largest == 0) return 0;
  return std::min<int>(format.group / 4, std::bit_floor(32767U / (2 * 127 * format.largest)));
}

// Adds one unit's products to `sums`, which is [tokens, vectors].
template <int safe, int group, int vectors, int tokens>
KILN_INLINE void multiply_unit(const Unpacked* w, const RoundedUnit* x, Floats* sums) {
  constexpr int run = std::max(safe, 1);
  constexpr int words = group / 4;
  KILN_UNROLL
  for (int part = 0; part < 8 / words; ++part) {
    Ints wide[tokens][vectors] = {};
    Shorts narrow[tokens][vectors] = {};
    KILN_UNROLL
    for (int i = 0; i < words; ++i) {
      KILN_UNROLL
      for (int t = 0; t < tokens; ++t) {
        const Ints bytes = splat<Ints>(x[t].words[part * words + i]);
        KILN_UNROLL
        for (int v = 0; v < vectors; ++v) {
          const Shorts pairs = pair_products<safe == 0>(w[v].codes[part * words + i], bytes);
          narrow[t][v] = i % run == 0 ? pairs : narrow[t][v] + pairs;
          if (run > 1) settle(narrow[t][v]);
          if (i % run < run - 1) continue;
          wide[t][v] += pair_sums(narrow[t][v]);
          if (run < words) settle(wide[t][v]);
        }
      }
    }
    KILN_UNROLL
    for (int t = 0; t < tokens; ++t) {
      KILN_UNROLL
      for (int v = 0; v < vectors; ++v) {
        Floats product = __builtin_convertvector(wide[t][v], Floats) * w[v].scale[part];
        if (safe > 0)
          product = fused_madd(w[v].least[part], splat<Floats>(x[t].lacks[words == 8 ? 2 : part]),
                               product);
        sums[t * vectors + v] =
            fused_madd(product, splat<Floats>(x[t].scale), sums[t * vectors + v]);
      }
    }
  }
}

template <int safe, int group, int tokens>
void block_tile(const float* panel, const RoundedUnit* x, Index units, float* to, Index stride) {
  Floats sums[2 * tokens];
  KILN_UNROLL
  for (int i = 0; i < 2 * tokens; ++i) sums[i] = load(to + i / 2 * stride + i % 2 * block_lanes);
  const auto* w = reinterpret_cast<const Unpacked*>(panel);
  for (Index unit = 0; unit < units; ++unit)
    multiply_unit<safe, group, 2, tokens>(w + 2 * unit, x + tokens * unit, sums);
  KILN_UNROLL
  for (int i = 0; i < 2 * tokens; ++i) store(to + i / 2 * stride + i % 2 * block_lanes, sums[i]);
}

template <class Layout>
void unpack_panel(const WeightRows& rows, float* panel, int side) {
  constexpr Index units = Layout::format.block_size / quant::unit_size;
  for (Index unit = 0; unit < rows.blocks * units; ++unit) {
    const std::byte* block = rows.first + unit / units * Layout::format.block_bytes;
    unpack_unit<Layout>({block, rows.stride, rows.book}, unit % units,
                        reinterpret_cast<Unpacked*>(panel)[2 * unit + side]);
  }
}

template <class Layout>
void direct_product(const WeightRows& rows, const RoundedUnit* x, float* to) {
  constexpr quant::Format format = Layout::format;
  constexpr int units = format.block_size / quant::unit_size;
  constexpr Index step = block_lanes * format.block_bytes;
  // The rows are read side by side, which hides from the processor that memory is read in order.
  const auto next = reinterpret_cast<std::uintptr_t>(rows.first) + 4 * block_lanes * rows.stride;
  Floats sum{};
  for (Index block = 0; block < rows.blocks; ++block, x += units) {
    const RowSource source{rows.first + block * format.block_bytes, rows.stride, rows.book};
    KILN_UNROLL
    for (int unit = 0; unit < units; ++unit) {
      KILN_UNROLL
      for (Index at = 0; at < step / units; at += 64) {
        const std::uintptr_t ahead = next + block * step + unit * step / units + at;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead));
      }
      Unpacked w;
      unpack_unit<Layout>(source, unit, w);
      multiply_unit<safe_words(format), format.group, 1, 1>(&w, x + unit, &sum);
    }
  }
  store(to, sum);
}

// These loops have fixed lengths and integer sums, so the compiler vectorises them.
inline void round_units(const float* from, RoundedUnit* to, Index stride, Index units) {
  for (Index unit = 0; unit < units; ++unit, from += quant::unit_size, to += stride) {
    std::int32_t largest = 0;
    for (int i = 0; i < quant::unit_size; ++i)
      largest = std::max(largest, __builtin_bit_cast(std::int32_t, from[i]) & INT32_MAX);
    const float scale = __builtin_bit_cast(float, largest) / 127;
    const float inverse = scale < 0x1p-126F ? 0 : 1 / scale;
    std::int8_t bytes[quant::unit_size];
    for (int i = 0; i < quant::unit_size; ++i)
      bytes[i] = static_cast<std::int8_t>(__builtin_bit_cast(int, from[i] * inverse + 0x1.8p23F));
    std::int16_t low = 0;
    std::int16_t high = 0;
    for (int i = 0; i < 16; ++i) low += bytes[i];
    for (int i = 16; i < 32; ++i) high += bytes[i];
    *to = {{},
           scale,
           {static_cast<float>(-low), static_cast<float>(-high), static_cast<float>(-low - high)}};
    std::memcpy(to->words, bytes, sizeof bytes);
  }
}

template <int code>
KILN_INLINE Floats load_floats(const std::byte* from, Index at) {
  if (code == quant::types::f32.code) return unaligned<Floats>(from + 4 * at);
  using Halves = VectorOf<std::uint16_t, block_lanes>::Type;
  const auto halves = unaligned<Halves>(from + 2 * at);
  if (code == quant::types::bf16.code)
    return (Floats)(__builtin_convertvector(halves, Words) << 16);
#if KILN_VECTOR_BYTES == 64
  return _mm512_maskz_cvtph_ps(-1, (__m256i)halves);
#elif KILN_VECTOR_BYTES == 32
  return _mm256_cvtph_ps((__m128i)halves);
#else
  return low_halves(__builtin_convertvector(halves, Words));
#endif
}

template <int code>
void widen_floats(const std::byte* from, float* to, Index count) {
  for (Index i = 0; i < count; i += block_lanes) store(to + i, load_floats<code>(from, i));
}

template <int code>
float dot_floats(const std::byte* weights, const float* x, Index count) {
  Floats sums[4] = {};
  Index i = 0;
  while (i + 4 * block_lanes <= count) {
    KILN_UNROLL
    for (int j = 0; j < 4; ++j, i += block_lanes)
      sums[j] = fused_madd(load_floats<code>(weights, i), load(x + i), sums[j]);
  }
  for (; i < count; i += block_lanes) sums[0] += load_floats<code>(weights, i) * load(x + i);
  const Floats all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float total = 0;
  for (int lane = 0; lane < block_lanes; ++lane) total += all[lane];
  return total;
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
