#include <cstring>

#include "cpu/window_geometry.h"

namespace kiln::cpu {

template <class T>
void Pooling<T>::forward(const T* images, Range positions, T* pooled, T* winners) const {
  for (Index at = positions.begin; at < positions.end; at += g_.out_width) {
    const Index offset = (at - positions.begin) * g_.channels;
    routines_.pool(row(), images + RowCursor(g_.origins(), at).next(), pooled + offset,
                   winners == nullptr ? nullptr : winners + offset);
  }
}

template <class T>
void Pooling<T>::backward(const T* gradient, const T* winners, Index images, T* to) const {
  const bool overlap = (g_.out_height > 1 && g_.window.span(0) > g_.window.strides[0]) ||
                       (g_.out_width > 1 && g_.window.span(1) > g_.window.strides[1]);
  const bool covered = !overlap && g_.positions() * g_.taps() * g_.channels == g_.image_size;
  for (Index image = 0; image < images; ++image, to += g_.image_size) {
    if (!covered) std::memset(to, 0, g_.image_size * sizeof(T));
    for (Index y = 0; y < g_.out_height; ++y) {
      const Index at = (image * g_.out_height + y) * g_.out_width * g_.channels;
      routines_.unpool(row(), gradient + at, winners == nullptr ? nullptr : winners + at,
                       to + y * g_.origins().strides[1], overlap);
    }
  }
}

template class Pooling<float>;
template class Pooling<double>;

namespace {

template <class T>
Run pool_kernel(const KernelSpec& spec, const Routines<T>& routines, bool maximum) {
  const WindowGeometry g(Window::unpack(spec.node.ints), spec.inputs[0].layout.shape);
  const int last = count(spec.inputs) + count(spec.outputs) - 1;
  const Index chunk = ceil_div(2048, g.out_width * g.channels) * g.out_width;
  return
      [=, pooling = Pooling(routines, g), epilogue = Epilogue(spec, routines)](Pointers pointers) {
        const Index positions = g.images * g.positions();
        const int tasks = tasks_for(positions * g.channels * g.taps(), element_grain);
        parallel(tasks, [&](int task) {
          epilogue.produce(
              pointers, share(positions, task, tasks, g.out_width), chunk, [&](Range some, T* to) {
                pooling.forward(
                    static_cast<T*>(pointers[0]), some, to,
                    maximum ? static_cast<T*>(pointers[last]) + some.begin * g.channels : nullptr);
              });
        });
      };
}

template <class T>
Run unpool_kernel(const KernelSpec& spec, const Routines<T>& routines, bool maximum) {
  const WindowGeometry g(Window::unpack(spec.node.ints), spec.outputs[0].layout.shape);
  return [=, pooling = Pooling(routines, g)](Pointers pointers) {
    const int tasks = tasks_for(g.images * g.image_size, element_grain);
    parallel(tasks, [&](int task) {
      const Range part = share(g.images, task, tasks);
      const Index first = part.begin * g.positions() * g.channels;
      pooling.backward(static_cast<T*>(pointers[0]) + first,
                       maximum ? static_cast<T*>(pointers[1]) + first : nullptr, part.size(),
                       static_cast<T*>(pointers[maximum ? 2 : 1]) + part.begin * g.image_size);
    });
  };
}

}  // namespace

template <class T>
Run prepare_max_pool(const KernelSpec& spec, const Routines<T>& routines) {
  return pool_kernel(spec, routines, true);
}

template <class T>
Run prepare_average_pool(const KernelSpec& spec, const Routines<T>& routines) {
  return pool_kernel(spec, routines, false);
}

template <class T>
Run prepare_max_pool_grad(const KernelSpec& spec, const Routines<T>& routines) {
  return unpool_kernel(spec, routines, true);
}

template <class T>
Run prepare_average_pool_grad(const KernelSpec& spec, const Routines<T>& routines) {
  return unpool_kernel(spec, routines, false);
}

KILN_INSTANTIATE(max_pool)
KILN_INSTANTIATE(average_pool)
KILN_INSTANTIATE(max_pool_grad)
KILN_INSTANTIATE(average_pool_grad)

}  // namespace kiln::cpu
