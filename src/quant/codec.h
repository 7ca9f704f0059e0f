// Turns stored elements into numbers, and back. Counts are whole blocks.
#pragma once

#include "quant/formats.h"

namespace kiln::quant {

// On the calling thread. Blocks, f32, f16 and bf16 are decoded exactly.
void decode(const Format& format, const std::byte* from, float* to, Index elements);
// On all threads. Only i64 can be rounded.
void decode(const Format& format, const std::byte* from, double* to, Index elements);

// On the calling thread. Encoders seek the least squared error, with each element's weighted by
// `importance` if that is given. Blocks throw a value error for numbers that they can't hold.
void encode(const Format& format, const float* from, std::byte* to, Index elements,
            const float* importance = nullptr);
// On all threads. `importance` is empty, or has a weight for each place in a row, and then `from`
// must start a row. The integer types take only whole numbers in their range.
void encode(const Format& format, const double* from, std::byte* to, Index elements,
            std::span<const float> importance = {});

}  // namespace kiln::quant
