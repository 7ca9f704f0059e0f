#include "context/halves.h"

#include "core/error.h"
#include "core/thread_pool.h"
#include "quant/codec.h"
#include "quant/half.h"

namespace kiln::context {
namespace {

// Takes x through the 16-bit type `half`. Either end may be f32 or that type.
Value through(DType half, Value x, DType dtype) {
  const auto run = [format = half == DType::f16 ? &quant::types::f16 : &quant::types::bf16,
                    narrows = x.dtype() != half, widens = dtype != half,
                    size = element_count(x.shape())](void* const* data, Solver*) {
    const int tasks = tasks_for(size, 1 << 14);
    parallel(tasks, [&](int task) {
      std::array<std::uint16_t, 1024> passing;
      const Range part = share(size, task, tasks, 32);
      for (Index at = part.begin; at < part.end; at += count(passing)) {
        const Index length = std::min<Index>(count(passing), part.end - at);
        auto* const bits = reinterpret_cast<std::byte*>(
            narrows && widens ? passing.data()
                              : static_cast<std::uint16_t*>(data[narrows ? 1 : 0]) + at);
        if (narrows)
          quant::encode(*format, static_cast<const float*>(data[0]) + at, bits, length, nullptr);
        if (widens) quant::decode(*format, bits, static_cast<float*>(data[1]) + at, length);
      }
    });
  };
  const auto gradient = [](const Values& inputs, Value, Value g) {
    if (g.dtype() != inputs[0].dtype())
      fail(ErrorKind::type, "A custom op on 16-bit floats has no gradient.");
    return Values{g};
  };
  return foreign({run, gradient}, {x}, {dtype, x.shape()});
}

}  // namespace

double decode_half(std::uint16_t bits, DType dtype) {
  return dtype == DType::f16 ? quant::from_f16(bits) : quant::from_bf16(bits);
}

std::uint16_t encode_half(double number, DType dtype) {
  const auto single = static_cast<float>(number);
  return dtype == DType::f16 ? quant::to_f16(single) : quant::to_bf16(single);
}

Value converted(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (size_of(x.dtype()) == 2) x = through(x.dtype(), x, DType::f32);
  return size_of(dtype) == 2 ? through(dtype, cast(x, DType::f32), dtype) : cast(x, dtype);
}

Value as_stored(Value x, DType dtype) {
  if (size_of(dtype) != 2) return converted(x, dtype);
  return through(dtype, converted(x, DType::f32), DType::f32);
}

}  // namespace kiln::context
