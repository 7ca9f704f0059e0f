// One operation on operands of known types, compiled for its device when first run.
#pragma once

#include "tensor/operation.h"
#include "tensor/storage.h"

namespace kiln::tensor {

// What the tape needs of an operation.
class Differentiable {
 public:
  virtual ~Differentiable() = default;
  virtual Device& device() const = 0;
  virtual const std::vector<TensorType>& inputs() const = 0;
  // The inputs, the first output's gradient, then the gradient of each input that is `wanted`.
  virtual void run_backward(const std::vector<bool>& wanted, std::span<const Storage> memory) = 0;
};

class Plan final : public Differentiable {
 public:
  // Plans are shared, in a cache of bounded size.
  static std::shared_ptr<Plan> find(const Operation& operation,
                                    const std::vector<TensorType>& inputs,
                                    const Numbers& parameters, DType dtype, Device& device);
  Plan(const Operation& operation, std::vector<TensorType> inputs, Numbers parameters, DType dtype,
       Device& device);

  Device& device() const override { return device_; }
  const std::vector<TensorType>& inputs() const override { return inputs_; }
  const std::vector<TensorType>& outputs() const { return outputs_; }

  // The inputs, then the outputs.
  void run(std::span<const Storage> memory);
  void run_backward(const std::vector<bool>& wanted, std::span<const Storage> memory) override;

 private:
  std::shared_ptr<const Program> compiled(const Graph& graph) const;
  // Adds the arguments and the operation.
  Values build(Graph& graph, Values& arguments) const;

  const Operation& operation_;
  std::vector<TensorType> inputs_;
  Numbers parameters_;
  DType dtype_;
  Device& device_;
  std::vector<TensorType> outputs_;
  std::shared_ptr<const Program> forward_;
  std::map<std::vector<bool>, std::shared_ptr<const Program>> backward_;
};

}  // namespace kiln::tensor
