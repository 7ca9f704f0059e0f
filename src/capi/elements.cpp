// C's calls that need only a tensor's public fields, and so serve custom kernels too.
#include <chrono>
#include <cmath>
#include <cstring>
#include <ctime>

#include "capi/objects.h"
#include "context/halves.h"
#include "context/op_names.h"
#include "quant/codec.h"

using namespace kiln;
using namespace kiln::capi;

namespace {

using Position = std::array<Index, GGML_MAX_DIMS>;

// Gives what `read` makes of a tensor that is not null.
template <class Read>
auto from_fields(const ggml_tensor* tensor, const Read& read) {
  return caught([&] { return read(*present(tensor, "tensor")); });
}

Position position_of(const ggml_tensor& x, Index element) {
  Position at{};
  for (int axis = 0; axis + 1 < GGML_MAX_DIMS; ++axis) {
    at[axis] = element % x.ne[axis];
    element /= x.ne[axis];
  }
  at.back() = element;
  return at;
}

std::byte* address_of(const ggml_tensor& x, const Position& at) {
  auto* address = static_cast<std::byte*>(present(ggml_get_data(&x), "data"));
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    if (at[axis] < 0 || at[axis] >= x.ne[axis])
      fail(ErrorKind::shape, "An index is outside a tensor of ", describe({x.ne, x.ne + 4}), ".");
    address += at[axis] * x.nb[axis];
  }
  return address;
}

template <class Number>
Number loaded(const std::byte* address) {
  Number number;
  std::memcpy(&number, address, sizeof number);
  return number;
}

template <class Number>
void put(std::byte* address, Number number) {
  std::memcpy(address, &number, sizeof number);
}

std::int32_t truncated_i32(double number) {
  if (!(number >= -0x1p31 && number < 0x1p31))
    fail(ErrorKind::value, number, " does not fit in an i32.");
  return static_cast<std::int32_t>(number);
}

DType element_type(const ggml_tensor& x) {
  if (ggml_is_quantized(x.type))
    fail(ErrorKind::type, "A quantised tensor has no single elements.");
  return context::dtype_from_code(x.type);
}

double element(const ggml_tensor& x, const Position& at) {
  const DType dtype = element_type(x);
  const std::byte* address = address_of(x, at);
  if (dtype == DType::f32) return loaded<float>(address);
  if (dtype == DType::f64) return loaded<double>(address);
  if (dtype == DType::i32) return loaded<std::int32_t>(address);
  return context::decode_half(loaded<std::uint16_t>(address), dtype);
}

void set_element(const ggml_tensor& x, const Position& at, double number) {
  const DType dtype = element_type(x);
  std::byte* const address = address_of(x, at);
  if (dtype == DType::f32) return put(address, static_cast<float>(number));
  if (dtype == DType::f64) return put(address, number);
  if (dtype == DType::i32) return put(address, truncated_i32(number));
  put(address, context::encode_half(number, dtype));
}

ggml_tensor* filled(ggml_tensor* tensor, double number) {
  return from_fields(tensor, [&](const ggml_tensor& x) {
    // In every type, zero bytes are zeros.
    if (number == 0 && !std::signbit(number) && ggml_is_contiguous(tensor)) {
      std::memset(address_of(x, {}), 0, ggml_nbytes(tensor));
      return tensor;
    }
    set_element(x, {}, number);
    const std::byte* first = address_of(x, {});
    const size_t width = ggml_element_size(tensor);
    for (Index row = 0, rows = ggml_nrows(tensor); row < rows; ++row) {
      std::byte* const to = address_of(x, position_of(x, row * x.ne[0]));
      for (Index i = 0; i < x.ne[0]; ++i) std::memmove(to + i * x.nb[0], first, width);
    }
    return tensor;
  });
}

}  // namespace

const char* ggml_type_name(ggml_type type) {
  return caught([&] { return context::type_record(type).name; });
}

size_t ggml_type_size(ggml_type type) {
  return caught([&] { return context::type_record(type).block_bytes; });
}

int64_t ggml_blck_size(ggml_type type) {
  return caught([&] { return context::type_record(type).block_size; });
}

size_t ggml_row_size(ggml_type type, int64_t ne) {
  return caught([&] {
    const auto& record = context::type_record(type);
    if (ne < 0 || ne % record.block_size != 0)
      fail(ErrorKind::shape, "A row of ", record.name, " can't have ", ne, " elements.");
    return ne / record.block_size * record.block_bytes;
  });
}

bool ggml_is_quantized(ggml_type type) { return ggml_blck_size(type) > 1; }

const char* ggml_op_name(ggml_op op) {
  return caught([&] { return context::op_name(op).c_str(); });
}

const char* ggml_op_symbol(ggml_op op) {
  return caught([&] { return context::op_symbol(op).c_str(); });
}

const char* ggml_unary_op_name(ggml_unary_op op) {
  return caught([&] { return context::unary_op_name(op).c_str(); });
}

float ggml_fp16_to_fp32(ggml_fp16_t x) { return context::decode_half(x, DType::f16); }
ggml_fp16_t ggml_fp32_to_fp16(float x) { return context::encode_half(x, DType::f16); }

void ggml_fp16_to_fp32_row(const ggml_fp16_t* x, float* y, int64_t n) {
  for (Index i = 0; i < n; ++i) y[i] = ggml_fp16_to_fp32(x[i]);
}

void ggml_fp32_to_fp16_row(const float* x, ggml_fp16_t* y, int64_t n) {
  for (Index i = 0; i < n; ++i) y[i] = ggml_fp32_to_fp16(x[i]);
}

size_t ggml_quantize_chunk(ggml_type type, const float* src, void* dst, int64_t start,
                           int64_t nrows, int64_t n_per_row, const float* imatrix) {
  return caught([&] {
    const quant::Format& format = quant::format_numbered(type);
    if (n_per_row < 1 || nrows < 0 || start < 0 || start % n_per_row != 0 ||
        format.kind == quant::Kind::integer) {
      fail(ErrorKind::argument,
           "`start` and `nrows` must pick whole rows, and `type` hold floats.");
    }
    quant::require_whole_blocks(format, n_per_row);
    auto* const bytes = static_cast<std::byte*>(present(dst, "dst"));
    for (Index row = 0, first = start; row < nrows; ++row, first += n_per_row)
      quant::encode(format, present(src, "src") + first, bytes + format.bytes(first), n_per_row,
                    imatrix);
    return format.bytes(nrows * n_per_row);
  });
}

int64_t ggml_time_us() {
  static const auto start = std::chrono::steady_clock::now();
  return (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
}

void ggml_time_init() { ggml_time_us(); }
int64_t ggml_time_ms() { return ggml_time_us() / 1000; }
int64_t ggml_cycles() { return std::clock(); }
int64_t ggml_cycles_per_ms() { return CLOCKS_PER_SEC / 1000; }

const char* ggml_get_name(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) { return +x.name; });
}

int ggml_n_dims(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) {
    int axes = GGML_MAX_DIMS;
    while (axes > 1 && x.ne[axes - 1] == 1) --axes;
    return axes;
  });
}

int64_t ggml_nrows(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) { return x.ne[1] * x.ne[2] * x.ne[3]; });
}

int64_t ggml_nelements(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) { return x.ne[0] * ggml_nrows(&x); });
}

size_t ggml_element_size(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) { return ggml_type_size(x.type); });
}

size_t ggml_nbytes(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) {
    const auto& record = context::type_record(x.type);
    size_t bytes = record.block_bytes + (x.ne[0] / record.block_size - 1) * x.nb[0];
    for (int axis = 1; axis < GGML_MAX_DIMS; ++axis) bytes += (x.ne[axis] - 1) * x.nb[axis];
    return bytes;
  });
}

bool ggml_is_contiguous(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) {
    const auto& record = context::type_record(x.type);
    size_t expected = record.block_bytes;
    for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
      const Index steps = axis == 0 ? x.ne[0] / record.block_size : x.ne[axis];
      if (steps > 1 && x.nb[axis] != expected) return false;
      expected *= steps;
    }
    return true;
  });
}

bool ggml_is_transposed(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) { return x.nb[0] > x.nb[1]; });
}

bool ggml_is_permuted(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) { return !std::ranges::is_sorted(x.nb); });
}

bool ggml_are_same_shape(const ggml_tensor* a, const ggml_tensor* b) {
  return caught([&] { return std::ranges::equal(present(a, "a")->ne, present(b, "b")->ne); });
}

bool ggml_are_same_stride(const ggml_tensor* a, const ggml_tensor* b) {
  return caught([&] { return std::ranges::equal(present(a, "a")->nb, present(b, "b")->nb); });
}

bool ggml_can_repeat(const ggml_tensor* a, const ggml_tensor* b) {
  return caught([&] {
    return std::ranges::equal(present(a, "a")->ne, present(b, "b")->ne,
                              [](Index part, Index whole) { return whole % part == 0; });
  });
}

void* ggml_get_data(const ggml_tensor* tensor) {
  if (tensor != nullptr && tensor->data != nullptr) return tensor->data;
  return in_turn([&] {
    face_of(tensor).expose();
    return tensor->data;
  });
}

float* ggml_get_data_f32(const ggml_tensor* tensor) {
  return from_fields(tensor, [](const ggml_tensor& x) {
    if (x.type != GGML_TYPE_F32) fail(ErrorKind::type, "`tensor` must be an f32 tensor.");
    return static_cast<float*>(ggml_get_data(&x));
  });
}

ggml_tensor* ggml_set_zero(ggml_tensor* tensor) { return filled(tensor, 0); }
ggml_tensor* ggml_set_f32(ggml_tensor* tensor, float value) { return filled(tensor, value); }
ggml_tensor* ggml_set_i32(ggml_tensor* tensor, int32_t value) { return filled(tensor, value); }

float ggml_get_f32_1d(const ggml_tensor* tensor, int i) {
  return from_fields(tensor, [&](const ggml_tensor& x) { return element(x, position_of(x, i)); });
}

int32_t ggml_get_i32_1d(const ggml_tensor* tensor, int i) {
  return from_fields(
      tensor, [&](const ggml_tensor& x) { return truncated_i32(element(x, position_of(x, i))); });
}

void ggml_set_f32_1d(const ggml_tensor* tensor, int i, float value) {
  from_fields(tensor, [&](const ggml_tensor& x) { set_element(x, position_of(x, i), value); });
}

void ggml_set_i32_1d(const ggml_tensor* tensor, int i, int32_t value) {
  from_fields(tensor, [&](const ggml_tensor& x) { set_element(x, position_of(x, i), value); });
}

float ggml_get_f32_nd(const ggml_tensor* tensor, int i0, int i1, int i2, int i3) {
  return from_fields(tensor, [&](const ggml_tensor& x) { return element(x, {i0, i1, i2, i3}); });
}

int32_t ggml_get_i32_nd(const ggml_tensor* tensor, int i0, int i1, int i2, int i3) {
  return from_fields(tensor, [&](const ggml_tensor& x) {
    return truncated_i32(element(x, {i0, i1, i2, i3}));
  });
}

void ggml_set_f32_nd(const ggml_tensor* tensor, int i0, int i1, int i2, int i3, float value) {
  from_fields(tensor, [&](const ggml_tensor& x) { set_element(x, {i0, i1, i2, i3}, value); });
}

void ggml_set_i32_nd(const ggml_tensor* tensor, int i0, int i1, int i2, int i3, int32_t value) {
  from_fields(tensor, [&](const ggml_tensor& x) { set_element(x, {i0, i1, i2, i3}, value); });
}
