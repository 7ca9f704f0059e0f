#include <cstring>

#include "cpu/window_geometry.h"

namespace kiln::cpu {
namespace {

PoolRow pool_row(const WindowGeometry& g, const std::vector<Index>& offsets) {
  return {offsets.data(), g.taps(), g.origins().strides[2], g.out_width, g.channels};
}

template <class T>
Run pool_kernel(const KernelSpec& spec, const Routines<T>& routines, bool maximum) {
  const WindowGeometry g(spec.node, spec.inputs[0].layout.shape, spec.outputs[0].layout.shape);
  const int last = count(spec.inputs) + count(spec.outputs) - 1;
  const Index chunk = ceil_div(2048, g.out_width * g.channels) * g.out_width;
  return [=, &routines, epilogue = Epilogue(spec, routines),
          offsets = g.runs(g.channels)](Pointers pointers) {
    const Index positions = g.images * g.positions();
    const int tasks = tasks_for(positions * g.channels * g.taps(), element_grain);
    const PoolRow row = pool_row(g, offsets);
    parallel(tasks, [&](int task) {
      const Range part = share(positions, task, tasks, g.out_width);
      epilogue.produce(pointers, part, chunk, [&](Range some, T* to) {
        for (Index at = some.begin; at < some.end; at += g.out_width) {
          routines.pool(row, static_cast<T*>(pointers[0]) + RowCursor(g.origins(), at).next(),
                        to + (at - some.begin) * g.channels,
                        maximum ? static_cast<T*>(pointers[last]) + at * g.channels : nullptr);
        }
      });
    });
  };
}

template <class T>
Run unpool_kernel(const KernelSpec& spec, const Routines<T>& routines, bool maximum) {
  const WindowGeometry g(spec.node, spec.outputs[0].layout.shape, spec.inputs[0].layout.shape);
  const bool overlap = (g.out_height > 1 && g.window.span(0) > g.window.strides[0]) ||
                       (g.out_width > 1 && g.window.span(1) > g.window.strides[1]);
  const bool covered = !overlap && g.positions() * g.taps() * g.channels == g.image_size;
  return [=, &routines, offsets = g.runs(g.channels)](Pointers pointers) {
    const int tasks = tasks_for(g.images * g.image_size, element_grain);
    const PoolRow row = pool_row(g, offsets);
    parallel(tasks, [&](int task) {
      const Range part = share(g.images, task, tasks);
      for (Index image = part.begin; image < part.end; ++image) {
        T* const to = static_cast<T*>(pointers[maximum ? 2 : 1]) + image * g.image_size;
        if (!covered) std::memset(to, 0, g.image_size * sizeof(T));
        for (Index y = 0; y < g.out_height; ++y) {
          const Index at = (image * g.out_height + y) * g.out_width * g.channels;
          routines.unpool(row, static_cast<T*>(pointers[0]) + at,
                          maximum ? static_cast<T*>(pointers[1]) + at : nullptr,
                          to + y * g.origins().strides[1], overlap);
        }
      }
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
