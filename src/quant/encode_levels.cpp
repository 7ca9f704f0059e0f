// The encoders of the formats in which each element has a code of its own.
#include <utility>

#include "quant/fitting.h"

namespace kiln::quant {
namespace {

using Codes = std::array<std::uint8_t, 256>;

// Packs a field of each of `total` codes. A run of `run` bytes takes its lowest bits from the first
// `run` codes, its next bits from the next, and so on until it is full.
template <int total, int run, int bits>
void pack(const std::uint8_t* __restrict codes, int shift, std::uint8_t* __restrict to) {
  constexpr int planes = 8 / bits;
#pragma GCC unroll 16
  for (int part = 0; part < total / run; ++part) {
    for (int i = 0; i < run; ++i) {
      to[part / planes * run + i] |= (codes[part * run + i] >> shift & ((1 << bits) - 1))
                                     << part % planes * bits;
    }
  }
}

template <int size, class Levels, int... number>
auto groups_of(const Target& target, const Levels& levels, std::integer_sequence<int, number...>) {
  return std::array{Group<size, Levels>(target, number, levels)...};
}

// Q4_0, Q4_1, Q5_0 and Q5_1. Without weights, the group's range sets the scale, as in ggml.
template <int bits, bool has_least>
void encode_legacy(const Target& target) {
  static constexpr float count = 1 << bits;
  static constexpr EvenLevels levels =
      has_least ? EvenLevels{0, count - 1} : EvenLevels{-count / 2, count / 2 - 1};
  const Group<32, EvenLevels> group(target, 0, levels);
  Line line = has_least ? Line{(group.highest - group.lowest) / levels.high, -group.lowest}
                        : Line{group.extreme() / levels.low};
  if (target.weighted) {
    line = has_least ? group.with_least(36, -1.2F, 2, false)
                     : group.through_zero(7, 1 - 1.8F / count, 1 + 1.8F / count);
  }
  std::uint8_t codes[32];
  group.write_codes(target.put_half(0, line.scale),
                    has_least ? -target.put_half(2, -line.least) : 0, codes);
  std::uint8_t* rest = target.to + (has_least ? 4 : 2);
  for (int i = 0; bits == 5 && i < 4; ++i) {
    std::uint64_t eight;
    std::memcpy(&eight, codes + 8 * i, 8);
    // The product gathers the fifth bits of eight bytes.
    *rest++ = (eight >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56;
  }
  pack<32, 16, 4>(codes, 0, rest);
}

// Signed bytes, after a scale of 16 or 32 bits, and with the sums that some formats keep.
template <int size, int first>
void encode_bytes(const Target& target) {
  static constexpr EvenLevels levels{-127, 127};
  const Group<size, EvenLevels> group(target, 0, levels);
  float scale = std::fabs(group.extreme()) / 127;
  if (target.weighted) scale = std::fabs(group.through_zero(3, 0.99F, 1).scale);
  if (size == 256) {
    target.put(0, scale);
  } else {
    scale = target.put_half(0, scale);
  }
  std::uint8_t* codes = target.to + first;
  group.write_codes(scale, 0, codes);
  for (int i = 0; i < size; ++i) codes[i] -= 127;
  if (first == 2) return;
  std::int16_t sums[size / 16] = {};
  for (int i = 0; i < size; ++i) sums[i / 16] += static_cast<std::int8_t>(codes[i]);
  if (size == 32) target.put_half(2, scale * static_cast<float>(sums[0] + sums[1]));
  if (size == 256) std::memcpy(codes + size, sums, sizeof sums);
}

struct SuperBlock {
  Codes codes;
  std::uint8_t scales[16];
  std::uint8_t leasts[16];
};

// Each group's scale is a multiple, from -`reach` to `reach` - 1, of the half at `at`. Scales are
// given plus `reach`.
template <int size, class Levels, class Fit>
SuperBlock fit_signed_scales(const Target& target, const Levels& levels, int reach, Index at,
                             const Fit& fit) {
  const auto groups =
      groups_of<size>(target, levels, std::make_integer_sequence<int, 256 / size>());
  float scales[groups.size()];
  for (int i = 0; i < count(groups); ++i) scales[i] = fit(groups[i]).scale;
  const float extreme = std::ranges::max(scales, {}, [](float x) { return std::fabs(x); });
  const float step = target.put_half(at, -extreme / static_cast<float>(reach));
  const EvenLevels multiples{static_cast<float>(-reach), static_cast<float>(reach - 1)};
  SuperBlock block;
  for (int i = 0; i < count(groups); ++i) {
    const Floats near = multiples.nearest(scales[i] * inverse_of(step) + Floats{-0.5F, 0.5F});
    const bool up = groups[i].error(near[1] * step) < groups[i].error(near[0] * step);
    block.scales[i] = multiples.code(near[up ? 1 : 0]);
    groups[i].write_codes(near[up ? 1 : 0] * step, 0, &block.codes[i * size]);
  }
  return block;
}

// Scales and least values are multiples, up to `most`, of the two halves at `at`.
template <int size>
SuperBlock fit_scales_and_leasts(const Target& target, float highest, float most, Index at) {
  const EvenLevels levels{0, highest};
  const auto groups =
      groups_of<size>(target, levels, std::make_integer_sequence<int, 256 / size>());
  Line lines[groups.size()];
  for (int i = 0; i < count(groups); ++i)
    lines[i] =
        groups[i].with_least((size == 16 ? 4 : 8) * (target.weighted ? 2 : 1), -0.8F, 1.2F, true);
  const float step = target.put_half(at, std::ranges::max(lines, {}, &Line::scale).scale / most);
  const float drop =
      target.put_half(at + 2, std::ranges::max(lines, {}, &Line::least).least / most);
  const EvenLevels multiples{0, most};
  SuperBlock block;
  for (int i = 0; i < count(groups); ++i) {
    const Floats scales =
        multiples.nearest(lines[i].scale * inverse_of(step) + Floats{-0.5F, -0.5F, 0.5F, 0.5F});
    const Floats leasts =
        multiples.nearest(lines[i].least * inverse_of(drop) + Floats{-0.5F, 0.5F, -0.5F, 0.5F});
    float errors[4];
    for (int j = 0; j < 4; ++j) errors[j] = groups[i].error(scales[j] * step, leasts[j] * drop);
    const auto best = std::ranges::min_element(errors) - errors;
    block.scales[i] = multiples.code(scales[best]);
    block.leasts[i] = multiples.code(leasts[best]);
    groups[i].write_codes(scales[best] * step, leasts[best] * drop, &block.codes[i * size]);
  }
  return block;
}

void encode_q2_k(const Target& target) {
  const SuperBlock block = fit_scales_and_leasts<16>(target, 3, 15, 80);
  for (int i = 0; i < 16; ++i) target.to[i] = block.scales[i] | block.leasts[i] << 4;
  pack<256, 32, 2>(block.codes.data(), 0, target.to + 16);
}

void encode_q3_k(const Target& target) {
  const SuperBlock block =
      fit_signed_scales<16>(target, EvenLevels{-4, 3}, 32, 108, [&](const auto& group) {
        return group.through_zero(target.weighted ? 8 : 2, 0.88F, target.weighted ? 1.12F : 1.02F);
      });
  pack<256, 32, 1>(block.codes.data(), 2, target.to);
  pack<256, 32, 2>(block.codes.data(), 0, target.to + 32);
  pack<16, 8, 4>(block.scales, 0, target.to + 96);
  pack<16, 4, 2>(block.scales, 4, target.to + 104);
}

// Q4_K and Q5_K.
template <int bits>
void encode_six_bit_scales(const Target& target) {
  const SuperBlock block = fit_scales_and_leasts<32>(target, (1 << bits) - 1, 63, 0);
  for (int i = 0; i < 4; ++i) {
    target.to[4 + i] = block.scales[i] | block.scales[i + 4] >> 4 << 6;
    target.to[8 + i] = block.leasts[i] | block.leasts[i + 4] >> 4 << 6;
    target.to[12 + i] = (block.scales[i + 4] & 15) | (block.leasts[i + 4] & 15) << 4;
  }
  if (bits == 5) pack<256, 32, 1>(block.codes.data(), 4, target.to + 16);
  pack<256, 32, 4>(block.codes.data(), 0, target.to + (bits == 5 ? 48 : 16));
}

void encode_q6_k(const Target& target) {
  const SuperBlock block =
      fit_signed_scales<16>(target, EvenLevels{-32, 31}, 128, 208,
                            [](const auto& group) { return group.through_zero(5, 0.95F, 1.01F); });
  pack<256, 64, 4>(block.codes.data(), 0, target.to);
  pack<256, 32, 2>(block.codes.data(), 4, target.to + 128);
  for (int i = 0; i < 16; ++i) target.to[192 + i] = block.scales[i] - 128;
}

const BookLevels& nonlinear_levels() {
  static const BookLevels levels(types::named("iq4_nl"));
  return levels;
}

// The book is lopsided, so the extreme is tried at both of its ends.
Line fit_nonlinear(const Group<32, BookLevels>& group) {
  return group.through_zero(3, -0.86F, -0.96F, group.through_zero(5, 0.92F, 1.08F));
}

void encode_iq4_nl(const Target& target) {
  const Group<32, BookLevels> group(target, 0, nonlinear_levels());
  std::uint8_t codes[32];
  group.write_codes(target.put_half(0, fit_nonlinear(group).scale), 0, codes);
  pack<32, 16, 4>(codes, 0, target.to + 2);
}

void encode_iq4_xs(const Target& target) {
  const SuperBlock block = fit_signed_scales<32>(target, nonlinear_levels(), 32, 0, fit_nonlinear);
  pack<8, 1, 2>(block.scales, 4, target.to + 2);
  pack<8, 1, 4>(block.scales, 0, target.to + 4);
  pack<256, 16, 4>(block.codes.data(), 0, target.to + 8);
}

const BookLevels& e2m1_levels() {
  static const BookLevels levels(types::named("mxfp4"));
  return levels;
}

// The OCP's rule gives the exponent, and clips the largest numbers. Weights may call for the next.
void encode_mxfp4(const Target& target) {
  const Group<32, BookLevels> group(target, 0, e2m1_levels());
  const auto own = static_cast<int>(std::bit_cast<std::uint32_t>(group.extreme()) >> 23 & 255);
  int exponent = std::max(own - 2, 0);
  float scale = std::ldexp(1.0F, exponent - 128);
  if (target.weighted && own < 254 && group.error(2 * scale) < group.error(scale)) {
    scale *= 2;
    ++exponent;
  }
  std::uint8_t codes[32];
  group.write_codes(scale, 0, codes);
  target.to[0] = exponent;
  pack<32, 16, 4>(codes, 0, target.to + 1);
}

// An E4M3 scale is the top of a half that is 256 times smaller.
void encode_nvfp4(const Target& target) {
  const auto scale_of = [](int e4m3) { return from_f16(e4m3 << 7) * 128; };
  for (int i = 0; i < 4; ++i) {
    const Group<16, BookLevels> group(target, i, e2m1_levels());
    int e4m3 = (to_f16(std::fabs(group.extreme()) / (6 * 256)) + 64) >> 7;
    if (e4m3 > 127) target.refuse();
    e4m3 = std::min(e4m3, 126);
    if (target.weighted) {
      const std::array near{e4m3, std::max(e4m3 - 1, 0), std::min(e4m3 + 1, 126)};
      float errors[3];
      for (int j = 0; j < 3; ++j) errors[j] = group.error(scale_of(near[j]));
      e4m3 = near[std::ranges::min_element(errors) - errors];
    }
    std::uint8_t codes[16];
    group.write_codes(scale_of(e4m3), 0, codes);
    target.to[i] = e4m3;
    pack<16, 8, 4>(codes, 0, target.to + 4 + 8 * i);
  }
}

// Codes from 0 for -1. Without weights the extreme is the scale, which suits ternary models.
template <int size>
Codes ternary_codes(const Target& target, Index at) {
  static constexpr EvenLevels levels{-1, 1};
  const Group<size, EvenLevels> group(target, 0, levels);
  const float scale = target.weighted ? group.through_zero(3, 1.5F, 3).scale : group.extreme();
  Codes codes;
  group.write_codes(target.put_half(at, std::fabs(scale)), 0, codes.data());
  return codes;
}

void encode_tq1_0(const Target& target) {
  const Codes codes = ternary_codes<256>(target, 52);
  const auto put_digits = [&]<int run, int digits>(int first, int at) {
    std::uint16_t numbers[run] = {};
    for (int digit = 0; digit < 5; ++digit) {
      for (int i = 0; i < run; ++i)
        numbers[i] = numbers[i] * 3 + (digit < digits ? codes[first + digit * run + i] : 0);
    }
    for (int i = 0; i < run; ++i) target.to[at + i] = (numbers[i] * 256 + 242) / 243;
  };
  put_digits.operator()<32, 5>(0, 0);
  put_digits.operator()<16, 5>(160, 32);
  put_digits.operator()<4, 4>(240, 48);
}

void encode_tq2_0(const Target& target) {
  pack<256, 32, 2>(ternary_codes<256>(target, 64).data(), 0, target.to);
}

void encode_q2_0(const Target& target) {
  pack<64, 1, 2>(ternary_codes<64>(target, 0).data(), 0, target.to + 2);
}

void encode_q1_0(const Target& target) {
  Floats sizes{};
  Floats weights{};
  for (int i = 0; i < 32; ++i) {
    const Floats x = four_at(target.x + 4 * i);
    sizes += larger(x, -x) * four_at(target.weights + 4 * i);
    weights += four_at(target.weights + 4 * i);
    const Integers bits = (x >= 0) & Integers{1, 2, 4, 8};
    target.to[2 + i / 2] |= (bits[0] | bits[1] | bits[2] | bits[3]) << i % 2 * 4;
  }
  target.put_half(0, total(sizes) / total(weights));
}

}  // namespace

Encoder level_encoder(const Format& format) {
  static constexpr std::pair<std::string_view, Encoder> encoders[] = {
      {"q4_0", encode_legacy<4, false>},
      {"q4_1", encode_legacy<4, true>},
      {"q5_0", encode_legacy<5, false>},
      {"q5_1", encode_legacy<5, true>},
      {"q8_0", encode_bytes<32, 2>},
      {"q8_1", encode_bytes<32, 4>},
      {"q8_K", encode_bytes<256, 4>},
      {"q2_K", encode_q2_k},
      {"q3_K", encode_q3_k},
      {"q4_K", encode_six_bit_scales<4>},
      {"q5_K", encode_six_bit_scales<5>},
      {"q6_K", encode_q6_k},
      {"iq4_nl", encode_iq4_nl},
      {"iq4_xs", encode_iq4_xs},
      {"mxfp4", encode_mxfp4},
      {"nvfp4", encode_nvfp4},
      {"tq1_0", encode_tq1_0},
      {"tq2_0", encode_tq2_0},
      {"q1_0", encode_q1_0},
      {"q2_0", encode_q2_0}};
  for (const auto& [name, encoder] : encoders) {
    if (name == format.name) return encoder;
  }
  return nullptr;
}

}  // namespace kiln::quant
