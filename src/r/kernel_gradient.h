// A user's kernel as an operation on the tape. Its gradient kernel's parameters are matched by
// name: one of the kernel's own gets the same value, and `grad_x` is the gradient of `x`.
#pragma once

#include "r/kernel_arguments.h"

namespace kiln::r {

// Throws unless the two fit each other.
void check_gradient(const kernels::Function& function, const kernels::Function& gradient);

struct KernelRun {
  const kernels::Function& function;
  const KernelArguments& arguments;
  // As the caller gave it.
  kernels::WorkSize size;
  SEXP given;
  // For each parameter, the tensor that was returned or null.
  std::span<const SEXP> results;
};
// `gradient` is asked for only if an argument is on the tape, and may give null.
void record_kernel(SEXP tape, const KernelRun& run,
                   const std::function<std::shared_ptr<kernels::Function>()>& gradient);

}  // namespace kiln::r
