#include "onnx/array.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstring>

#include "core/error.h"
#include "core/memory.h"

namespace kiln::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX files are little-endian.");

template <class T>
T get(const std::byte* data, Index at) {
  T value;
  std::memcpy(&value, data + at * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void put(std::byte* data, Index at, T value) {
  std::memcpy(data + at * sizeof(T), &value, sizeof(T));
}

Index get_bits(const std::byte* data, Index at, int width) {
  if (width == 8) return get<Index>(data, at);
  if (width == 4) return get<std::uint32_t>(data, at);
  return width == 2 ? get<std::uint16_t>(data, at) : get<std::uint8_t>(data, at);
}

void put_bits(std::byte* data, Index at, int width, Index bits) {
  if (width == 8) return put(data, at, bits);
  if (width == 4) return put(data, at, static_cast<std::uint32_t>(bits));
  if (width == 2) return put(data, at, static_cast<std::uint16_t>(bits));
  put(data, at, static_cast<std::uint8_t>(bits));
}

void put_real(std::byte* data, Index at, Type type, double value) {
  if (type == Type::f32) return put(data, at, static_cast<float>(value));
  if (type == Type::f64) return put(data, at, value);
  Index bits = 0;
  if (is_real(type)) {
    bits = encode_float(value, type);
  } else if (type == Type::u64 && value >= 0x1p63) {
    bits = value >= 0x1p64 ? -1 : static_cast<Index>(static_cast<std::uint64_t>(value));
  } else {
    bits = type == Type::boolean ? Index{value != 0} : wrapped(truncated(value), type);
  }
  put_bits(data, at, bytes_of(type), bits);
}

Type type_of(DType dtype) {
  return dtype == DType::f64 ? Type::f64 : (dtype == DType::f32 ? Type::f32 : Type::i32);
}

void require_numbers(const Array& array) {
  if (bits_of(array.type()) == 0) fail(ErrorKind::type, "A value is not a tensor of numbers.");
}

}  // namespace

void require(bool holds, const char* message) {
  if (!holds) throw Error(ErrorKind::shape, message);
}

Index checked_count(const Shape& shape) {
  if (count(shape) > max_rank) fail(ErrorKind::shape, "A tensor has over ", max_rank, " axes.");
  // An empty tensor's other extents are bounded too, because loops run over them.
  Shape filled = shape;
  for (Index& extent : filled) {
    if (extent < 0) fail(ErrorKind::shape, "The shape ", describe(shape), " is negative.");
    extent = std::max<Index>(extent, 1);
  }
  const Index most = element_count(filled);
  if (most > 1 << 20) require_memory(most * 4, "A tensor");
  return element_count(shape);
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15U + 1;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93U;
  return hash ^ hash >> 29;
}

Array::Body Array::tensor_body(Type type, const Shape& shape) {
  static std::atomic<std::uint64_t> made{0};
  return {Kind::tensor, type, shape, checked_count(shape), nullptr, nullptr, {}, mix(1, ++made)};
}

Array::Array(Body body) : body_(std::make_shared<const Body>(std::move(body))) {}

Array::Array() {
  static const Body nothing;
  body_ = {std::shared_ptr<void>(), &nothing};
}

Array Array::filled(Type type, const Shape& shape, const std::function<void(std::byte*)>& fill) {
  Body body = tensor_body(type, shape);
  if (bits_of(type) == 0) fail(ErrorKind::type, "Numbers can't be of type ", name_of(type), ".");
  const std::shared_ptr<std::byte[]> memory(new std::byte[body.size * bytes_of(type)]);
  fill(memory.get());
  body.data = memory.get();
  body.owner = memory;
  return Array(std::move(body));
}

Array::Array(Type type, const Shape& shape, const Reals& values) {
  require(checked_count(shape) == std::ssize(values), "A tensor's values do not fill its shape.");
  *this = filled(type, shape, [&](std::byte* to) {
    for (Index i = 0; i < std::ssize(values); ++i) put_real(to, i, type, values[i]);
  });
}

Array::Array(Type type, const Shape& shape, const Integers& values) {
  if (is_real(type)) {
    *this = Array(type, shape, Reals(values.begin(), values.end()));
    return;
  }
  require(checked_count(shape) == std::ssize(values), "A tensor's values do not fill its shape.");
  *this = filled(type, shape, [&, width = bytes_of(type)](std::byte* to) {
    for (Index i = 0; i < std::ssize(values); ++i) put_bits(to, i, width, wrapped(values[i], type));
  });
}

Array::Array(const Shape& shape, Strings values) {
  Body body = tensor_body(Type::string, shape);
  require(body.size == std::ssize(values), "A tensor's strings do not fill its shape.");
  body.owner = std::make_shared<const Strings>(std::move(values));
  *this = Array(std::move(body));
}

Array::Array(Kind kind, std::vector<Array> items) {
  Body body = tensor_body(Type::none, {});
  for (const Array& item : items) {
    require(item.kind() == Kind::tensor || (item.kind() == Kind::map && kind == Kind::sequence),
            "A sequence holds only tensors or maps.");
  }
  body.kind = kind;
  body.size = 0;
  body.items = std::move(items);
  *this = Array(std::move(body));
}

Array Array::view(Type type, const Shape& shape, std::string_view bytes) {
  Body body = tensor_body(type, shape);
  require(type != Type::string && body.size * bytes_of(type) == std::ssize(bytes),
          "A tensor's bytes do not fill its shape.");
  body.data = reinterpret_cast<const std::byte*>(bytes.data());
  return Array(std::move(body));
}

Array Array::loaded(Type type, const Shape& shape, DType dtype,
                    const std::function<void(std::byte*)>& fill) {
  const Array raw = filled(type_of(dtype), shape, fill);
  return raw.type() == type ? raw : Array(type, shape, raw.reals());
}

const Strings& Array::strings() const {
  if (type() != Type::string) fail(ErrorKind::type, "A value is not a tensor of strings.");
  return *static_cast<const Strings*>(body_->owner.get());
}

double Array::real(Index at) const {
  require(at >= 0 && at < size(), "A tensor has too few elements.");
  if (type() == Type::f32) return get<float>(data(), at);
  if (type() == Type::f64) return get<double>(data(), at);
  if (type() == Type::u64) return static_cast<double>(get<std::uint64_t>(data(), at));
  if (!is_real(type())) return static_cast<double>(integer(at));
  return decode_float(get_bits(data(), at, bytes_of(type())), type());
}

Index Array::integer(Index at) const {
  require(at >= 0 && at < size(), "A tensor has too few elements.");
  if (type() == Type::i64) return get<Index>(data(), at);
  if (is_real(type())) return truncated(real(at));
  require_numbers(*this);
  return wrapped(get_bits(data(), at, bytes_of(type())), type());
}

Reals Array::reals() const {
  require_numbers(*this);
  Reals values(size());
  store(DType::f64, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

Integers Array::integers() const {
  require_numbers(*this);
  Integers values(size());
  for (Index i = 0; i < size(); ++i) values[i] = integer(i);
  return values;
}

void Array::store(DType dtype, std::byte* to) const {
  require_numbers(*this);
  const Type target = type_of(dtype);
  const Index length = size();
  const std::byte* const from = data();
  if (target == type()) {
    std::copy_n(from, length * size_of(dtype), to);
  } else if (type() == Type::f32 && target == Type::f64) {
    for (Index i = 0; i < length; ++i) put<double>(to, i, get<float>(from, i));
  } else {
    for (Index i = 0; i < length; ++i) put_real(to, i, target, real(i));
  }
}

Array Array::reshaped(const Shape& shape) const {
  if (kind() != Kind::tensor || checked_count(shape) != size())
    fail(ErrorKind::shape, "Can't reshape ", describe(body_->shape), " to ", describe(shape), ".");
  Body body = *body_;
  body.shape = shape;
  return Array(std::move(body));
}

Array Array::reinterpreted(Type type) const {
  require_numbers(*this);
  require(bits_of(type) == bits_of(body_->type), "The two types differ in width.");
  Body body = *body_;
  body.type = type;
  body.identity = mix(body.identity, static_cast<int>(type));
  return Array(std::move(body));
}

std::uint64_t Array::identity() const {
  // Small arrays are made afresh for each input shape, so their contents identify them.
  if (bits_of(type()) == 0 || size() > 4096) return body_->identity;
  std::uint64_t hash = mix(2, static_cast<int>(type()));
  const int width = bytes_of(type());
  for (Index i = 0; i < size(); ++i) hash = mix(hash, get_bits(data(), i, width));
  return hash;
}

Array Array::with_identity(std::uint64_t identity) const {
  Body body = *body_;
  body.identity = identity;
  return Array(std::move(body));
}

}  // namespace kiln::onnx
