// What the CPU's kernels share, and one function for each that prepares it from its shapes.
#pragma once

#include <functional>

#include "compile/device.h"
#include "core/error.h"
#include "core/thread_pool.h"
#include "cpu/routines.h"

namespace kiln::cpu {

// The first element of each input, then of each output.
using Pointers = void* const*;
using Run = std::function<void(Pointers)>;

// Simple operations on this many elements repay handing them to another thread.
inline constexpr Index element_grain = Index{1} << 15;

// Memory that belongs to the calling thread, and keeps its contents until it is asked for again.
enum class Scratch {
  registers,
  panels,
  strip,
  stripe,
  chunk,
  partials,
  states,
  weights,
  staged,
  padded,
  paired,
  count
};
void* scratch_bytes(Scratch use, Index bytes);
template <class T>
T* scratch(Scratch use, Index elements) {
  return static_cast<T*>(scratch_bytes(use, elements * static_cast<Index>(sizeof(T))));
}

template <class T>
struct Matrix {
  T* data;
  Index row_stride;
  Index column_stride;

  T* at(Index row, Index column) const { return data + row * row_stride + column * column_stride; }
  Matrix from(Index row, Index column) const {
    return {at(row, column), row_stride, column_stride};
  }
};

template <class T>
void copy_matrix(const Routines<T>& routines, const Matrix<T>& from, T* to, Index to_stride,
                 Index rows, Index columns) {
  if (from.column_stride == 1) {
    routines.copy(from.data, from.row_stride, to, to_stride, rows, columns);
  } else if (from.row_stride == 1) {
    routines.transpose(from.data, from.column_stride, to, to_stride, rows, columns);
  } else {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        to[row * to_stride + column] = *from.at(row, column);
      }
    }
  }
}

// clang-format off
#define KILN_CPU_KERNELS(X)                                                                       \
  X(map) X(reduce) X(pad) X(concat) X(iota) X(literal) X(uniform) X(cast) X(gather)               \
  X(scatter_add) X(argmax) X(matmul) X(conv) X(conv_input_grad) X(conv_kernel_grad)               \
  X(pooled_conv) X(pooled_kernel_grad) X(max_pool) X(max_pool_grad) X(average_pool)               \
  X(average_pool_grad) X(recurrence) X(recurrence_grad)
// clang-format on

// T is the float type as wide as the first output's elements.
#define KILN_ROW(name) \
  template <class T>   \
  Run prepare_##name(const KernelSpec& spec, const Routines<T>& routines);
KILN_CPU_KERNELS(KILN_ROW)
#undef KILN_ROW

// Any of those.
template <class T>
Run prepare_run(const KernelSpec& spec, const Routines<T>& routines) {
#define KILN_ROW(name) \
  if (spec.node.op == Op::name) return prepare_##name(spec, routines);
  KILN_CPU_KERNELS(KILN_ROW)
#undef KILN_ROW
  fail(ErrorKind::internal, "The CPU has no kernel for ", name_of(spec.node.op), ".");
}

// A product or convolution in bf16. Null for other ops, and where it would gain nothing.
Run prepare_paired(const KernelSpec& spec, const Routines<float>& paired);

#define KILN_INSTANTIATE(name)                                            \
  template Run prepare_##name(const KernelSpec&, const Routines<float>&); \
  template Run prepare_##name(const KernelSpec&, const Routines<double>&);

}  // namespace kiln::cpu
