// Weights are kept as the engine reads them, row-major f32, and show in R as ordinary arrays.
#pragma once

#include "r/bridge.h"

namespace kiln::r {

void register_float_arrays(DllInfo* dll);

struct FloatArray {
  cpp11::sexp array;
  // Only a new array's may be written.
  float* data;
  Shape shape;
};

bool is_float_array(SEXP x);
// Memory for an array that is made later, mapped now.
class Floats;
std::shared_ptr<Floats> reserve_floats(const Shape& shape);
FloatArray new_float_array(const Shape& shape, std::shared_ptr<Floats> reserved = nullptr);
// Any numeric array; one that is already a float array is not copied.
FloatArray as_float_array(SEXP x);

}  // namespace kiln::r
