#include "kernels/transfer.h"

#include <cmath>
#include <cstring>
#include <iomanip>
#include <limits>
#include <utility>

#include "core/error.h"
#include "core/thread_pool.h"

namespace kiln::kernels {
namespace {

template <class Body>
auto with_type(Element element, const Body& body) {
  // clang-format off
  switch (element) {
    case Element::f64: return body(double{});
    case Element::f32: return body(float{});
    case Element::i64: return body(std::int64_t{});
    case Element::u64: return body(std::uint64_t{});
    case Element::i32: return body(std::int32_t{});
    case Element::u32: return body(std::uint32_t{});
    case Element::i16: return body(std::int16_t{});
    case Element::u16: return body(std::uint16_t{});
    case Element::i8: return body(std::int8_t{});
    default: return body(std::uint8_t{});
  }
  // clang-format on
}

template <class T>
bool is_missing(T x) {
  return std::is_integral_v<T> && std::is_signed_v<T> && sizeof x >= 4 &&
         x == std::numeric_limits<T>::min();
}

// Returns how many fit before the first that does not.
using Conversion = Index (*)(const void* from, void* to, Index length);

using FourDoubles = double __attribute__((vector_size(32)));
using FourFloats = float __attribute__((vector_size(16)));

template <class From, class Some, class To, class Converted>
Index convert_floats(const void* source, void* target, Index length) {
  const auto* const from = static_cast<const From*>(source);
  auto* const to = static_cast<To*>(target);
  Index i = 0;
#pragma GCC unroll 4
  for (; i < length / 4 * 4; i += 4) {
    Some some;
    std::memcpy(&some, from + i, sizeof some);
    const auto converted = __builtin_convertvector(some, Converted);
    std::memcpy(to + i, &converted, sizeof converted);
  }
  for (; i < length; ++i) to[i] = static_cast<To>(from[i]);
  return length;
}

template <class From, class To>
Index convert_in(const void* source, void* target, Index length) {
  using Limits = std::numeric_limits<To>;
  for (Index i = 0; i < length; ++i) {
    const From x = static_cast<const From*>(source)[i];
    To& to = static_cast<To*>(target)[i];
    if constexpr (std::is_floating_point_v<To>) {
      to = is_missing(x) ? static_cast<To>(std::nan("1954")) : static_cast<To>(x);
    } else if constexpr (std::is_floating_point_v<From>) {
      const double beyond = 2 * static_cast<double>((Limits::max() >> 1) + 1);
      if (!(x >= static_cast<double>(Limits::min()) && x < beyond)) return i;
      to = static_cast<To>(x);
      if (static_cast<From>(to) != x) return i;
    } else {
      if (is_missing(x) || !std::in_range<To>(x)) return i;
      to = static_cast<To>(x);
    }
  }
  return length;
}

template <class From, class To>
Index convert_out(const void* source, void* target, Index length) {
  for (Index i = 0; i < length; ++i) {
    const From x = static_cast<const From*>(source)[i];
    if constexpr (sizeof x == 8 && std::is_integral_v<From>) {
      if (std::cmp_greater(x, Index{1} << 53) || std::cmp_less(x, -(Index{1} << 53))) return i;
    }
    static_cast<To*>(target)[i] = static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse)
  }
  return length;
}

template <std::size_t bytes>
Index copy_elements(const void* source, void* target, Index length) {
  std::memcpy(target, source, length * bytes);
  return length;
}

Conversion plain_conversion(Element from, Element to) {
  if (from == to)
    return with_type(to, [](auto x) -> Conversion { return copy_elements<sizeof x>; });
  return from == Element::f64 ? convert_floats<double, FourDoubles, float, FourFloats>
                              : convert_floats<float, FourFloats, double, FourDoubles>;
}

Conversion inward(Element from, Element to) {
  if (is_float(from) && is_float(to)) return plain_conversion(from, to);
  return with_type(to, [&]<class To>(To) -> Conversion {
    if (from == Element::f64) return convert_in<double, To>;
    if (from == Element::f32) return convert_in<float, To>;
    if (from == Element::i64) return convert_in<std::int64_t, To>;
    return from == Element::i32 ? convert_in<std::int32_t, To> : convert_in<std::uint8_t, To>;
  });
}

Conversion outward(Element from, Element to) {
  if (from == to || is_float(from)) return plain_conversion(from, to);
  return with_type(from, [&]<class From>(From) -> Conversion {
    return to == Element::f64 ? convert_out<From, double> : convert_out<From, std::int32_t>;
  });
}

// The place of the first element that does not fit, or `length`.
Index convert_in_parallel(Conversion conversion, const std::byte* from, Index from_size,
                          std::byte* to, Index to_size, Index length) {
  const int tasks = tasks_for(length, 1 << 15);
  if (tasks == 1) return conversion(from, to, length);
  std::vector<Index> misfits(tasks, length);
  parallel(tasks, [&](int task) {
    const Range part = share(length, task, tasks, 64);
    const Index fitted =
        conversion(from + part.begin * from_size, to + part.begin * to_size, part.size());
    if (fitted < part.size()) misfits[task] = part.begin + fitted;
  });
  return std::ranges::min(misfits);
}

void convert_part(const HostArray& from, Range part, Element element, std::byte* to,
                  const std::string& what) {
  const Index size = size_of(from.element);
  const std::byte* const start = static_cast<const std::byte*>(from.data) + part.begin * size;
  const Index fitted = convert_in_parallel(inward(from.element, element), start, size, to,
                                           size_of(element), part.size());
  if (fitted == part.size()) return;
  double value = 0;
  inward(from.element, Element::f64)(start + fitted * size, &value, 1);
  fail(ErrorKind::value, what, " can't hold ",
       std::isnan(value) ? "a missing value" : text(std::setprecision(15), value),
       from.length > 1 ? text(", which is element ", part.begin + fitted + 1) : "", ".");
}

bool is_zeros(const HostArray& array) {
  const auto* const bytes = static_cast<const char*>(array.data);
  return array.length > 1 && bytes[0] == 0 &&
         std::memcmp(bytes, bytes + 1, array.length * size_of(array.element) - 1) == 0;
}

}  // namespace

void convert(const HostArray& from, Element element, std::byte* to, const std::string& what) {
  convert_part(from, {0, from.length}, element, to, what);
}

void upload(const HostArray& from, Element element, gpu::GpuDevice& device, Address to,
            const std::string& what) {
  const Index size = size_of(element);
  // Outputs usually come as zeros, which need not travel.
  if (is_zeros(from)) return device.zero(to, round_up(from.length * size, 4));
  for (Index done = 0; done < from.length; done += staged_bytes / size) {
    const Range part{done, std::min(from.length, done + staged_bytes / size)};
    device.write_with({to.buffer, to.offset + done * size}, part.size() * size,
                      [&](std::byte* staged) { convert_part(from, part, element, staged, what); });
  }
}

void download(gpu::GpuDevice& device, Address from, Element element, const HostArray& to,
              const std::string& what) {
  const Index size = size_of(element);
  if (element == to.element) return device.read(from, to.data, to.length * size);
  const Index host_size = size_of(to.element);
  bool exact = true;
  device.staging().download(
      gpu::locate(from), to.length * size, [&](std::span<const std::byte> part, Index start) {
        const Index length = count(part) / size;
        exact &= length ==
                 convert_in_parallel(outward(element, to.element), part.data(), size,
                                     static_cast<std::byte*>(to.data) + start / size * host_size,
                                     host_size, length);
      });
  if (!exact)
    fail(ErrorKind::value, what,
         " has integers beyond 2^53, which doubles can't hold. Pass it as `bit64::integer64`.");
}

}  // namespace kiln::kernels
