// Gradients of a graph's result, and the updates that use them.
#pragma once

#include "context/compute_graph.h"

namespace kiln::context {

// The nodes of `forward`, then the gradient of the sum of its last result for each parameter.
std::shared_ptr<ComputeGraph> build_backward(Context& context, const ComputeGraph& forward);

// Updates parameters from their gradients, with the engine's optimisers.
class Updater {
 public:
  // `settings` are those of kiln::Optimizer.
  Updater(Context& context, const Settings& settings,
          const std::vector<std::pair<TensorPtr, TensorPtr>>& gradients);
  void step(double learning_rate, const Placement& placement);

 private:
  Settings settings_;
  std::shared_ptr<ComputeGraph> graph_;
  TensorPtr controls_;
  Index steps_ = 0;
};

}  // namespace kiln::context
