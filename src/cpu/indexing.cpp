// Kernels that make or follow indices, and conversions.
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/random.h"
#include "cpu/evaluator.h"

namespace kiln::cpu {
namespace {

// Rows to make at a time so that an epilogue finds them in the first cache.
Index chunk_rows(Index columns) { return std::max<Index>(1, 2048 / std::max<Index>(columns, 1)); }

struct Indices {
  const void* data;
  bool wide;
  Index operator[](Index i) const {
    return wide ? static_cast<const std::int64_t*>(data)[i]
                : static_cast<const std::int32_t*>(data)[i];
  }
};

template <class Visit>
Run for_dtype(DType dtype, const Visit& visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f64) return visit(double{});
  return dtype == DType::i32 ? visit(std::int32_t{}) : visit(std::int64_t{});
}

// A float that no integer can hold becomes the least integer, which is no valid index.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    constexpr To least = std::numeric_limits<To>::min();
    if (!(std::fabs(x) < -static_cast<From>(least))) return least;
  }
  return static_cast<To>(x);
}

template <class To, class From>
void convert_all(const From* __restrict from, To* __restrict to, Index size) {
  // At -O2, compilers vectorise only loops of a known length.
  for (; size >= 16; size -= 16, from += 16, to += 16) {
    for (int i = 0; i < 16; ++i) to[i] = convert<To>(from[i]);
  }
  std::transform(from, from + size, to, convert<To, From>);
}

}  // namespace

template <class T>
Run prepare_iota(const KernelSpec& spec, const Routines<T>& /*routines*/) {
  const Index length = spec.outputs[0].layout.shape[0];
  return for_dtype(spec.outputs[0].dtype, [=]<class To>(To) -> Run {
    return [=](Pointers pointers) {
      for (Index i = 0; i < length; ++i) static_cast<To*>(pointers[0])[i] = static_cast<To>(i);
    };
  });
}

template <class T>
Run prepare_literal(const KernelSpec& spec, const Routines<T>& /*routines*/) {
  std::vector<T> numbers;
  numbers.reserve(spec.node.ints.size());
  for (const Index bits : spec.node.ints)
    numbers.push_back(static_cast<T>(std::bit_cast<double>(bits)));
  return [numbers](Pointers pointers) { std::ranges::copy(numbers, static_cast<T*>(pointers[0])); };
}

template <class T>
Run prepare_cast(const KernelSpec& spec, const Routines<T>& /*routines*/) {
  const Index size = element_count(spec.outputs[0].layout.shape);
  return for_dtype(spec.inputs[0].dtype, [&]<class From>(From) {
    return for_dtype(spec.outputs[0].dtype, [=]<class To>(To) -> Run {
      return [=](Pointers pointers) {
        const auto* from = static_cast<const From*>(pointers[0]);
        const int tasks = tasks_for(size, element_grain);
        parallel(tasks, [&](int task) {
          const Range part = share(size, task, tasks, 16);
          convert_all(from + part.begin, static_cast<To*>(pointers[1]) + part.begin, part.size());
        });
      };
    });
  });
}

template <class T>
Run prepare_uniform(const KernelSpec& spec, const Routines<T>& routines) {
  const Shape& shape = spec.outputs[0].layout.shape;
  const Index size = element_count(shape);
  const Index columns = shape.empty() ? 1 : shape.back();
  const Index stream = spec.node.ints[0];
  return [=, &routines, epilogue = Epilogue(spec, routines)](Pointers pointers) {
    const std::uint64_t key = derive_key(*static_cast<const std::uint64_t*>(pointers[0]), stream);
    const int tasks = tasks_for(size * (4 + epilogue.cost()), 2 * element_grain);
    parallel(tasks, [&](int task) {
      epilogue.produce(pointers, share(size / columns, task, tasks), chunk_rows(columns),
                       [&](Range rows, T* to) {
                         routines.uniform(key, rows.begin * columns, to, rows.size() * columns);
                       });
    });
  };
}

template <class T>
Run prepare_gather(const KernelSpec& spec, const Routines<T>& /*routines*/) {
  const Index rows = spec.inputs[0].layout.shape[0];
  const Index width = spec.inputs[0].layout.shape[1];
  const Index length = spec.inputs[1].layout.shape[0];
  const bool wide = spec.inputs[1].dtype == DType::i64;
  return [=](Pointers pointers) {
    const auto* table = static_cast<const T*>(pointers[0]);
    const Indices indices{pointers[1], wide};
    const int tasks = tasks_for(length * (width + 16), element_grain);
    parallel(tasks, [&](int task) {
      const Range part = share(length, task, tasks);
      for (Index i = part.begin; i < part.end; ++i) {
        T* const to = static_cast<T*>(pointers[2]) + i * width;
        if (indices[i] >= 0 && indices[i] < rows) {
          std::memcpy(to, table + indices[i] * width, width * sizeof(T));
        } else {
          std::fill_n(to, width, 0);
        }
      }
    });
  };
}

// Makes the table from top to bottom, so that an optimiser can follow as its epilogue.
template <class T>
Run prepare_scatter_add(const KernelSpec& spec, const Routines<T>& routines) {
  const Index rows = spec.outputs[0].layout.shape[0];
  const Index width = spec.outputs[0].layout.shape[1];
  const Index length = spec.inputs[1].layout.shape[0];
  const bool wide = spec.inputs[1].dtype == DType::i64;
  return [=, &routines, epilogue = Epilogue(spec, routines)](Pointers pointers) {
    const auto* updates = static_cast<const T*>(pointers[0]);
    const Indices indices{pointers[1], wide};
    const int tasks = tasks_for((length + rows * (1 + epilogue.cost())) * width, element_grain);
    const Index chunk = chunk_rows(width);
    parallel(tasks, [&](int task) {
      const Range part = share(rows, task, tasks);
      // A list of the updates for each chunk of rows, in order.
      const Index chunks = ceil_div(part.size(), chunk);
      auto* const first = scratch<Index>(Scratch::strip, chunks + length);
      Index* const next = first + chunks;
      std::fill_n(first, chunks, -1);
      for (Index i = length - 1; i >= 0; --i) {
        if (indices[i] < part.begin || indices[i] >= part.end) continue;
        next[i] = std::exchange(first[(indices[i] - part.begin) / chunk], i);
      }
      epilogue.produce(pointers, part, chunk, [&](Range some, T* to) {
        std::memset(to, 0, some.size() * width * sizeof(T));
        for (Index i = first[(some.begin - part.begin) / chunk]; i >= 0; i = next[i]) {
          const Index offset = (indices[i] - some.begin) * width;
          routines.add_rows(updates + i * width, 0, to, &offset, 1, width);
        }
      });
    });
  };
}

template <class T>
Run prepare_argmax(const KernelSpec& spec, const Routines<T>& /*routines*/) {
  const Index rows = element_count(spec.outputs[0].layout.shape);
  const Index columns = spec.inputs[0].layout.shape.back();
  return [=](Pointers pointers) {
    const int tasks = tasks_for(rows * columns, element_grain / 4);
    parallel(tasks, [&](int task) {
      const Range part = share(rows, task, tasks);
      for (Index row = part.begin; row < part.end; ++row) {
        const T* x = static_cast<const T*>(pointers[0]) + row * columns;
        T best = x[0];
        Index winner = 0;
        for (Index i = 1; i < columns; ++i) {
          // Written as arithmetic, because a branch here is unpredictable.
          winner += (i - winner) * (x[i] > best);
          best = std::max(best, x[i]);
        }
        static_cast<T*>(pointers[1])[row] = static_cast<T>(winner);
      }
    });
  };
}

KILN_INSTANTIATE(iota)
KILN_INSTANTIATE(literal)
KILN_INSTANTIATE(cast)
KILN_INSTANTIATE(uniform)
KILN_INSTANTIATE(gather)
KILN_INSTANTIATE(scatter_add)
KILN_INSTANTIATE(argmax)

}  // namespace kiln::cpu
