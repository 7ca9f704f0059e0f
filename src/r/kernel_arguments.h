// The arguments of one launch of a user's kernel, from R objects to the device and back.
#pragma once

#include "kernels/program.h"
#include "r/tensor.h"

namespace kiln::r {

// A work size from R's numbers. `local` may be NULL.
kernels::WorkSize work_size_from(SEXP global, SEXP local, kernels::SizeNames names);

// A copy in another floating type, or the same storage.
tensor::Storage in_type(const tensor::Storage& storage, const TensorType& type, DType dtype,
                        Device& device);

class KernelArguments {
 public:
  // Written arrays are copies, so that no R object changes.
  KernelArguments(const kernels::Function& function, std::span<const kernels::Parameter> parameters,
                  SEXP given);

  const std::vector<kernels::Argument>& arguments() const { return arguments_; }
  const tensor::Storage& storage(int i) const { return arrays_[i].storage; }
  Index length(int i) const { return arrays_[i].length; }

  // Each gives an array as it is after the launch. The first waits for that.
  SEXP as_vector(int i, bool with_dim) const;
  SEXP as_tensor(int i) const;

 private:
  struct Array {
    tensor::Storage storage;
    Index length = 0;
    // R's `dim`, reversed; empty for a vector.
    Shape shape;
    // What it came as.
    kernels::Element element = kernels::Element::f64;
  };
  void pass_array(int i, SEXP x);
  void pass_resident(int i, SEXP value);
  void allocate(int i);

  const kernels::Function& function_;
  std::span<const kernels::Parameter> parameters_;
  gpu::GpuDevice& device_;
  std::vector<kernels::Argument> arguments_;
  std::vector<Array> arrays_;
};

// The value of a tensor, or null for anything else.
SEXP tensor_value(SEXP x);
Index length_of_argument(SEXP x);

}  // namespace kiln::r
