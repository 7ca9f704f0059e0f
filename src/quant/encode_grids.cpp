// The encoders of the IQ formats, in which a code stands for a point of four or eight numbers.
#include <numeric>
#include <vector>

#include "quant/fitting.h"

namespace kiln::quant {
namespace {

// A code book, with a short list of the points near each cell of the lattice that it is drawn from.
template <int length>
class Grid {
 public:
  // A point is its codes less `zero`. Its coordinates are about `first` + `spacing` * n.
  Grid(const Format& format, float zero, float first, float spacing)
      : first_(first), spacing_(spacing) {
    for (const std::uint32_t word : book_of(format)) {
      for (int i = 0; i < 4; ++i) points_.push_back(static_cast<float>(word >> 8 * i & 255) - zero);
    }
    std::vector<std::pair<float, std::uint16_t>> ranked(points_.size() / length);
    float ones[length];
    std::ranges::fill(ones, 1.0F);
    for (int cell = 0; cell < (length == 8 ? 6561 : 4096); ++cell) {
      float centre[length];
      for (int i = 0, rest = cell; i < length; ++i, rest /= levels)
        centre[i] = first + spacing * static_cast<float>(rest % levels);
      for (int i = 0; i < count(ranked); ++i) ranked[i] = {distance(i, centre, ones), i};
      std::partial_sort(ranked.begin(), ranked.begin() + listed, ranked.end());
      for (int i = 0; i < listed; ++i) near_.push_back(ranked[i].second);
    }
  }

  float bottom() const { return first_; }
  float top() const { return first_ + spacing_ * (levels - 1); }
  const float* point(int index) const { return &points_[index * length]; }

  float distance(int index, const float* y, const float* weights) const {
    Floats sum{};
    for (int i = 0; i < length; i += 4) {
      const Floats miss = four_at(point(index) + i) - four_at(y + i);
      sum += four_at(weights + i) * miss * miss;
    }
    return total(sum);
  }

  // A rough search looks at a quarter of the list.
  std::pair<float, int> nearest(const float* y, const float* weights, bool rough) const {
    Floats cell{};
    for (int i = 0; i < length; i += 4) {
      constexpr Floats places{1, levels, levels * levels, levels * levels * levels};
      cell += EvenLevels{0, levels - 1}.nearest((four_at(y + i) - first_) * (1 / spacing_)) *
              places * (i == 0 ? 1.0F : places[3] * levels);
    }
    const std::uint16_t* list = &near_[static_cast<int>(total(cell)) * listed];
    float least = INFINITY;
    int best = list[0];
    for (int i = 0; i < (rough ? listed / 4 : listed); ++i) {
      const float miss = distance(list[i], y, weights);
      best = miss < least ? list[i] : best;
      least = std::min(least, miss);
    }
    return {least, best};
  }

 private:
  static constexpr int levels = length == 8 ? 3 : 8;
  static constexpr int listed = length == 8 ? 32 : 16;
  float first_;
  float spacing_;
  std::vector<float> points_;
  std::vector<std::uint16_t> near_;
};

// How a format gives signs: freely, with an even number of negatives in each eight, or not at all,
// in which case each point or each group is moved up or down by one.
enum class Signs : std::uint8_t { free, even, point_shift, group_shift };

struct Plan {
  Signs signs;
  // A group's scale is the block's half, times `unit`, times an odd number up to `most`.
  float unit;
  int most;
};

// What a block's groups chose. `scales` are the odd numbers halved.
struct Choice {
  std::uint16_t half;
  std::uint8_t scales[16];
  std::uint8_t signs[32];
  std::uint16_t points[64];
  bool down[32];
};

template <int length>
class GridFitter {
 public:
  GridFitter(const Target& target, const Grid<length>& grid, const Plan& plan)
      : target_(target), grid_(grid), plan_(plan), size_(target.format.group) {}

  Choice run() {
    std::copy_n(target_.x, 256, y_);
    if (plan_.signs <= Signs::even) take_signs();
    const int groups = 256 / size_;
    float scales[16] = {};
    for (int group = 0; group < groups; ++group) scales[group] = free_scale(group);
    const float step = *std::ranges::max_element(scales) / static_cast<float>(plan_.most);
    Sums block;
    for (int group = 0; group < groups; ++group) {
      const int odd = best_multiple(group, scales[group], step);
      const Sums sums =
          search(group, step * static_cast<float>(odd), plan_.signs == Signs::group_shift);
      choice_.scales[group] = odd / 2;
      block.squares += sums.squares * static_cast<float>(odd * odd);
      block.products += sums.products * static_cast<float>(odd);
    }
    choice_.half = target_.half_bits(block.scale() / plan_.unit);
    return choice_;
  }

 private:
  // Of the chosen points with themselves, and with the numbers.
  struct Sums {
    float squares = 0;
    float products = 0;
    float scale() const { return std::max(products, 0.0F) * inverse_of(squares); }
    // Less the error of leaving the group at zero.
    float error(float scale) const { return scale * (scale * squares - 2 * products); }
  };

  // Where the number of negatives must be even, the number that costs least takes the wrong sign.
  void take_signs() {
    for (int first = 0; first < 256; first += 8) {
      unsigned signs = 0;
      int cheapest = first;
      for (int i = first; i < first + 8; ++i) {
        signs |= (y_[i] < 0 ? 1U : 0U) << (i - first);
        y_[i] = std::fabs(y_[i]);
        if (target_.weights[i] * y_[i] < target_.weights[cheapest] * y_[cheapest]) cheapest = i;
      }
      if (plan_.signs == Signs::even && std::popcount(signs) % 2 == 1) {
        signs ^= 1U << (cheapest - first);
        y_[cheapest] = -y_[cheapest];
      }
      choice_.signs[first / 8] = signs;
    }
  }

  float free_scale(int group) {
    float extreme = 0;
    float least = INFINITY;
    for (const float y : std::span(y_ + group * size_, size_)) {
      extreme = std::max(extreme, std::fabs(y));
      least = std::min(least, std::fabs(y));
    }
    const bool ternary = plan_.signs > Signs::even;
    Sums best;
    const auto consider = [&](float level) {
      const Sums sums = search(group, extreme / level, true);
      if (sums.error(sums.scale()) < best.error(best.scale())) best = sums;
    };
    for (int i = 0; i < (ternary ? 2 : 5); ++i)
      consider(grid_.top() * (ternary ? 1.4F + 0.7F * i : 0.8F + 0.1F * i));
    // Numbers of one size fit the point whose coordinates are all the lowest.
    if (!ternary && 2 * least > extreme) consider(grid_.bottom());
    return best.scale();
  }

  int best_multiple(int group, float scale, float step) {
    const int below =
        std::clamp(static_cast<int>((scale * inverse_of(step) - 1) / 2) * 2 + 1, 1, plan_.most - 2);
    if (plan_.signs == Signs::group_shift)
      return scale > step * static_cast<float>(below + 1) ? below + 2 : below;
    const auto error = [&](int odd) {
      return search(group, step * static_cast<float>(odd), true)
          .error(step * static_cast<float>(odd));
    };
    return error(below + 2) < error(below) ? below + 2 : below;
  }

  // Chooses a group's points for a scale.
  Sums search(int group, float scale, bool rough) {
    const int first = group * size_ / length;
    const int points = size_ / length;
    const int sides = plan_.signs > Signs::even ? 2 : 1;
    const auto shift = [&](int side) { return sides == 1 ? 0.0F : (side == 0 ? 1.0F : -1.0F); };
    std::pair<float, int> found[2][8] = {};
    float totals[2] = {};
    for (int side = 0; side < sides; ++side) {
      for (int i = 0; i < points; ++i) {
        float y[length];
        for (int j = 0; j < length; ++j)
          y[j] = y_[(first + i) * length + j] * inverse_of(scale) - shift(side);
        found[side][i] = grid_.nearest(y, target_.weights + (first + i) * length, rough);
        totals[side] += found[side][i].first;
      }
    }
    Floats squares{};
    Floats products{};
    for (int i = 0; i < points; ++i) {
      const bool down =
          sides == 2 &&
          (plan_.signs == Signs::group_shift ? totals[1] < totals[0] : found[1][i] < found[0][i]);
      if (sides == 2) choice_.down[first + i] = down;
      choice_.points[first + i] = found[down][i].second;
      for (int j = 0; j < length; j += 4) {
        const Floats level = four_at(grid_.point(found[down][i].second) + j) + shift(down);
        const Floats weighted = level * four_at(target_.weights + (first + i) * length + j);
        squares += weighted * level;
        products += weighted * four_at(y_ + (first + i) * length + j);
      }
    }
    return {total(squares), total(products)};
  }

  const Target& target_;
  const Grid<length>& grid_;
  Plan plan_;
  int size_;
  float y_[256] = {};
  Choice choice_{};
};

// Four runs of seven signs, then the scale.
std::uint32_t signs_and_scale(const Choice& choice, int unit) {
  std::uint32_t word = std::uint32_t{choice.scales[unit]} << 28;
  for (int i = 0; i < 4; ++i) word |= (choice.signs[4 * unit + i] & 127U) << 7 * i;
  return word;
}

void put_scale_nibbles(const Choice& choice, int scales, std::uint8_t* to) {
  for (int i = 0; i < scales; ++i) to[i / 2] |= choice.scales[i] << i % 2 * 4;
}

void encode_iq2_xxs(const Target& target) {
  static const Grid<8> grid(target.format, 0, 8, 17.5F);
  const Choice choice = GridFitter(target, grid, {Signs::even, 0.125F, 31}).run();
  target.put(0, choice.half);
  for (int i = 0; i < 32; ++i) target.to[2 + i / 4 * 8 + i % 4] = choice.points[i];
  for (int unit = 0; unit < 8; ++unit) target.put(6 + 8 * unit, signs_and_scale(choice, unit));
}

void encode_iq2_xs(const Target& target) {
  static const Grid<8> grid(target.format, 0, 8, 17.5F);
  const Choice choice = GridFitter(target, grid, {Signs::even, 0.125F, 31}).run();
  target.put(0, choice.half);
  for (int i = 0; i < 32; ++i)
    target.put<std::uint16_t>(2 + 2 * i, choice.points[i] | (choice.signs[i] & 127) << 9);
  put_scale_nibbles(choice, 16, target.to + 66);
}

void encode_iq2_s(const Target& target) {
  static const Grid<8> grid(target.format, 0, 8, 17.5F);
  const Choice choice = GridFitter(target, grid, {Signs::free, 0.125F, 31}).run();
  target.put(0, choice.half);
  for (int i = 0; i < 32; ++i) {
    target.to[2 + i] = choice.points[i] & 255;
    target.to[34 + i] = choice.signs[i];
    target.to[66 + i / 4] |= choice.points[i] >> 8 << i % 4 * 2;
  }
  put_scale_nibbles(choice, 16, target.to + 74);
}

void encode_iq3_xxs(const Target& target) {
  static const Grid<4> grid(target.format, 0, 4, 8);
  const Choice choice = GridFitter(target, grid, {Signs::even, 0.25F, 31}).run();
  target.put(0, choice.half);
  std::copy_n(choice.points, 64, target.to + 2);
  for (int unit = 0; unit < 8; ++unit) target.put(66 + 4 * unit, signs_and_scale(choice, unit));
}

void encode_iq3_s(const Target& target) {
  static const Grid<4> grid(target.format, 0, 1, 2);
  const Choice choice = GridFitter(target, grid, {Signs::free, 1, 31}).run();
  target.put(0, choice.half);
  for (int i = 0; i < 64; ++i) {
    target.to[2 + i] = choice.points[i] & 255;
    target.to[66 + i / 8] |= choice.points[i] >> 8 << i % 8;
  }
  std::copy_n(choice.signs, 32, target.to + 74);
  put_scale_nibbles(choice, 8, target.to + 106);
}

Choice ternary_choice(const Target& target, Signs signs) {
  static const Grid<8> grid(target.format, 8, -8, 8);
  return GridFitter(target, grid, {signs, 0.125F, 15}).run();
}

void encode_iq1_s(const Target& target) {
  const Choice choice = ternary_choice(target, Signs::group_shift);
  target.put(0, choice.half);
  for (int unit = 0; unit < 8; ++unit) {
    std::uint16_t rest = choice.scales[unit] << 12 | (choice.down[4 * unit] ? 0x8000 : 0);
    for (int i = 0; i < 4; ++i) {
      target.to[2 + 4 * unit + i] = choice.points[4 * unit + i] & 255;
      rest |= choice.points[4 * unit + i] >> 8 << 3 * i;
    }
    target.put(34 + 2 * unit, rest);
  }
}

void encode_iq1_m(const Target& target) {
  const Choice choice = ternary_choice(target, Signs::point_shift);
  for (int i = 0; i < 32; ++i) {
    target.to[i] = choice.points[i] & 255;
    // GCC 12's sanitizer miscompiles these as one statement.
    const int nibble = choice.points[i] >> 8 | (choice.down[i] ? 8 : 0);
    target.to[32 + i / 2] |= nibble << i % 2 * 4;
  }
  for (int i = 0; i < 4; ++i) {
    std::uint16_t scales = (choice.half >> 4 * i & 15) << 12;
    for (int j = 0; j < 4; ++j) scales |= choice.scales[4 * i + j] << 3 * j;
    target.put(48 + 2 * i, scales);
  }
}

}  // namespace

Encoder grid_encoder(const Format& format) {
  static constexpr std::pair<std::string_view, Encoder> encoders[] = {
      {"iq2_xxs", encode_iq2_xxs}, {"iq2_xs", encode_iq2_xs}, {"iq2_s", encode_iq2_s},
      {"iq3_xxs", encode_iq3_xxs}, {"iq3_s", encode_iq3_s},   {"iq1_s", encode_iq1_s},
      {"iq1_m", encode_iq1_m}};
  for (const auto& [name, encoder] : encoders) {
    if (name == format.name) return encoder;
  }
  return nullptr;
}

}  // namespace kiln::quant
