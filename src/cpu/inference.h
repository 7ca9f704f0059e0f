// The CPU's ops for graphs that need no gradient. Each takes images, then any weights and bias, and
// its `ints` start with a window.
//   packed_conv: a convolution or a product, by weights that were cut into panels beforehand.
//   winograd_conv: the same for a window with no strides, with fewer multiplications.
//   channel_conv: a depthwise convolution.
//   channel_pool: padded_pool().
#pragma once

#include <cmath>

#include "cpu/inference_routines.h"
#include "cpu/window_geometry.h"

namespace kiln::cpu {

// As Device::for_inference().
Value inference_form(const InstructionSet& set, const Node& node, const Values& inputs,
                     bool constant_weights, Precision precision);

// These take the inputs of a convolution. The second gives no value where it would not gain.
Value packed_conv(const InstructionSet& set, const Values& inputs, const Window& window,
                  Terms terms, const TensorType& result);
Value winograd_conv(const InstructionSet& set, const Values& inputs, const Window& window,
                    const TensorType& result);

Run prepare_packed_conv(const KernelSpec& spec, const InstructionSet& set);
Run prepare_winograd_conv(const KernelSpec& spec, const InstructionSet& set);
Run prepare_channel_windows(const KernelSpec& spec, const InstructionSet& set);

// A matrix of `depth` rows, stored a few vectors of columns at a time. No panel spans two groups.
struct PackedMatrix {
  struct Panel {
    Range columns;
    Index group;
    Index vectors;
    // The distance between its rows, and where they start.
    Index stride;
    Index offset;
  };
  PackedMatrix(const Routines<float>& routines, Index depth, Index columns, Index groups);

  Range columns(Range some) const {
    return {panels[some.begin].columns.begin, panels[some.end - 1].columns.end};
  }
  // Points a tile at a panel from `row` on.
  void aim(Tile<float>& tile, const float* storage, const Panel& panel, Index row) const {
    tile.b = storage + panel.offset + row * panel.stride;
    tile.b_stride = panel.stride;
    tile.last_lanes = panel.columns.size() - panel.stride + lanes;
  }
  // With this step, that many tiles on a panel fetch as much as they read.
  Index ahead_step(Index tiles) const {
    return std::min(cache_line, ceil_div(panels[0].stride * Index{sizeof(float)}, tiles));
  }

  std::vector<Panel> panels;
  Index size = 0;
  Index lanes;
  int tile_rows;
};

// `weights` [terms, columns] as a PackedMatrix stores them.
Value packed_weights(const InstructionSet& set, Value weights, Terms terms, Index groups);

// Gives each task some of `rows` and some of `panels`, in the way whose longest task costs least.
void share_out(int tasks, Index rows, Index panels, const std::function<double(Index, Index)>& cost,
               const std::function<void(Range, Range)>& work);

// What happens to a kernel's sums. A bias, a residual and bounds are applied in registers, and
// any other fused body afterwards.
class Ending {
 public:
  Ending(const KernelSpec& spec, const Routines<float>& routines, bool takes_residual);

  // Null if sums must be put elsewhere, and then given to `rest`.
  float* direct(Pointers pointers) const {
    return whole_ ? static_cast<float*>(pointers[output_]) : nullptr;
  }
  // For the sums from this row and column on.
  const float* bias(Pointers pointers, Index column) const {
    return bias_ < 0 ? nullptr : static_cast<float*>(pointers[bias_]) + column;
  }
  Finish<float> finish(Pointers pointers, Index row, Index column) const {
    Finish<float> found = finish_;
    if (residual_ >= 0)
      found.addend = static_cast<float*>(pointers[residual_]) + row * found.addend_stride + column;
    return found;
  }

  Epilogue<float> rest;

 private:
  bool absorb(const KernelSpec& spec, bool takes_residual);

  int output_;
  int bias_;
  int residual_ = -1;
  Finish<float> finish_{nullptr, 0, -INFINITY, INFINITY};
  bool whole_ = true;
};

}  // namespace kiln::cpu
