#include "context/halves.h"

#include "core/error.h"
#include "onnx/element.h"

namespace kiln::context {
namespace {

onnx::Type format_of(DType dtype) {
  return dtype == DType::f16 ? onnx::Type::f16 : onnx::Type::bf16;
}

template <class From, class To, class Convert>
Value on_host(Value x, DType dtype, Convert convert) {
  const auto run = [convert, n = element_count(x.shape())](void* const* data, Solver*) {
    for (Index i = 0; i < n; ++i)
      static_cast<To*>(data[1])[i] = convert(static_cast<const From*>(data[0])[i]);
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
  return onnx::decode_float(bits, format_of(dtype));
}

std::uint16_t encode_half(double number, DType dtype) {
  return onnx::encode_float(number, format_of(dtype));
}

Value converted(Value x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype) return x;
  if (size_of(from) == 2) {
    x = on_host<std::uint16_t, float>(
        x, DType::f32, [from](std::uint16_t bits) { return decode_half(bits, from); });
  }
  if (size_of(dtype) != 2) return cast(x, dtype);
  return on_host<float, std::uint16_t>(
      cast(x, DType::f32), dtype, [dtype](float number) { return encode_half(number, dtype); });
}

Value as_stored(Value x, DType dtype) {
  if (size_of(dtype) != 2) return converted(x, dtype);
  return on_host<float, float>(converted(x, DType::f32), DType::f32, [dtype](float number) {
    return decode_half(encode_half(number, dtype), dtype);
  });
}

}  // namespace kiln::context
