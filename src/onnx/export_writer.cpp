// The numbers of fields are those of onnx.proto.
#include "onnx/export_writer.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace kiln::onnx {
namespace {

constexpr Index ir_version = 8;
constexpr Index opset = 17;

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number > 127; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}

std::string encoded(int number, Index value) { return varint(number << 3) + varint(value); }
std::string heading(int number, std::size_t bytes) {
  return varint(number << 3 | 2) + varint(bytes);
}
std::string encoded(int number, const std::string& bytes) {
  return heading(number, bytes.size()) + bytes;
}

std::string encoded(int number, const Shape& values) {
  std::string bytes;
  for (const Index value : values) bytes += encoded(number, value);
  return bytes;
}

std::string value_info(const std::string& name, const TensorType& type) {
  std::string shape = encoded(1, encoded(2, "batch"));
  for (const Index extent : type.shape) shape += encoded(1, encoded(1, extent));
  return encoded(1, name) +
         encoded(2, encoded(1, encoded(1, ModelWriter::type_code(type.dtype)) + encoded(2, shape)));
}

struct AttributeValue {
  std::string operator()(Index value) const { return encoded(3, value) + encoded(20, 2); }
  std::string operator()(const std::string& value) const {
    return encoded(4, value) + encoded(20, 3);
  }
  std::string operator()(const Shape& values) const { return encoded(8, values) + encoded(20, 7); }
};

}  // namespace

Index ModelWriter::type_code(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f64 ? 11 : 1;
  return dtype == DType::i64 ? 7 : 6;
}

std::string ModelWriter::new_name(const char* stem) { return text("/", stem, "_", names_++); }

void ModelWriter::input(const std::string& name, const TensorType& type) {
  graph_ += encoded(11, value_info(name, type));
}

void ModelWriter::output(const std::string& name, const std::string& value,
                         const TensorType& type) {
  add_node("Identity", {value}, name, {});
  graph_ += encoded(12, value_info(name, type));
}

void ModelWriter::add_node(const char* op, const Names& inputs, const std::string& result,
                           const Attributes& attributes) {
  std::string node;
  for (const std::string& input : inputs) node += encoded(1, input);
  node += encoded(2, result) + encoded(4, op);
  for (const auto& [name, value] : attributes)
    node += encoded(5, encoded(1, name) + std::visit(AttributeValue(), value));
  graph_ += encoded(1, node);
}

std::string ModelWriter::node(const char* op, const Names& inputs, const Attributes& attributes) {
  std::string result = new_name(op);
  add_node(op, inputs, result, attributes);
  return result;
}

std::string ModelWriter::tensor(const TensorType& type, const void* data, std::string name) {
  if (name.empty()) name = new_name("constant");
  const std::string front = encoded(1, type.shape) + encoded(2, type_code(type.dtype)) +
                            encoded(8, name) + heading(9, type.bytes());
  if (graph_.size() + type.bytes() > (std::size_t{1} << 31) - (1 << 24))
    fail(ErrorKind::memory, "`model` is larger than the 2 GB that one ONNX file can hold.");
  graph_ += heading(5, front.size() + type.bytes()) + front;
  graph_.append(static_cast<const char*>(data), type.bytes());
  return name;
}

std::string ModelWriter::numbers(const std::vector<double>& values, const TensorType& type) {
  if (type.dtype == DType::f32)
    return tensor(type, std::vector<float>(values.begin(), values.end()).data());
  const std::string wide = tensor({DType::f64, type.shape}, values.data());
  return type.dtype == DType::f64 ? wide : node("Cast", {wide}, {{"to", type_code(type.dtype)}});
}

std::string ModelWriter::integers(const Shape& values) {
  return tensor({DType::i64, {count(values)}}, values.data());
}

void ModelWriter::save(const std::string& path) const {
  const std::string name = encoded(2, "model");
  std::ofstream file(path, std::ios::binary);
  file << encoded(1, ir_version) << encoded(2, "kiln") << encoded(8, encoded(2, opset))
       << heading(7, name.size() + graph_.size()) << name << graph_;
  file.close();
  if (!file) fail(ErrorKind::file, std::strerror(errno), ".");
}

}  // namespace kiln::onnx
