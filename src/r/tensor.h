// Tensors as R objects: a classed list around an environment, whose `value` is an R array. Doubles
// are f64, and an integer array holds the bits of f32. So R counts, copies and saves their memory.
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
void* data_of_value(SEXP value);
SEXP allocate_value(const TensorType& type);
// The value in a tensor's variable, which becomes a copy if anything else could see it change.
SEXP own_value(SEXP environment, SEXP symbol);
SEXP dim_of(const Shape& shape);

// A call of an operation on R objects: tensors, and plain numbers and arrays.
class Call {
 public:
  // `usual` is the type to compute in when no operand is a tensor. Converted operands are protected
  // until the call is destroyed.
  Call(SEXP name, SEXP operands, SEXP parameters, DType usual);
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
