// Walks through operations, giving each the tensors of its inputs.
#pragma once

#include <map>

#include "onnx/operator.h"

namespace kiln::onnx {

class Importer : public Walker {
 public:
  // `outside` gives the tensor of a slot that was not filled here, and is no weight.
  Importer(const Model& model, std::function<Tensor(int)> outside)
      : model_(model), outside_(std::move(outside)) {}

  const Model& model() const override { return model_; }
  const Services* services() const override { return nullptr; }

  Tensor tensor_at(int slot) {
    if (slot < 0) return {};
    if (const auto found = filled.find(slot); found != filled.end()) return found->second;
    const Array& weight = model_.slots[slot].initial;
    return weight.kind() == Array::Kind::nothing ? outside_(slot) : weight;
  }

  Tensors tensors_at(const std::vector<int>& slots) {
    Tensors tensors;
    for (const int slot : slots) tensors.push_back(tensor_at(slot));
    return tensors;
  }

  void import(const Operation& operation) {
    const Tensors results = invoke(operation, tensors_at(operation.inputs), *this);
    for (int i = 0; i < count(results); ++i) {
      if (operation.outputs[i] >= 0) filled[operation.outputs[i]] = results[i];
    }
    for (const int slot : operation.released) filled.erase(slot);
  }

  Tensors enter(const Block& block, const Tensors& inputs) override {
    require(inputs.size() == block.inputs.size(), "A graph is given the wrong number of inputs.");
    const std::map<int, Tensor> before = filled;
    try {
      for (int i = 0; i < count(inputs); ++i) filled[block.inputs[i]] = inputs[i];
      for (const Operation& operation : block.operations) import(operation);
    } catch (const NotKnown&) {
      filled = before;
      throw;
    }
    Tensors results = tensors_at(block.outputs);
    filled = before;
    return results;
  }

  std::map<int, Tensor> filled;

 private:
  const Model& model_;
  std::function<Tensor(int)> outside_;
};

}  // namespace kiln::onnx
