// The graphs that a training session replays.
#pragma once

#include "compile/device.h"
#include "train/losses.h"
#include "train/optimizer.h"

namespace kiln {

struct TrainingPlan {
  Network network;
  std::vector<Goal> goals;
  Optimizer optimizer;
  // Batches whose gradients make one update.
  Index accumulation = 1;
  Precision precision = Precision::f32;
  // Among sessions that share a fit, or -1.
  int rank = -1;

  std::string key() const;
  // Running sums: the whole loss, the rows' weights, then each output's loss and metrics.
  int total_count() const;
};

enum class StepKind : std::uint8_t { evaluate, train, accumulate };

struct StepForm {
  StepKind kind;
  Index rows;
  bool weighted;
  // For each output: 1 if its targets are class numbers.
  Shape indexed;
  // For each input, target and the weights: 1 if the step draws its own rows from a table on the
  // device. Empty if none does.
  Shape drawn{};
  auto operator<=>(const StepForm&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A step that draws rows also draws its key and controls, each from a table with a row for each
// step. Its first two arguments are then the number of the step, which it advances, and the rows'
// order.
//
// Arguments, in order: inputs; targets; row weights if there are any; the random key; the
// optimiser's controls; totals; weights; rankings; then the trained weights' optimiser state (to
// train) or summed gradients (to accumulate).
Graph step_graph(const TrainingPlan& plan, const StepForm& form, DType dtype = DType::f32);

// Applies summed gradients and clears them. Arguments: controls, then for the trained weights their
// values, their state and their sums.
Graph update_graph(const Optimizer& optimizer, const std::vector<Weight>& weights);

}  // namespace kiln
