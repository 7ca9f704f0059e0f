#pragma once

#include "cpu/product.h"
#include "graph/nn_ops.h"

namespace kiln::cpu {

// Where windows fall in dense images [n, height, width, channels], in elements.
struct WindowGeometry {
  WindowGeometry(const Node& node, const Shape& images, const Shape& output)
      : window(Window::unpack(node.ints)),
        images(images[0]),
        channels(images[3]),
        line(images[2] * channels),
        image_size(images[1] * line),
        out_height(output[1]),
        out_width(output[2]),
        out_channels(output[3]) {}

  Index positions() const { return out_height * out_width; }
  Index taps() const { return window.size[0] * window.size[1]; }
  // From (image, row, column) of the output to the window's first element.
  RowMap origins() const {
    return {{out_height, out_width},
            {image_size, window.strides[0] * line, window.strides[1] * channels}};
  }
  // From (row, column, channel) within a window to the distance from its first element.
  RowMap elements() const {
    return {{window.size[1], channels}, {window.dilation[0] * line, window.dilation[1] * channels, 1}};
  }
  // The longest contiguous run of a window's elements.
  Index run_length() const { return channels * (window.dilation[1] == 1 ? window.size[1] : 1); }
  // Where each run of `length` of a window's elements starts.
  std::vector<Index> runs(Index length) const {
    std::vector<Index> starts;
    for (Index i = 0; i < taps() * channels; i += length) {
      starts.push_back(RowCursor(elements(), i).next());
    }
    return starts;
  }

  Window window;
  Index images;
  Index channels;
  Index line;
  Index image_size;
  Index out_height;
  Index out_width;
  Index out_channels;
};

}  // namespace kiln::cpu
