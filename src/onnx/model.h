// A model as read: functions are inlined, and each value of every graph has a numbered slot.
#pragma once

#include "onnx/array.h"
#include "onnx/protobuf.h"

namespace kiln::onnx {

struct Block;
struct Operator;

struct Attribute {
  std::string name;
  // Numbers and strings are tensors too.
  Array value;
  std::shared_ptr<const Block> block;
};

struct Operation {
  const Operator* op = nullptr;
  std::string name;
  Index opset = 0;
  // -1 for one that is left out, and for an output that nothing reads.
  std::vector<int> inputs;
  std::vector<int> outputs;
  // The slots that its blocks read from outside.
  std::vector<int> captures;
  // The slots of its block that nothing reads after it.
  std::vector<int> released;
  std::vector<Attribute> attributes;
  // What the operator worked out from the attributes, the first time.
  mutable std::shared_ptr<const void> memo;
};

struct Block {
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<Operation> operations;
};

struct Slot {
  std::string name;
  // Nothing, unless it is a weight.
  Array initial;
  int readers = 0;
};

// What the model declares about an input.
struct Input {
  std::string name;
  Array::Kind kind = Array::Kind::tensor;
  bool optional = false;
  Type type = Type::none;
  Type key_type = Type::none;
  bool ranked = false;
  // -1 where it may vary. Axes with the same symbol are equal.
  Shape shape;
  Strings symbols;
};

struct Model {
  Index ir_version = 0;
  Index opset = 0;
  std::string producer;
  std::string graph_name;
  Index node_count = 0;
  Index initializer_count = 0;
  Strings operator_names;

  std::vector<Input> inputs;
  Strings output_names;
  std::vector<Slot> slots;
  Block main;
};

// Gives the bytes of a file of external data, from its location as the model spells it.
using ExternalData = std::function<Bytes(const std::string&)>;

// All the bytes must outlive the model. Given `outputs`, it computes those values in place of its
// own outputs.
Model read_model(Bytes bytes, const ExternalData& external, const Strings& outputs = {});
Array read_tensor(const Message& tensor, const ExternalData& external);
Array read_sparse_tensor(const Message& sparse, const ExternalData& external);

}  // namespace kiln::onnx
