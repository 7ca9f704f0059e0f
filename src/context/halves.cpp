#include "context/halves.h"

#include <bit>

#include "core/error.h"
#include "core/thread_pool.h"

namespace kiln::context {
namespace {

using Bits = std::uint32_t;

// These choose by masks, so that loops over them are vectorised.
Bits chosen(bool condition, Bits yes, Bits no) {
  const Bits mask = -static_cast<Bits>(condition);
  return (yes & mask) | (no & ~mask);
}

constexpr std::int32_t float_infinity = 0x7f800000;
// The difference between the two formats' exponent biases, in a float's place.
constexpr Bits bias_gap = 112U << 23;

template <DType dtype>
inline float widened(std::uint16_t half) {
  if constexpr (dtype == DType::bf16) return std::bit_cast<float>(Bits{half} << 16);
  const std::int32_t size = half & 0x7fff;
  const Bits normal =
      (static_cast<Bits>(size) << 13) + chosen(size >= 0x7c00, 2 * bias_gap, bias_gap);
  const Bits subnormal = std::bit_cast<Bits>(static_cast<float>(size) * 0x1p-24F);
  return std::bit_cast<float>(chosen(size < 0x400, subnormal, normal) | (half & 0x8000U) << 16);
}

// To the nearest, with ties to even.
template <DType dtype>
inline std::uint16_t narrowed(float number) {
  const Bits bits = std::bit_cast<Bits>(number);
  const auto size = static_cast<std::int32_t>(bits & 0x7fffffff);
  if constexpr (dtype == DType::bf16) {
    return chosen(size > float_infinity, 0x7fc0, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
  // Beside a half, a float's last place is a subnormal f16's.
  const Bits subnormal = std::bit_cast<Bits>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000;
  const Bits normal = (size - bias_gap + 0xfff + (size >> 13 & 1)) >> 13;
  const Bits beyond = chosen(size > float_infinity, 0x7e00, 0x7c00);
  return (bits >> 16 & 0x8000) |
         chosen(size >= 0x47800000, beyond, chosen(size < 0x38800000, subnormal, normal));
}

template <DType dtype>
inline float rounded(float number) {
  return widened<dtype>(narrowed<dtype>(number));
}

template <auto convert, class From, class To>
void convert_run(const From* __restrict from, To* __restrict to, Index size) {
  // At -O2, compilers vectorise only loops of a known length.
  for (; size >= 16; size -= 16, from += 16, to += 16) {
    for (int i = 0; i < 16; ++i) to[i] = convert(from[i]);
  }
  std::transform(from, from + size, to, convert);
}

template <class From, class To>
Value on_host(Value x, DType dtype, void (*convert)(const From*, To*, Index)) {
  const auto run = [convert, size = element_count(x.shape())](void* const* data, Solver*) {
    const int tasks = tasks_for(size, 1 << 14);
    parallel(tasks, [&](int task) {
      const Range part = share(size, task, tasks, 32);
      convert(static_cast<const From*>(data[0]) + part.begin,
              static_cast<To*>(data[1]) + part.begin, part.size());
    });
  };
  const auto gradient = [](const Values& inputs, Value, Value g) {
    if (g.dtype() != inputs[0].dtype())
      fail(ErrorKind::type, "A custom op on 16-bit floats has no gradient.");
    return Values{g};
  };
  return foreign({run, gradient}, {x}, {dtype, x.shape()});
}

template <DType dtype>
Value widen(Value x) {
  return on_host(x, DType::f32, &convert_run<widened<dtype>, std::uint16_t, float>);
}

template <DType dtype>
Value narrow(Value x) {
  return on_host(x, dtype, &convert_run<narrowed<dtype>, float, std::uint16_t>);
}

template <DType dtype>
Value round_to(Value x) {
  return on_host(x, DType::f32, &convert_run<rounded<dtype>, float, float>);
}

}  // namespace

double decode_half(std::uint16_t bits, DType dtype) {
  return dtype == DType::f16 ? widened<DType::f16>(bits) : widened<DType::bf16>(bits);
}

std::uint16_t encode_half(double number, DType dtype) {
  const auto single = static_cast<float>(number);
  return dtype == DType::f16 ? narrowed<DType::f16>(single) : narrowed<DType::bf16>(single);
}

Value converted(Value x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype) return x;
  if (size_of(from) == 2) x = from == DType::f16 ? widen<DType::f16>(x) : widen<DType::bf16>(x);
  if (size_of(dtype) != 2) return cast(x, dtype);
  x = cast(x, DType::f32);
  return dtype == DType::f16 ? narrow<DType::f16>(x) : narrow<DType::bf16>(x);
}

Value as_stored(Value x, DType dtype) {
  if (size_of(dtype) != 2) return converted(x, dtype);
  x = converted(x, DType::f32);
  return dtype == DType::f16 ? round_to<DType::f16>(x) : round_to<DType::bf16>(x);
}

}  // namespace kiln::context
