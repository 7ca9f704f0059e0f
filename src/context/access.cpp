#include "context/access.h"

#include <cmath>
#include <cstring>

#include "context/halves.h"
#include "context/packed.h"

namespace kiln::context {
namespace {

void require_range(const Tensor& tensor, Index first, Index length) {
  if (first < 0 || first + length > tensor.elements()) {
    fail(ErrorKind::shape, "Elements ", first, " to ", first + length - 1,
         " are outside a tensor of ", tensor.elements(), ".");
  }
}

// Calls visit(byte offset, stride, elements done, length) for each evenly spaced run.
template <class Visit>
void for_each_run(const Tensor& tensor, Index first, Index total, const Visit& visit) {
  const bool dense = tensor.is_contiguous();
  const Index row = dense ? tensor.elements() : tensor.ne[0];
  const Index stride = dense ? size_of(tensor.dtype()) : tensor.nb[0];
  for (Index done = 0; done < total;) {
    Index offset = tensor.offset;
    Index rest = first + done;
    const Index length = std::min(row - rest % row, total - done);
    for (int axis = 0; axis < count(tensor.ne); ++axis) {
      offset += rest % tensor.ne[axis] * tensor.nb[axis];
      rest /= tensor.ne[axis];
    }
    visit(offset, stride, done, length);
    done += length;
  }
}

template <class From, class To>
void copy_run(const void* from, Index from_stride, void* to, Index to_stride, Index length) {
  for (Index i = 0; i < length; ++i) {
    From value;
    std::memcpy(&value, static_cast<const std::byte*>(from) + i * from_stride, sizeof value);
    const auto converted = static_cast<To>(value);
    std::memcpy(static_cast<std::byte*>(to) + i * to_stride, &converted, sizeof converted);
  }
}

}  // namespace

void read_elements(const Tensor& tensor, Index first, std::span<double> numbers) {
  require_range(tensor, first, std::ssize(numbers));
  if (tensor.storage->blocks) return read_blocks(tensor, first, numbers);
  const std::byte* data = tensor.storage->current()->host.data();
  const DType dtype = tensor.dtype();
  for_each_run(tensor, first, std::ssize(numbers), [&](Index at, Index step, Index done, Index n) {
    double* to = numbers.data() + done;
    if (dtype == DType::f32) return copy_run<float, double>(data + at, step, to, 8, n);
    if (dtype == DType::f64) return copy_run<double, double>(data + at, step, to, 8, n);
    if (dtype == DType::i32) return copy_run<std::int32_t, double>(data + at, step, to, 8, n);
    for (Index i = 0; i < n; ++i) {
      to[i] = decode_half(*reinterpret_cast<const std::uint16_t*>(data + at + i * step), dtype);
    }
  });
}

void write_elements(const Tensor& tensor, Index first, std::span<const double> numbers) {
  require_range(tensor, first, std::ssize(numbers));
  if (tensor.storage->blocks) return write_blocks(tensor, first, numbers);
  const DType dtype = tensor.dtype();
  const auto is_integer = [](double x) { return std::fabs(x) < 0x1p31 && x == std::trunc(x); };
  if (dtype == DType::i32 && !std::ranges::all_of(numbers, is_integer)) {
    fail(ErrorKind::value, "An i32 tensor takes only whole numbers of 32 bits, and no NA.");
  }
  std::byte* data = tensor.storage->writable(
      tensor.is_contiguous() && std::ssize(numbers) == element_count(tensor.storage->type.shape));
  for_each_run(tensor, first, std::ssize(numbers), [&](Index at, Index step, Index done, Index n) {
    const double* from = numbers.data() + done;
    if (dtype == DType::f32) return copy_run<double, float>(from, 8, data + at, step, n);
    if (dtype == DType::f64) return copy_run<double, double>(from, 8, data + at, step, n);
    if (dtype == DType::i32) return copy_run<double, std::int32_t>(from, 8, data + at, step, n);
    for (Index i = 0; i < n; ++i) {
      *reinterpret_cast<std::uint16_t*>(data + at + i * step) = encode_half(from[i], dtype);
    }
  });
}

std::vector<double> read_all(const Tensor& tensor) {
  require_memory(tensor.elements() * 8, "A tensor's values");
  std::vector<double> numbers(tensor.elements());
  read_elements(tensor, 0, numbers);
  return numbers;
}

void fill(const Tensor& tensor, double number) {
  require_memory(tensor.elements() * 8, "A tensor's values");
  write_elements(tensor, 0, std::vector<double>(tensor.elements(), number));
}

Index element_at(const Tensor& tensor, const Shape& position) {
  Index element = 0;
  for (int axis = count(position) - 1; axis >= 0; --axis) {
    if (position[axis] < 0 || position[axis] >= tensor.ne[axis]) {
      fail(ErrorKind::shape, "`i", axis, "` must be from 0 to ", tensor.ne[axis] - 1, ", not ",
           position[axis], ".");
    }
    element = element * tensor.ne[axis] + position[axis];
  }
  return element;
}

}  // namespace kiln::context
