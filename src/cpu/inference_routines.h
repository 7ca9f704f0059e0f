// The inner loops that only inference needs, all in f32.
#pragma once

#include "cpu/routines.h"

namespace kiln::cpu {

// What a tile multiplies. Two of the narrow kinds fill the room of one float.
enum class Terms : std::uint8_t { floats, bf16, integers };

// Neighbouring windows in which each channel keeps to itself. All their taps are inside the image.
struct ChannelRow {
  // The first tap of the first window, and the distances to the next line, tap and window.
  const float* image;
  Index line_step;
  Index tap_step;
  Index window_step;
  Index lines;
  Index taps;
  Index windows;
  Index channels;
  // For a convolution: the weights of the first tap, the distance to their next line, and a bias.
  const float* weights;
  Index weight_step;
  const float* bias;
  float low;
  float high;
  float* to;
};

// Winograd's F(outputs, taps) along one axis, by the method of Toom and Cook. Its points are 0,
// each of `roots` with both signs, and infinity; or for one tap, only 0.
struct WinogradForm {
  int outputs;
  int taps;
  std::array<double, 3> roots;

  constexpr int points() const { return outputs + taps - 1; }
  constexpr int pairs() const { return (points() - 1) / 2; }
};
inline constexpr int max_winograd_points = 8;
// Roots whose product is 1 keep the rounding errors least.
inline constexpr std::array<WinogradForm, 5> winograd_forms{{{1, 1, {}},
                                                             {2, 3, {1}},
                                                             {4, 3, {0.6875, 1.4375}},
                                                             {2, 5, {0.6875, 1.4375}},
                                                             {2, 7, {1, 0.5, 2}}}};

// One transform of each element of `steps` runs.
struct WinogradRuns {
  std::array<const float*, max_winograd_points> from;
  std::array<float*, max_winograd_points> to;
  Index from_step;
  Index to_step;
  Index steps;
  Index length;
  // Only for finishing: a bias for a run, and unless `finish` has no addend, each output's own.
  const float* bias = nullptr;
  Finish<float> finish{};
  std::array<const float*, max_winograd_points> addends{};
};

struct InferenceRoutines {
  using OverChannels = void (*)(const ChannelRow&);
  OverChannels convolve_channels, sum_windows, max_windows;

  struct Transforms {
    using Transform = void (*)(const WinogradRuns&);
    Transform to_points, from_points, finish;
  };
  std::array<Transforms, winograd_forms.size()> winograd;

  // As Routines::pair and its tiles, for whole numbers that fit 16 bits. Sums are exact. A tile
  // with no `finish` takes no addend, and stores its sums as 32-bit integers.
  void (*pair_integers)(const float* from, float* to, Index count);
  decltype(Routines<float>::tile) integer_tile;
};

}  // namespace kiln::cpu
