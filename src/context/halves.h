// The 16-bit floats, which are only stored. The host converts them, since no device does.
#pragma once

#include "graph/ops.h"

namespace kiln::context {

double decode_half(std::uint16_t bits, DType dtype);
std::uint16_t encode_half(double number, DType dtype);

// Like cast(), with either type of 16 bits.
Value converted(Value x, DType dtype);
// What storing x as `dtype` and loading it again gives. Gradients pass through.
Value as_stored(Value x, DType dtype);

}  // namespace kiln::context
