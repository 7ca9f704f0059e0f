// The inner loops over stored bytes, as one table for each instruction set.
#pragma once

#include <array>

#include "quant/formats.h"

namespace kiln::cpu {

// A unit of activations, as bytes and a scale.
struct alignas(16) RoundedUnit {
  std::int32_t words[8];
  float scale;
  // Minus the sum of the bytes in each half, and in the whole.
  float lacks[3];
};

// A tile multiplies two vectors of weights' rows by this many rows of activations.
inline constexpr int tile_tokens = 4;
// The units that a panel holds, which keep it in the first cache. A whole number of any blocks.
inline constexpr Index panel_units = 32;
// For each unit, a panel has this many vectors.
inline constexpr Index panel_vectors = 24;

// As many rows as a vector has lanes.
struct WeightRows {
  const std::byte* first;
  Index stride;
  Index blocks;
  const std::uint32_t* book;
};

// The keys that attention takes at a time.
inline constexpr Index tile_keys = 64;

// One step of attention, for one or two vectors of queries. Each query has a lane, so every array
// but the keys and values is [rows, vectors, lanes]. Sizes are multiples of 8.
struct AttentionStep {
  const float* queries;
  const float* keys;
  const float* values;
  Index key_size;
  Index value_size;
  Index key_count;
  // Added to the scores, or null.
  const float* bias;
  float cap;
  float* scores;
  // Kept between steps: the largest score, the sum of weights, then the weighted values.
  float* state;
};

struct BlockRoutines {
  Index lanes;
  // Unit i goes to `to[i * stride]`.
  void (*round)(const float* from, RoundedUnit* to, Index stride, Index units);

  struct ForBlocks {
    // Fills half `side` of a panel.
    void (*unpack)(const WeightRows& rows, float* panel, int side);
    // Adds a panel's products to `tile_tokens` rows of `sums`, or to one.
    using Tile = void (*)(const float* panel, const RoundedUnit* x, Index units, float* sums,
                          Index stride);
    Tile tile, single_tile;
    // For the usual formats: the products with one row of activations, needing no panel.
    void (*direct)(const WeightRows& rows, const RoundedUnit* x, float* sums);
  };
  std::array<ForBlocks, quant::format_codes> blocks;

  // For f32, f16 and bf16, on whole vectors.
  struct ForFloats {
    void (*widen)(const std::byte* from, float* to, Index count);
    float (*dot)(const std::byte* weights, const float* x, Index count);
  };
  std::array<ForFloats, quant::format_codes> floats;

  std::array<void (*)(const AttentionStep&), 2> attend;

  // For any format and count.
  void decode(const quant::Format& format, const std::byte* from, float* to, Index count) const;
};

}  // namespace kiln::cpu
