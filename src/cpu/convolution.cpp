// Convolution and its two gradients, as products that need no unfolded copy of the images. Padding
// and pooling happen a few images at a time, in memory that stays in cache.
#include <cstring>

#include "cpu/window_geometry.h"

namespace kiln::cpu {
namespace {

// Enough windows at a time to repay packing the kernel.
Index images_at_a_time(const WindowGeometry& g) {
  return std::clamp<Index>(ceil_div(512, g.positions()), 1, std::max<Index>(1, g.images));
}

// The chunk of images after `some`, in a batch of `size` elements an image.
template <class T>
std::span<const T> following(const void* batch, Range some, Index images, Index size) {
  const Index more = std::min(some.size(), images - some.end);
  return {static_cast<const T*>(batch) + some.end * size, static_cast<std::size_t>(more * size)};
}

// One thread's view of images with their padding, up to `most` at a time.
template <class T>
class PaddedImages {
 public:
  PaddedImages(const Routines<T>& routines, const WindowGeometry& g, void* images, Index most)
      : routines_(routines), g_(g), images_(static_cast<T*>(images)) {
    if (!g.is_padded()) return;
    padded_ = scratch<T>(Scratch::padded, most * g.image_size);
    std::memset(padded_, 0, most * g.image_size * sizeof(T));
  }

  const T* at(Range some) const {
    const T* const first = images_ + some.begin * g_.unpadded_size();
    if (padded_ == nullptr) return first;
    const Index row = g_.width * g_.channels;
    for (Index i = 0; i < some.size(); ++i) {
      routines_.copy(first + i * g_.unpadded_size(), row, padded_ + i * g_.image_size + g_.corner(),
                     g_.line, g_.height, row);
    }
    return padded_;
  }

 private:
  const Routines<T>& routines_;
  const WindowGeometry& g_;
  T* images_;
  T* padded_ = nullptr;
};

// Calls visit(images, padded copy, tasks to use) for chunks that cover a batch. Threads take
// different images if there are enough; otherwise they share each product.
template <class T, class Visit>
void each_chunk(const Routines<T>& routines, const WindowGeometry& g, void* images, Index chunk,
                int tasks, const Visit& visit) {
  const int outer = g.images >= Index{4} * tasks || g.images % tasks == 0 ? tasks : 1;
  if (outer < tasks) chunk = g.images;
  parallel(outer, [&](int task) {
    const Range part = share(g.images, task, outer);
    const PaddedImages<T> padded(routines, g, images, std::min(chunk, part.size()));
    for (Index first = part.begin; first < part.end; first += chunk) {
      const Range some{first, std::min(part.end, first + chunk)};
      visit(some, padded.at(some), tasks / outer);
    }
  });
}

// The product of windows and a kernel.
template <class T>
class Convolver {
 public:
  Convolver(const Routines<T>& routines, const WindowGeometry& g, Index filters)
      : routines_(routines), g_(g), shape_{g.images * g.positions(), filters,        g.origins(),
                                           g.runs(g.run_length()),   g.run_length(), 1} {}

  int tasks(Index epilogue_cost) const {
    return product_tasks(shape_.m, shape_.n, shape_.k(), epilogue_cost);
  }

  void multiply_images(const T* images, Index image_count, T* kernel, T* bias, const Sink<T>& sink,
                       int tasks, const std::array<std::span<const T>, 2>& ahead) const {
    ProductShape shape = shape_;
    shape.m = image_count * g_.positions();
    multiply<T>(routines_, shape, {images, {kernel, shape.n, 1}, {bias, 0, 1}, false, ahead}, sink,
                tasks);
  }

  void run(void* images, T* kernel, T* bias, const Epilogue<T>& epilogue, Pointers pointers) const {
    const auto visit = [&](Range some, const T* padded, int inner) {
      std::array ahead{following<T>(images, some, g_.images, g_.unpadded_size()),
                       std::span<const T>{}};
      if (const T* output = epilogue.direct(pointers))
        ahead[1] = following<T>(output, some, g_.images, g_.positions() * shape_.n);
      multiply_images(padded, some.size(), kernel, bias,
                      EpilogueSink(epilogue, pointers, some.begin * g_.positions(), shape_.n),
                      inner, ahead);
    };
    if (!g_.is_padded())
      return visit({0, g_.images}, static_cast<T*>(images), tasks(epilogue.cost()));
    each_chunk(routines_, g_, images, images_at_a_time(g_), tasks(epilogue.cost()), visit);
  }

 private:
  const Routines<T>& routines_;
  WindowGeometry g_;
  ProductShape shape_;
};

template <class T>
T* bias_of(const int own_inputs, Pointers pointers) {
  return own_inputs == 3 ? static_cast<T*>(pointers[2]) : nullptr;
}

// Adds each row of a product, which is one window's gradient, to where that window lies.
template <class T>
class WindowSink : public Sink<T> {
 public:
  WindowSink(const Routines<T>& routines, const WindowGeometry& geometry,
             const std::vector<Index>& runs, T* images)
      : Sink<T>(nullptr, 0),
        routines_(routines),
        geometry_(geometry),
        runs_(runs),
        images_(images) {}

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
                           images_ + runs_[run] + (begin - run * length), origins, some,
                           end - begin);
      }
    }
  }

 private:
  const Routines<T>& routines_;
  const WindowGeometry& geometry_;
  const std::vector<Index>& runs_;
  T* images_;
};

// Works for any window, and multiplies nothing by zero.
template <class T>
Run scattered_input_grad(const KernelSpec& spec, const Routines<T>& routines,
                         const WindowGeometry& g) {
  const Index filters = spec.inputs[0].layout.shape[3];
  const Index window = g.taps() * g.channels;
  const Index pixels = g.height * g.width;
  const Index chunk = images_at_a_time(g);
  return [=, &routines, epilogue = Epilogue(spec, routines),
          runs = g.runs(g.run_length())](Pointers pointers) {
    const auto fill = [&](Range rows, T* to) {
      const Index images = rows.size() / pixels;
      T* const padded = g.is_padded() ? scratch<T>(Scratch::padded, chunk * g.image_size) : to;
      std::memset(padded, 0, images * g.image_size * sizeof(T));
      const T* const gradient =
          static_cast<T*>(pointers[0]) + rows.begin / pixels * g.positions() * filters;
      multiply<T>(routines,
                  {images * g.positions(), window, RowMap::linear(filters), {0}, filters, 1},
                  {gradient,
                   {static_cast<T*>(pointers[1]), 1, filters},
                   {},
                   false,
                   {following<T>(pointers[0], {rows.begin / pixels, rows.end / pixels}, g.images,
                                 g.positions() * filters)}},
                  WindowSink(routines, g, runs, padded), 1);
      const Index row = g.width * g.channels;
      for (Index i = 0; padded != to && i < images; ++i) {
        routines.copy(padded + i * g.image_size + g.corner(), g.line, to + i * g.unpadded_size(),
                      row, g.height, row);
      }
    };
    const int tasks = product_tasks(g.images * g.positions(), window, filters, 1);
    parallel(tasks, [&](int task) {
      epilogue.produce(pointers, share(g.images * pixels, task, tasks, pixels), chunk * pixels,
                       fill);
    });
  };
}

// With no strides, the gradient is itself a convolution, by the kernel turned about.
template <class T>
Run convolved_input_grad(const KernelSpec& spec, const Routines<T>& routines,
                         const WindowGeometry& g) {
  Window window = g.window;
  for (int axis = 0; axis < 2; ++axis) {
    window.before[axis] = window.span(axis) - 1 - window.before[axis];
    window.after[axis] = window.span(axis) - 1 - window.after[axis];
  }
  const Shape& gradient = spec.inputs[0].layout.shape;
  const Index filters = gradient[3];
  return [=, &routines, convolver = Convolver(routines, {window, gradient}, g.channels),
          epilogue = Epilogue(spec, routines)](Pointers pointers) {
    const Index tap_size = filters * g.channels;
    T* const turned = scratch<T>(Scratch::weights, g.taps() * tap_size);
    for (Index tap = 0; tap < g.taps(); ++tap) {
      routines.transpose(static_cast<T*>(pointers[1]) + tap * tap_size, filters,
                         turned + (g.taps() - 1 - tap) * tap_size, g.channels, filters, g.channels);
    }
    convolver.run(pointers[0], turned, nullptr, epilogue, pointers);
  };
}

// `gradient_of(pointers, images)` gives the gradient of the convolution's output for some images.
template <class T, class GradientOf>
Run kernel_grad(const KernelSpec& spec, const Routines<T>& routines, const WindowGeometry& g,
                bool staged, GradientOf gradient_of) {
  const Index filters = spec.inputs[1].layout.shape[3];
  ProductShape whole{g.taps() * g.channels, filters, g.elements(), {}, g.out_width,
                     g.origins().strides[2]};
  for (Index line = 0; line < g.images * g.out_height; ++line) {
    whole.segments.push_back(RowCursor(g.origins(), line * g.out_width).next());
  }
  const Index size = whole.m * whole.n;
  const Index gradient_size =
      element_count(spec.inputs[1].layout.shape) / std::max<Index>(1, g.images);
  // Each task's own sums are worth their memory only while they are smaller than the images.
  const bool chunked =
      (staged || g.is_padded()) && size < g.images * g.positions() * (g.channels + filters) / 4;
  const Index chunk = images_at_a_time(g);
  return [=, &routines, epilogue = Epilogue(spec, routines)](Pointers pointers) {
    const EpilogueSink sink(epilogue, pointers, 0, filters);
    const int tasks = product_tasks(whole.m, whole.n, whole.k(), epilogue.cost());
    if (!chunked || g.images < tasks) {
      const Range all{0, g.images};
      const T* const images = PaddedImages<T>(routines, g, pointers[0], g.images).at(all);
      return multiply<T>(routines, whole, {images, {gradient_of(pointers, all), filters, 1}, {}},
                         sink, tasks);
    }
    T* const partials = scratch<T>(Scratch::partials, tasks * size);
    parallel(tasks, [&](int task) {
      const Range part = share(g.images, task, tasks);
      const PaddedImages<T> padded(routines, g, pointers[0], chunk);
      const Matrix<T> sums{partials + task * size, filters, 1};
      ProductShape shape{whole.m, whole.n, whole.rows, {}, whole.depth, whole.step};
      for (Index first = part.begin; first < part.end; first += chunk) {
        const Range some{first, std::min(part.end, first + chunk)};
        shape.segments.assign(whole.segments.begin(),
                              whole.segments.begin() + some.size() * g.out_height);
        const Factors<T> factors{padded.at(some),
                                 {gradient_of(pointers, some), filters, 1},
                                 first == part.begin ? Matrix<T>{} : sums,
                                 false,
                                 {following<T>(pointers[0], some, g.images, g.unpadded_size()),
                                  following<T>(pointers[1], some, g.images, gradient_size)}};
        multiply<T>(routines, shape, factors, {sums.data, filters}, 1);
      }
    });
    merge<T>(routines, whole, partials, tasks, sink, tasks);
  };
}

WindowGeometry geometry_of(const KernelSpec& spec) {
  return {Window::unpack(spec.node.ints), spec.inputs[0].layout.shape};
}

template <class T>
Pooling<T> pooling_after(const KernelSpec& spec, const Routines<T>& routines) {
  return {routines,
          {Window::unpack(spec.node.ints, 1),
           geometry_of(spec).output(spec.inputs[1].layout.shape[3])}};
}

}  // namespace

template <class T>
Run prepare_conv(const KernelSpec& spec, const Routines<T>& routines) {
  return [convolver = Convolver(routines, geometry_of(spec), spec.inputs[1].layout.shape[3]),
          epilogue = Epilogue(spec, routines), inputs = spec.node.own_inputs](Pointers pointers) {
    convolver.run(pointers[0], static_cast<T*>(pointers[1]), bias_of<T>(inputs, pointers), epilogue,
                  pointers);
  };
}

template <class T>
Run prepare_pooled_conv(const KernelSpec& spec, const Routines<T>& routines) {
  const WindowGeometry g = geometry_of(spec);
  const Index filters = spec.inputs[1].layout.shape[3];
  const int last = count(spec.inputs) + count(spec.outputs) - 1;
  return [=, &routines, convolver = Convolver(routines, g, filters),
          pooling = pooling_after(spec, routines), epilogue = Epilogue(spec, routines),
          inputs = spec.node.own_inputs](Pointers pointers) {
    const WindowGeometry& pool = pooling.geometry();
    const Index rows = ceil_div(2048, pool.out_width * filters) * pool.out_width;
    const auto visit = [&](Range some, const T* padded, int tasks) {
      T* const full = scratch<T>(Scratch::staged, some.size() * pool.image_size);
      convolver.multiply_images(padded, some.size(), static_cast<T*>(pointers[1]),
                                bias_of<T>(inputs, pointers), {full, filters}, tasks,
                                {following<T>(pointers[0], some, g.images, g.unpadded_size())});
      const Index first = some.begin * pool.positions();
      epilogue.produce(pointers, {first, some.end * pool.positions()}, rows, [&](Range at, T* to) {
        pooling.forward(full, {at.begin - first, at.end - first}, to,
                        static_cast<T*>(pointers[last]) + at.begin * filters);
      });
    };
    each_chunk(routines, g, pointers[0], images_at_a_time(g), convolver.tasks(4), visit);
  };
}

template <class T>
Run prepare_conv_input_grad(const KernelSpec& spec, const Routines<T>& routines) {
  const WindowGeometry g(Window::unpack(spec.node.ints), spec.outputs[0].layout.shape);
  const Index filters = spec.inputs[0].layout.shape[3];
  bool convolves = true;
  for (int axis = 0; axis < 2; ++axis) {
    convolves = convolves && g.window.strides[axis] == 1 &&
                std::max(g.window.before[axis], g.window.after[axis]) < g.window.span(axis);
  }
  // Convolving wastes work on borders and idle lanes; scattering costs about 20 filters' worth.
  convolves = convolves && g.height * g.width * round_up(g.channels, routines.lanes) * filters <
                               g.positions() * g.channels * (filters + 20);
  return (convolves ? convolved_input_grad<T> : scattered_input_grad<T>)(spec, routines, g);
}

template <class T>
Run prepare_conv_kernel_grad(const KernelSpec& spec, const Routines<T>& routines) {
  const WindowGeometry g = geometry_of(spec);
  const Index image_size = g.positions() * spec.inputs[1].layout.shape[3];
  return kernel_grad(spec, routines, g, false, [=](Pointers pointers, Range images) {
    return static_cast<T*>(pointers[1]) + images.begin * image_size;
  });
}

template <class T>
Run prepare_pooled_kernel_grad(const KernelSpec& spec, const Routines<T>& routines) {
  const auto unpool = [pooling = pooling_after(spec, routines)](Pointers pointers, Range images) {
    const WindowGeometry& pool = pooling.geometry();
    T* const full = scratch<T>(Scratch::staged, images.size() * pool.image_size);
    const Index first = images.begin * pool.positions() * pool.channels;
    pooling.backward(static_cast<T*>(pointers[1]) + first, static_cast<T*>(pointers[2]) + first,
                     images.size(), full);
    return full;
  };
  return kernel_grad(spec, routines, geometry_of(spec), true, unpool);
}

KILN_INSTANTIATE(conv)
KILN_INSTANTIATE(conv_kernel_grad)
KILN_INSTANTIATE(conv_input_grad)
KILN_INSTANTIATE(pooled_conv)
KILN_INSTANTIATE(pooled_kernel_grad)

}  // namespace kiln::cpu
