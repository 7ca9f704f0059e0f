// A model on a device, taken through passes over data in slices of time.
#pragma once

#include <map>

#include "compile/execution.h"
#include "train/data.h"
#include "train/step.h"

namespace kiln {

// With the weights and the optimiser's state, this decides every later step.
struct Progress {
  std::uint64_t seed = 0;
  Index passes = 0;
  Index batches = 0;
  Index updates = 0;
};

class Session {
 public:
  // With `training` false, the optimiser gets no memory.
  Session(TrainingPlan plan, Device& device, bool training, const Progress& progress = {});
  ~Session() { device_.synchronize(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const std::vector<Weight>& weights() const { return weights_; }
  // Array 0 of a weight is its value; the others are the optimiser's state, which starts as zeros.
  int array_count(int weight) const { return count(arrays_[weight]); }
  void write(int weight, int array, const float* from);
  // Throws if the training has left a value that is not finite.
  void read(int weight, int array, float* to);
  const Progress& progress() const { return progress_; }

  struct Pass {
    Range rows;
    Index batch_size;
    bool train;
    bool shuffle;
    double learning_rate;
    // As in StepForm.
    Shape indexed;
  };
  // The data are let go when the pass ends.
  void begin(Dataset data, const Pass& pass);
  // Runs batches for about `seconds`, and returns the rows that remain.
  Index advance(double seconds);
  // Applies gradients that are still waiting for their update.
  void flush();

  // The mean loss since the last call of take_scores().
  double running_loss();
  // The whole loss, then for each output its loss, its metrics and, if ranked, its AUC.
  std::vector<double> take_scores();

 private:
  std::shared_ptr<const Program> program_for(const StepForm& form);
  void reserve(const std::vector<StepForm>& needed);
  Execution& execution_for(const StepForm& form);
  StepForm form_for(Index rows) const;
  void run_batch(std::span<const Index> rows);
  void write_controls(Index accumulated_rows);
  std::vector<double> read_totals();
  void drain_totals();

  TrainingPlan plan_;
  Device& device_;
  Progress progress_;
  std::string key_;
  std::vector<Weight> weights_;
  // Of each input and target, then of the rows' weights.
  Shape widths_;
  // The last axis of each output.
  Shape classes_;

  using Buffers = std::vector<std::unique_ptr<Buffer>>;
  std::vector<Buffers> arrays_;
  Buffers gradient_sums_;
  Buffers batch_;
  Buffers rankings_;
  Buffers totals_;
  std::unique_ptr<Buffer> random_key_;
  std::unique_ptr<Buffer> controls_;
  Index batch_capacity_ = 0;
  std::shared_ptr<const Workspace> workspace_;
  std::map<StepForm, std::unique_ptr<Execution>> executions_;
  std::unique_ptr<Execution> update_;

  Dataset data_;
  Pass pass_{};
  std::vector<Index> order_;
  // Of the batch last run.
  StepForm form_{};
  Execution* execution_ = nullptr;
  Index position_ = 0;
  Index waiting_batches_ = 0;
  Index waiting_rows_ = 0;

  std::vector<double> sums_;
  Index scored_rows_ = 0;
  Index undrained_batches_ = 0;
  std::vector<std::vector<std::array<float, 2>>> ranked_;
};

}  // namespace kiln
