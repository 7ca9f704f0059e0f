#pragma once

#include "cpu/product.h"
#include "graph/nn_ops.h"

namespace kiln::cpu {

// Where windows fall in dense images [n, height, width, channels] once they are padded, in
// elements.
struct WindowGeometry {
  WindowGeometry(const Window& window, const Shape& shape)
      : window(window),
        images(shape[0]),
        height(shape[1]),
        width(shape[2]),
        channels(shape[3]),
        line(std::max(window.padded(1, width), window.before[1] + width) * channels),
        image_size(std::max(window.padded(0, height), window.before[0] + height) * line),
        out_height(window.positions(0, height)),
        out_width(window.positions(1, width)) {}

  Index unpadded_size() const { return height * width * channels; }
  bool is_padded() const { return unpadded_size() != image_size; }
  // Where a padded image's first real pixel lies.
  Index corner() const { return window.before[0] * line + window.before[1] * channels; }
  Shape output(Index filters) const { return {images, out_height, out_width, filters}; }
  Index positions() const { return out_height * out_width; }
  Index taps() const { return window.size[0] * window.size[1]; }
  // From (image, row, column) of the output to the window's first element.
  RowMap origins() const {
    return {{out_height, out_width},
            {image_size, window.strides[0] * line, window.strides[1] * channels}};
  }
  // From (row, column, channel) within a window to the distance from its first element.
  RowMap elements() const {
    return {{window.size[1], channels},
            {window.dilation[0] * line, window.dilation[1] * channels, 1}};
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
  Index height;
  Index width;
  Index channels;
  Index line;
  Index image_size;
  Index out_height;
  Index out_width;
};

// Pooling of whole images. Without `winners`, it averages.
template <class T>
class Pooling {
 public:
  Pooling(const Routines<T>& routines, const WindowGeometry& geometry)
      : routines_(routines), g_(geometry), offsets_(g_.runs(g_.channels)) {}

  // The output's `positions`, which start and end at whole rows and count from the first image.
  void forward(const T* images, Range positions, T* pooled, T* winners) const;
  void backward(const T* gradient, const T* winners, Index images, T* to) const;
  const WindowGeometry& geometry() const { return g_; }

 private:
  PoolRow row() const {
    return {offsets_.data(), g_.taps(), g_.origins().strides[2], g_.out_width, g_.channels};
  }
  const Routines<T>& routines_;
  WindowGeometry g_;
  std::vector<Index> offsets_;
};

}  // namespace kiln::cpu
