// Convolution and its two gradients, as products that need no unfolded copy of the images.
#include <cstring>

#include "cpu/window_geometry.h"

namespace kiln::cpu {
namespace {

template <class T>
Run product_kernel(const KernelSpec& spec, const Routines<T>& routines, const ProductShape& shape) {
  const bool biased = spec.node.own_inputs == 3;
  return [=, &routines, epilogue = Epilogue(spec, routines)](Pointers pointers) {
    const Factors<T> factors{static_cast<T*>(pointers[0]),
                             {static_cast<T*>(pointers[1]), shape.n, 1},
                             biased ? static_cast<T*>(pointers[2]) : nullptr};
    multiply<T>(routines, shape, factors, EpilogueSink(epilogue, pointers, 0, shape.n),
                product_tasks(shape.m, shape.n, shape.k(), epilogue.cost()));
  };
}

// Adds each row of a product, which is one window's gradient, to where that window lies.
template <class T>
class WindowSink : public Sink<T> {
 public:
  WindowSink(const Routines<T>& routines, const WindowGeometry& geometry,
             const std::vector<Index>& runs, T* images)
      : Sink<T>(nullptr, 0), routines_(routines), geometry_(geometry), runs_(runs), images_(images) {}

  void take(T* values, Index stride, Range rows, Range columns) const override {
    constexpr Index most = 64;
    const Index length = geometry_.run_length();
    RowCursor cursor(geometry_.origins(), rows.begin);
    Index origins[most];
    for (Index row = 0; row < rows.size(); row += most) {
      const Index some = std::min(most, rows.size() - row);
      for (Index i = 0; i < some; ++i) origins[i] = cursor.next();
      for (Index run = columns.begin / length; run * length < columns.end; ++run) {
        const Index begin = std::max(columns.begin, run * length);
        const Index end = std::min(columns.end, (run + 1) * length);
        routines_.add_rows(values + row * stride + (begin - columns.begin), stride,
                           images_ + runs_[run] + (begin - run * length), origins, some, end - begin);
      }
    }
  }

 private:
  const Routines<T>& routines_;
  const WindowGeometry& geometry_;
  const std::vector<Index>& runs_;
  T* images_;
};

}  // namespace

template <class T>
Run prepare_conv(const KernelSpec& spec, const Routines<T>& routines) {
  const WindowGeometry g(spec.node, spec.inputs[0].layout.shape, spec.outputs[0].layout.shape);
  return product_kernel(spec, routines,
                        {g.images * g.positions(), g.out_channels, g.origins(),
                         g.runs(g.run_length()), g.run_length(), 1});
}

template <class T>
Run prepare_conv_kernel_grad(const KernelSpec& spec, const Routines<T>& routines) {
  const WindowGeometry g(spec.node, spec.inputs[0].layout.shape, spec.inputs[1].layout.shape);
  std::vector<Index> lines;
  for (Index line = 0; line < g.images * g.out_height; ++line) {
    lines.push_back(RowCursor(g.origins(), line * g.out_width).next());
  }
  return product_kernel(
      spec, routines,
      {g.taps() * g.channels, g.out_channels, g.elements(), lines, g.out_width, g.origins().strides[2]});
}

template <class T>
Run prepare_conv_input_grad(const KernelSpec& spec, const Routines<T>& routines) {
  const WindowGeometry g(spec.node, spec.outputs[0].layout.shape, spec.inputs[0].layout.shape);
  const Index filters = g.out_channels;
  const Index window = g.taps() * g.channels;
  const Index pixels = g.image_size / g.channels;
  // Enough windows at a time to repay packing the kernel, on images that stay in cache.
  const Index chunk = std::min(g.images, ceil_div(768, g.positions())) * pixels;
  return [=, &routines, epilogue = Epilogue(spec, routines),
          runs = g.runs(g.run_length())](Pointers pointers) {
    const int tasks = product_tasks(g.images * g.positions(), window, filters, 1);
    parallel(tasks, [&](int task) {
      ProductShape shape{0, window, RowMap::linear(filters), {0}, filters, 1};
      const Range images = share(g.images, task, tasks);
      epilogue.produce(
          pointers, {images.begin * pixels, images.end * pixels}, chunk, [&](Range rows, T* to) {
            std::memset(to, 0, rows.size() * g.channels * sizeof(T));
            shape.m = rows.size() / pixels * g.positions();
            const Factors<T> factors{
                static_cast<T*>(pointers[0]) + rows.begin / pixels * g.positions() * filters,
                {static_cast<T*>(pointers[1]), 1, filters},
                nullptr};
            multiply<T>(routines, shape, factors, WindowSink(routines, g, runs, to), 1);
          });
    });
  };
}

KILN_INSTANTIATE(conv)
KILN_INSTANTIATE(conv_kernel_grad)
KILN_INSTANTIATE(conv_input_grad)

}  // namespace kiln::cpu
