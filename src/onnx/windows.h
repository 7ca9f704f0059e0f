// How a window moves along each spatial axis, from the attributes that many operators share.
#pragma once

#include "onnx/operator.h"

namespace kiln::onnx {

struct Sweep {
  Index size;
  Index stride;
  Index dilation;
  Index before;
  Index after;
  // The padding that `ceil_mode` adds beyond `after`, which no average counts.
  Index overhang = 0;
  Index positions = 0;

  Index span() const { return (size - 1) * dilation + 1; }
  // Where a tap of a window lies in the unpadded axis.
  Index source(Index position, Index tap) const {
    return position * stride + tap * dilation - before;
  }
};
using Sweeps = std::vector<Sweep>;

// For a window of `sizes` over spatial axes of `extents`.
Sweeps sweeps_of(const Call& call, const Shape& sizes, const Shape& extents);
// The extents after the first two.
Shape spatial_shape(const Tensor& x);

}  // namespace kiln::onnx
