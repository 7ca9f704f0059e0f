// Trains a graph of ggml tensors as the one layer of a model, in the engine's own loop. Data and
// parameters stay on the device for a whole pass.
#pragma once

#include "context/compute_graph.h"
#include "context/objective.h"
#include "train/session.h"

namespace kiln::context {

class Fit {
 public:
  // Takes `inputs`, `outputs`, `loss_type`, `optimizer`, `nbatch_logical` and `seed`.
  Fit(const Arguments& given, Samples& samples, const Placement& placement);

  // Starts a pass over these places in the dataset's order. With a learning rate, it trains.
  void begin(Range places, std::optional<double> learning_rate);
  // Works for a tenth of a second, and gives the samples that remain.
  Index advance() { return session_->advance(0.1); }
  double running_loss() { return session_->running_loss(); }
  // Gives the pass's loss and accuracy, and puts trained parameters back in their tensors.
  std::array<double, 2> finish();

 private:
  TrainingPlan plan_for(const Arguments& given, const ComputeGraph& graph, const Samples& samples);
  void store_parameters();

  Objective objective_;
  Index batch_;
  // The session's weights: the leaves that are not trained, then the parameters.
  std::vector<TensorPtr> leaves_;
  std::unique_ptr<Session> session_;
  Dataset tables_;
  Session::Pass pass_{};
};

}  // namespace kiln::context
