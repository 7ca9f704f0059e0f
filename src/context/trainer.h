// ggml's optimiser context, which trains a graph one batch at a time. Every tensor can be read and
// set between batches.
#pragma once

#include "context/objective.h"
#include "context/training.h"

namespace kiln::context {

// What some batches scored. Each figure comes with its standard error, and is NaN if unknown.
class Scores {
 public:
  void add_batch(Index samples, double loss, bool is_sum);
  void add_classes(std::span<const double> predicted, Index correct);

  Index samples() const { return samples_; }
  std::array<double, 2> loss() const;
  std::array<double, 2> accuracy() const;
  const Shape& predictions() const { return predictions_; }

 private:
  Index samples_ = 0;
  Index batches_ = 0;
  bool is_sum_ = false;
  // Of the batches' losses, by Welford's method. A mean loss counts once for each sample.
  double mass_ = 0;
  double mean_ = 0;
  double squares_ = 0;
  Shape predictions_;
  Index correct_ = 0;
};

class Trainer {
 public:
  // Takes `loss_type`, `optimizer` and `opt_period`.
  explicit Trainer(const Arguments& given);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  void free_tensors();

  // Those that the loss has no use for are null, as are all until bind().
  struct Tensors {
    TensorPtr inputs, outputs, labels, loss, predictions, correct;
  };
  const Tensors& tensors() const { return tensors_; }
  // The results in `others` are computed too. What is known of each parameter carries over.
  void bind(const TensorPtr& inputs, const TensorPtr& outputs,
            const std::vector<TensorPtr>& others = {});
  // Null unless it is a parameter that has been trained.
  TensorPtr summed_gradient(const TensorPtr& parameter) const;
  // Forgets the gradients that wait for an update, and perhaps the optimiser's state.
  void reset(bool optimizer);

  struct Run {
    const Placement& placement;
    double learning_rate;
    // May be null.
    Scores* scores;
  };
  // Chooses whether later batches are trained on.
  void prepare(bool backward);
  // On what the inputs and labels hold now.
  void evaluate(const Run& run);
  // Does the first batch of these places in the order, and gives its size. After the last, it
  // applies any gradients that still wait.
  Index evaluate_from(Samples& samples, Range places, const Run& run);

 private:
  void build_backward_graph();
  void require_ready() const;
  void set_shares(Index batch, Index filled, const std::vector<double>& weights);
  void step(Index batch, Index filled, const Run& run);
  void update(const Run& run);

  Objective objective_;
  Settings optimizer_;
  Index period_;
  // For what lasts from graph to graph.
  Context state_{0, false};
  std::vector<std::pair<TensorPtr, TensorPtr>> sums_;
  std::optional<Updater> updater_;
  // Whether to keep the sums so far, and what to multiply the next gradients by.
  TensorPtr blend_;
  Index waiting_batches_ = 0;
  // In whole batches.
  double waiting_mass_ = 0;

  Context binding_{0, false};
  Tensors tensors_;
  TensorPtr shares_;
  // The part of a batch that `shares_` stands for, with no weights; else 0.
  double shared_part_ = 0;
  std::shared_ptr<ComputeGraph> forward_;
  std::shared_ptr<ComputeGraph> backward_;
  ComputeGraph* chosen_ = nullptr;
};

}  // namespace kiln::context
