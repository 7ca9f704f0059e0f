// The numbers of fields are those of onnx.proto.
#include "onnx/export_writer.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "onnx/protobuf.h"

namespace kiln::onnx {
namespace {

using encoded::field, encoded::heading;

constexpr Index ir_version = 8;
constexpr Index opset = 17;

std::string repeated(int number, const Shape& values) {
  std::string bytes;
  for (const Index value : values) bytes += field(number, value);
  return bytes;
}

std::string value_info(const std::string& name, const TensorType& type) {
  std::string shape = field(1, field(2, "batch"));
  for (const Index extent : type.shape) shape += field(1, field(1, extent));
  return field(1, name) +
         field(2, field(1, field(1, ModelWriter::type_code(type.dtype)) + field(2, shape)));
}

struct AttributeValue {
  std::string operator()(Index value) const { return field(3, value) + field(20, 2); }
  std::string operator()(const std::string& value) const { return field(4, value) + field(20, 3); }
  std::string operator()(const Shape& values) const { return repeated(8, values) + field(20, 7); }
};

}  // namespace

Index ModelWriter::type_code(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f64 ? 11 : 1;
  return dtype == DType::i64 ? 7 : 6;
}

std::string ModelWriter::new_name(const char* stem) { return text("/", stem, "_", names_++); }

void ModelWriter::input(const std::string& name, const TensorType& type) {
  graph_ += field(11, value_info(name, type));
}

void ModelWriter::output(const std::string& name, const std::string& value,
                         const TensorType& type) {
  add_node("Identity", {value}, name, {});
  graph_ += field(12, value_info(name, type));
}

void ModelWriter::add_node(const char* op, const Names& inputs, const std::string& result,
                           const Attributes& attributes) {
  std::string node;
  for (const std::string& input : inputs) node += field(1, input);
  node += field(2, result) + field(4, op);
  for (const auto& [name, value] : attributes)
    node += field(5, field(1, name) + std::visit(AttributeValue(), value));
  graph_ += field(1, node);
}

std::string ModelWriter::node(const char* op, const Names& inputs, const Attributes& attributes) {
  std::string result = new_name(op);
  add_node(op, inputs, result, attributes);
  return result;
}

std::string ModelWriter::tensor(const TensorType& type, const void* data, std::string name) {
  if (name.empty()) name = new_name("constant");
  const std::string front = repeated(1, type.shape) + field(2, type_code(type.dtype)) +
                            field(8, name) + heading(9, type.bytes());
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
  const std::string name = field(2, "model");
  std::ofstream file(path, std::ios::binary);
  file << field(1, ir_version) << field(2, "kiln") << field(8, field(2, opset))
       << heading(7, name.size() + graph_.size()) << name << graph_;
  file.close();
  if (!file) fail(ErrorKind::file, std::strerror(errno), ".");
}

}  // namespace kiln::onnx
