// A model on a device, taken through passes over data in slices of time.
#pragma once

#include <chrono>
#include <map>

#include "compile/profile.h"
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
  ~Session() { device_.retire(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const std::vector<Weight>& weights() const { return weights_; }
  // Array 0 of a weight is its value; the others are the optimiser's state, which starts as zeros.
  int array_count(int weight) const { return count(arrays_[weight]); }
  void write(int weight, int array, const float* from);
  void draw(int weight, std::uint64_t seed);
  // Throws if the training has left a value that is not finite.
  void read(int weight, int array, float* to);
  const Progress& progress() const { return progress_; }
  const Device& device() const { return device_; }
  bool is_training() const { return pass_.train; }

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

  // Sessions can share a fit. Each then has a `rank` in its plan, takes a pass one step() at a
  // time,
  // and is given everyone's summed gradients before an update() for all their rows.
  enum class Shared : std::uint8_t { gradients, statistics };
  void step(Index rows);
  void update(Index rows, double learning_rate);
  Index size_of_shared(Shared part) const;
  void read_shared(Shared part, double* to);
  void write_shared(Shared part, const double* from);
  // What take_scores() works from.
  std::vector<double> take_tally();
  void add_tally(const std::vector<double>& tally);

  // Times each kernel of the pass's first step by itself, which spoils the weights.
  std::vector<KernelTime> profile();

 private:
  using Clock = std::chrono::steady_clock;
  // An execution is bound to the tables on the device that it draws from.
  struct Use {
    StepForm form;
    Dataset tables;
    auto operator<=>(const Use&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  std::shared_ptr<const Program> program_for(const StepForm& form);
  void reserve(const std::vector<Use>& needed);
  std::vector<Address> arguments_for(const Use& use) const;
  Execution& execution_for(const Use& use);
  Use use_for(Index rows) const;
  Index batches_at_once(Index rows) const;
  void supply(Index batches, Index rows);
  void run_batches(Index batches, Index rows);
  void pace(Index batches);
  void write_controls(Index updates, Index accumulated_rows);
  Address total(int index) const { return {totals_.get(), index * device_.limits().alignment}; }
  std::vector<double> read_totals();
  void drain_totals();
  struct Stored {
    Buffer* buffer;
    Index size;
  };
  std::vector<Stored> stored(Shared part) const;
  std::uint64_t own_seed() const;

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
  std::unique_ptr<Buffer> totals_;
  // For the batches that are submitted together.
  std::unique_ptr<Buffer> random_keys_;
  std::unique_ptr<Buffer> controls_;
  std::unique_ptr<Buffer> drawn_rows_;
  std::unique_ptr<Buffer> cursor_;
  Index batch_capacity_ = 0;
  std::shared_ptr<const Workspace> workspace_;
  std::map<Use, std::unique_ptr<Execution>> executions_;
  std::unique_ptr<Execution> update_;
  std::vector<float> narrow_;

  Dataset data_;
  Pass pass_{};
  std::vector<Index> order_;
  // Of the batch last run.
  StepForm form_{};
  Execution* execution_ = nullptr;
  Index position_ = 0;
  Index waiting_batches_ = 0;
  Index waiting_rows_ = 0;
  // Batches that may be queued on the device, and those that have been since `last_wait_`.
  Index queue_limit_ = 1;
  Index queued_ = 0;
  Clock::time_point last_wait_;

  std::vector<double> sums_;
  Index scored_rows_ = 0;
  Index undrained_batches_ = 0;
  std::vector<std::vector<std::array<float, 2>>> ranked_;
};

}  // namespace kiln
