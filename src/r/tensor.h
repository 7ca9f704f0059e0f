// Tensors as R objects: a classed list around an environment, whose `value` is an R array. Doubles
// are f64, and an integer array holds the bits of f32. So R counts, copies and saves their memory.
// On a GPU the array is one of device_array.h's.
// While a function is traced, `value` may be a placeholder: a list with `dim` and `dtype`, and
// with `plain` or `vector` if it stands for plain numbers, or for those without a `dim`.
#pragma once

#include "r/bridge.h"
#include "tensor/plan.h"

namespace kiln::r {

// Null unless `x` is a tensor.
SEXP tensor_environment(SEXP x);
// NULL if the environment has no such variable.
SEXP variable(SEXP environment, SEXP symbol);
SEXP new_tensor(SEXP value);

TensorType type_of_value(SEXP value);
tensor::Storage storage_of_value(SEXP value);
Device& device_of_value(SEXP value);
SEXP allocate_value(const TensorType& type, Device& device);
// A value on `device` with these elements, which it shares if they are on that GPU already.
SEXP value_from(const tensor::Storage& storage, const TensorType& type, Device& device);
// The value in a tensor's variable, which becomes a copy if anything else could see it change.
SEXP own_value(SEXP environment, SEXP symbol);
SEXP dim_of(const Shape& shape);

// For operations that are not plans, in entry_tensors.cpp. The tape keeps none of their values.
bool is_tracked(SEXP tape, SEXP tensor);
void record_on(SEXP tape, std::shared_ptr<tensor::Differentiable> operation,
               std::span<const SEXP> operands, SEXP result);

// A call of an operation on R objects: tensors, and plain numbers and arrays.
class Call {
 public:
  // It runs on the first GPU that holds an operand. `usual` is the type to compute in, and
  // `usual_device` the name of the device or NULL for the CPU, when no operand is a tensor.
  // Converted operands are protected until the call is destroyed.
  Call(SEXP name, SEXP operands, SEXP parameters, DType usual, SEXP usual_device = R_NilValue);
  ~Call() { UNPROTECT(protected_); }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  std::shared_ptr<tensor::Plan> plan;
  // For each operand, its array or placeholder.
  std::vector<SEXP> values;

  SEXP protect(SEXP x) {
    ++protected_;
    return PROTECT(x);
  }

 private:
  SEXP plain_value(SEXP x);
  int protected_ = 0;
};

}  // namespace kiln::r
