// TensorProto and SparseTensorProto. Raw data are used where they lie.
#include <algorithm>
#include <charconv>
#include <cstring>

#include "onnx/host.h"
#include "onnx/model.h"

namespace kiln::onnx {
namespace {

using Wire = Message::Wire;

// clang-format off
enum TensorField {
  dims = 1, data_type = 2, float_data = 4, int32_data = 5, string_data = 6, int64_data = 7,
  tensor_name = 8, raw_data = 9, double_data = 10, uint64_data = 11, external_data = 13,
  data_location = 14
};
// clang-format on

std::size_t byte_count(Bytes digits) {
  std::size_t value = 0;
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  require(problem == std::errc{} && end == digits.data() + digits.size(),
          "Its offset or length is not a number.");
  return value;
}

Bytes external_bytes(const Message& tensor, std::size_t length, const ExternalData& external) {
  std::string location;
  std::size_t offset = 0;
  for (const Message entry : tensor.strings(external_data)) {
    if (entry.string(1) == "location") location = entry.string(2);
    if (entry.string(1) == "offset") offset = byte_count(entry.string(2));
    if (entry.string(1) == "length") length = byte_count(entry.string(2));
  }
  const Bytes file = external(location);
  if (offset > file.size() || length > file.size() - offset)
    fail(ErrorKind::file, "The data file '", location, "' is too short.");
  return file.substr(offset, length);
}

// The typed fields, laid out as raw data would be.
std::string listed_bytes(const Message& tensor, Type type) {
  Integers words;
  if (type == Type::f32) {
    words = tensor.numbers(float_data, Wire::fixed32);
  } else if (type == Type::f64) {
    words = tensor.numbers(double_data, Wire::fixed64);
  } else if (type == Type::u32 || type == Type::u64) {
    words = tensor.numbers(uint64_data);
  } else {
    words = tensor.numbers(type == Type::i64 ? int64_data : int32_data);
  }
  const int width = bytes_of(type);
  std::string bytes(words.size() * width, 0);
  for (std::size_t i = 0; i < words.size(); ++i) std::memcpy(&bytes[i * width], &words[i], width);
  return bytes;
}

Array tensor_contents(const Message& tensor, const ExternalData& external) {
  const Type type = type_numbered(tensor.integer(data_type));
  const Shape shape = tensor.numbers(dims);
  const Index size = checked_count(shape);
  if (type == Type::string) {
    const std::vector<Bytes> words = tensor.strings(string_data);
    return {shape, Strings(words.begin(), words.end())};
  }
  const int bits = bits_of(type);
  const Index length = ceil_div(size * bits, 8);
  const bool outside = tensor.integer(data_location) == 1;
  const bool raw = outside || tensor.has(raw_data);
  const std::string listed = raw ? "" : listed_bytes(tensor, type);
  Bytes bytes = raw ? tensor.string(raw_data) : listed;
  if (outside) bytes = external_bytes(tensor, length, external);
  if (std::ssize(bytes) != length) {
    fail(ErrorKind::file, "It has ", bytes.size(), " bytes, but ", describe(shape), " ",
         name_of(type), " needs ", length, ".");
  }
  if (raw && bits >= 8) return Array::view(type, shape, bytes);
  return Array::filled(type, shape, [&](std::byte* to) {
    const auto* from = reinterpret_cast<const std::byte*>(bytes.data());
    if (bits >= 8) std::copy_n(from, length, to);
    for (Index i = 0; bits < 8 && i < size; ++i)
      to[i] = static_cast<std::byte>(static_cast<int>(from[i * bits / 8]) >> (i * bits % 8) &
                                     ((1 << bits) - 1));
  });
}

}  // namespace

Array read_tensor(const Message& tensor, const ExternalData& external) {
  try {
    return tensor_contents(tensor, external);
  } catch (const Error& error) {
    fail(ErrorKind::file, "Tensor `", tensor.string(tensor_name), "`: ", error.what());
  }
}

Array read_sparse_tensor(const Message& sparse, const ExternalData& external) {
  const Array values = read_tensor(sparse.child(1), external);
  const Array places = read_tensor(sparse.child(2), external);
  const Shape shape = sparse.numbers(3);
  const Index size = checked_count(shape);
  const Shape strides = places.rank() == 2 ? dense_strides(shape) : Shape{1};
  const Shape extents = places.rank() == 2 ? shape : Shape{size};
  require(places.size() == values.size() * count(strides), "A sparse tensor's parts disagree.");
  // It is made dense, so a few bytes could otherwise ask for all of memory.
  require(size <= std::max<Index>(1 << 24, 1000 * values.size()), "A tensor is too sparse.");
  const int width = bytes_of(values.type());
  return Array::filled(values.type(), shape, [&](std::byte* to) {
    std::memset(to, 0, size * width);
    for (Index i = 0; i < values.size(); ++i) {
      Index offset = 0;
      for (int axis = 0; axis < count(strides); ++axis) {
        const Index at = places.integer(i * count(strides) + axis);
        require(at >= 0 && at < extents[axis], "A sparse tensor's index is out of range.");
        offset += at * strides[axis];
      }
      std::copy_n(values.data() + i * width, width, to + offset * width);
    }
  });
}

}  // namespace kiln::onnx
