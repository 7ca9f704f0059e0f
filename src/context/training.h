// Gradients of a graph's result, and the updates that use them.
#pragma once

#include "context/compute_graph.h"

namespace kiln::context {

// The nodes of `forward`, then the gradient of the sum of its last result for each parameter.
std::shared_ptr<ComputeGraph> build_backward(Context& context, const ComputeGraph& forward);

// The same, but each gradient is added to `sum_for(parameter)`. `blend` holds two numbers: whether
// to keep the sums so far, and a factor for the new gradients.
std::shared_ptr<ComputeGraph> build_backward(
    Context& context, const ComputeGraph& forward,
    const std::function<TensorPtr(const TensorPtr&)>& sum_for, const TensorPtr& blend);

// Updates parameters from their gradients, with the engine's optimisers.
class Updater {
 public:
  // `settings` are those of kiln::Optimizer.
  Updater(Context& context, Settings settings);
  void add(const TensorPtr& parameter, const TensorPtr& gradient);
  void step(double learning_rate, const Placement& placement, double gradient_scale = 1);
  // Forgets the steps so far.
  void restart();

 private:
  Context& context_;
  Settings settings_;
  std::shared_ptr<ComputeGraph> graph_;
  TensorPtr controls_;
  std::vector<TensorPtr> state_;
  Index steps_ = 0;
};

}  // namespace kiln::context
