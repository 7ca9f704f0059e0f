// One operation on operands of known types, compiled when first run. Its tensors are in host
// memory.
#pragma once

#include <span>

#include "compile/execution.h"
#include "tensor/operation.h"

namespace kiln::tensor {

// `memory` has one address for each of the program's arguments.
void run_on_host(const std::shared_ptr<const Program>& program, std::span<void* const> memory,
                 const std::shared_ptr<const Workspace>& workspace = nullptr);

class Plan {
 public:
  // Plans are shared, in a cache of bounded size.
  static std::shared_ptr<Plan> find(const Operation& operation,
                                    const std::vector<TensorType>& inputs,
                                    const Numbers& parameters, DType dtype);
  Plan(const Operation& operation, std::vector<TensorType> inputs, Numbers parameters, DType dtype);

  const std::vector<TensorType>& inputs() const { return inputs_; }
  const std::vector<TensorType>& outputs() const { return outputs_; }

  // The inputs, then the outputs.
  void run(std::span<void* const> memory);
  // The inputs, the first output's gradient, then the gradient of each input that is `wanted`.
  void run_backward(const std::vector<bool>& wanted, std::span<void* const> memory);

 private:
  // Adds the arguments and the operation.
  Values build(Graph& graph, Values& arguments) const;

  const Operation& operation_;
  std::vector<TensorType> inputs_;
  Numbers parameters_;
  DType dtype_;
  std::vector<TensorType> outputs_;
  std::shared_ptr<const Program> forward_;
  std::map<std::vector<bool>, std::shared_ptr<const Program>> backward_;
};

}  // namespace kiln::tensor
