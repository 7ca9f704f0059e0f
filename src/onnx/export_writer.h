// Writes an ONNX model in protobuf's wire format, a node at a time.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/types.h"

namespace kiln::onnx {

class ModelWriter {
 public:
  using Names = std::vector<std::string>;
  using Attributes = std::vector<std::pair<const char*, std::variant<Index, Shape, std::string>>>;

  static Index type_code(DType dtype);

  // The first axis of both is the batch, which `type` leaves out.
  void input(const std::string& name, const TensorType& type);
  void output(const std::string& name, const std::string& value, const TensorType& type);

  // These return the name of the new value.
  std::string node(const char* op, const Names& inputs, const Attributes& attributes = {});
  std::string tensor(const TensorType& type, const void* data, std::string name = "");
  std::string numbers(const std::vector<double>& values, const TensorType& type);
  std::string integers(const Shape& values);

  void save(const std::string& path) const;

 private:
  std::string new_name(const char* stem);
  void add_node(const char* op, const Names& inputs, const std::string& result,
                const Attributes& attributes);

  std::string graph_;
  Index names_ = 0;
};

}  // namespace kiln::onnx
