// Reads and writes a tensor's elements from the host, in its own order whatever its strides.
#pragma once

#include "context/tensor.h"

namespace kiln::context {

// Both start at element number `first`. Integers must be whole and in range.
void read_elements(const Tensor& tensor, Index first, std::span<double> numbers);
void write_elements(const Tensor& tensor, Index first, std::span<const double> numbers);
std::vector<double> read_all(const Tensor& tensor);
void fill(const Tensor& tensor, double number);

// The element number of a position, which has one index from 0 for each of the first axes.
Index element_at(const Tensor& tensor, const Shape& position);

}  // namespace kiln::context
