// Builders for the ops of neural networks. Images are [n, height, width, channels].
#pragma once

#include <array>

#include "graph/ops.h"

namespace kiln {

using Pair = std::array<Index, 2>;

// How a window moves over height and width. Only convolutions take padding, which is zeros; a
// negative amount `after` leaves pixels out.
struct Window {
  Pair size{1, 1};
  Pair strides{1, 1};
  Pair dilation{1, 1};
  Pair before{0, 0};
  Pair after{0, 0};

  Index span(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  Index padded(int axis, Index extent) const { return before[axis] + extent + after[axis]; }
  Index positions(int axis, Index extent) const {
    return (padded(axis, extent) - span(axis)) / strides[axis] + 1;
  }
  std::vector<Index> pack() const;
  static Window unpack(const std::vector<Index>& ints, int which = 0);
};

// Pads so that the window gives ceiling(extent / stride) positions; an odd zero goes last.
Window with_same_padding(Window window, Value images);

// Cross-correlation with `kernel` [height, width, channels, filters], plus an optional `bias`.
Value conv(Value images, Value kernel, Value bias, const Window& window);
Value conv_input_grad(Value gradient, Value kernel, const Window& window, const Shape& images);
Value conv_kernel_grad(Value images, Value gradient, const Window& window);

// Each channel with its own kernel [height, width, channels].
Value depthwise(Value images, Value kernel, const Window& window);

// Convolves each group of channels with its own filters; `kernel` has one group's channels.
// It and padded_pool() have no gradient rule: differentiate their definitions.
Value grouped_conv(Value images, Value kernel, Value bias, const Window& window);
// The sum (`fn` is add) or the maximum of each window, leaving out the padding.
Value padded_pool(Fn fn, Value images, const Window& window);

// The node's second output is the winner's position in each window; the first wins a tie.
Value max_pool(Value images, const Window& window);
// For pooling that is the only reader of `images`: if a convolution made them, it now skips
// the rows and columns that no window reaches.
Value trimmed_for(const Window& window, Value images);
Value average_pool(Value images, const Window& window);

// Both work along the last axis.
Value softmax(Value x);
Value log_softmax(Value x);

// (x - mean) / sqrt(variance + epsilon) over `axes`: the core of batch and layer normalisation.
// An optional `scale` and `shift`, shaped like the moments, are applied after it, which needs fewer
// passes than doing so outside. No gradient flows through the two moments.
struct Standardized {
  Value values;
  Value mean;
  Value variance;
};
Standardized standardize(Value x, const Axes& axes, double epsilon, Value scale = {},
                         Value shift = {});

// What a composite node, such as softmax, computes in simpler ops. Empty for other nodes.
Values definition(const Node& node, const Values& inputs);

}  // namespace kiln
