#include "train/session.h"

#include <chrono>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "core/random.h"

namespace kiln {
namespace {

// Totals are summed in f32 on the device for this many batches, then in f64 here.
constexpr Index drain_interval = 256;
// A device is given about this much work ahead, so that an interrupt need not wait long.
constexpr double queued_seconds = 0.05;
constexpr Index drawn_rows_limit = 1 << 20;
// A generator may give a new batch size every time.
constexpr int execution_limit = 16;

Index bytes_of(const Weight& weight) { return TensorType{DType::f32, weight.shape}.bytes(); }

[[noreturn]] void fail_diverged() {
  fail(ErrorKind::diverged,
       "Training diverged: the loss or a weight is no longer finite. Lower `learning_rate`, set "
       "`max_grad_norm`, or scale `x` and `y`.");
}

// Fisher and Yates's shuffle.
void shuffle(std::vector<Index>& order, std::uint64_t key) {
  for (auto i = static_cast<Index>(order.size()) - 1; i > 0; --i) {
    std::swap(order[i], order[derive_key(key, i) % (i + 1)]);
  }
}

void append(std::vector<Address>& addresses, std::span<const std::unique_ptr<Buffer>> buffers) {
  for (const auto& buffer : buffers) addresses.push_back({buffer.get()});
}

}  // namespace

Session::Session(TrainingPlan plan, Device& device, bool training, const Progress& progress)
    : plan_(std::move(plan)), device_(device), progress_(progress), key_(plan_.key()) {
  if (plan_.rank >= 0) plan_.accumulation = std::numeric_limits<Index>::max();
  const Description description = describe(plan_.network);
  if (plan_.goals.size() != plan_.network.outputs.size()) {
    fail(ErrorKind::argument, "Each output needs one `loss`.");
  }
  weights_ = description.weights;
  for (const Shape& shape : plan_.network.inputs) widths_.push_back(element_count(shape));
  for (int i = 0; i < count(plan_.goals); ++i) {
    const Shape& given = plan_.goals[i].target_shape;
    const Shape& output = given.empty() ? description.shapes[plan_.network.outputs[i]] : given;
    widths_.push_back(element_count(output));
    classes_.push_back(output.back());
  }
  widths_.push_back(1);

  const auto arrays_of = [&](const Weight& weight) {
    return 1 + (training && weight.trained ? plan_.optimizer.slots() : 0);
  };
  Index bytes = 0;
  for (const Weight& weight : weights_) bytes += bytes_of(weight) * arrays_of(weight);
  // The fitted model is a second copy.
  require_memory(bytes * (training ? 2 : 1), "`model`");
  const auto zeros = [&](Index size) {
    std::unique_ptr<Buffer> buffer = device.allocate(size);
    device.zero({buffer.get()}, size);
    return buffer;
  };
  for (const Weight& weight : weights_) {
    Buffers& arrays = arrays_.emplace_back();
    for (int i = 0; i < arrays_of(weight); ++i) arrays.push_back(zeros(bytes_of(weight)));
    if (training && weight.trained && plan_.accumulation > 1) {
      gradient_sums_.push_back(zeros(bytes_of(weight)));
    }
  }
  totals_ = zeros(plan_.total_count() * device.limits().alignment);
  random_keys_ = zeros(drain_interval * sizeof(std::uint64_t));
  controls_ = zeros(drain_interval * Optimizer::control_count * float_bytes);
  cursor_ = zeros(float_bytes);
  sums_.assign(plan_.total_count(), 0);
  ranked_.resize(std::ranges::count(plan_.goals, true, &Goal::ranked));
}

void Session::write(int weight, int array, const float* from) {
  device_.write({arrays_[weight][array].get()}, from, bytes_of(weights_[weight]));
}

void Session::draw(int weight, std::uint64_t seed) {
  constexpr Index step = staged_bytes / float_bytes;
  const Index size = element_count(weights_[weight].shape);
  for (Index first = 0; first < size; first += step) {
    const Range part{first, std::min(size, first + step)};
    device_.write_with({arrays_[weight][0].get(), first * float_bytes}, part.size() * float_bytes,
                       [&](std::byte* to) {
                         initialize(weights_[weight], weight, seed, part,
                                    reinterpret_cast<float*>(to));
                       });
  }
}

void Session::read(int weight, int array, float* to) {
  const Index bytes = bytes_of(weights_[weight]);
  device_.read({arrays_[weight][array].get()}, to, bytes);
  const int tasks = tasks_for(bytes, 1 << 18);
  parallel(tasks, [&](int task) {
    const Range part = share(bytes / float_bytes, task, tasks);
    if (!all_finite(to + part.begin, part.size())) fail_diverged();
  });
}

Session::Use Session::use_for(Index rows) const {
  const StepKind training = plan_.accumulation > 1 ? StepKind::accumulate : StepKind::train;
  Use use{{pass_.train ? training : StepKind::evaluate, rows, data_.size() == widths_.size(),
           pass_.indexed},
          {}};
  if (std::ranges::none_of(data_, &Table::resident)) return use;
  for (const auto& table : data_) {
    use.form.drawn.push_back(table->resident() != nullptr ? 1 : 0);
    use.tables.push_back(table->resident() != nullptr ? table : nullptr);
  }
  return use;
}

std::shared_ptr<const Program> Session::program_for(const StepForm& form) {
  std::string key = "step" + key_;
  append_key(key, Shape{static_cast<Index>(form.kind), form.rows, form.weighted});
  append_key(key, form.indexed);
  append_key(key, form.drawn);
  return cached_program(device_, key, [&] {
    return compile(step_graph(plan_, form), device_,
                   {.flush_denormals = true, .precision = plan_.precision});
  });
}

// Makes the batch buffers and the one shared workspace large enough for the coming steps.
void Session::reserve(const std::vector<Use>& needed) {
  if (std::ranges::all_of(needed, [&](const Use& use) { return executions_.contains(use); }))
    return;
  if (count(executions_) >= execution_limit) executions_.clear();
  for (const Use& use : needed) executions_[use] = nullptr;
  std::vector<std::shared_ptr<const Program>> programs;
  std::vector<const Program*> pointers;
  for (auto& [use, execution] : executions_) {
    execution = nullptr;
    programs.push_back(program_for(use.form));
    pointers.push_back(programs.back().get());
    batch_capacity_ = std::max(batch_capacity_, use.form.rows);
  }
  workspace_ = nullptr;
  batch_.clear();
  rankings_.clear();
  workspace_ = std::make_shared<Workspace>(device_, pointers);
  for (int i = 0; i < count(widths_); ++i) {
    const bool loaded = std::ranges::any_of(executions_, [&](const auto& entry) {
      return i >= count(entry.first.tables) || !entry.first.tables[i];
    });
    batch_.push_back(loaded ? device_.allocate(batch_capacity_ * widths_[i] * float_bytes)
                            : nullptr);
  }
  while (rankings_.size() < ranked_.size()) {
    rankings_.push_back(device_.allocate(batch_capacity_ * 2 * float_bytes));
  }
  if (!device_.limits().separate_memory) return;
  const Index rows =
      std::min(batch_capacity_ * drain_interval, std::max(batch_capacity_, drawn_rows_limit));
  drawn_rows_ = device_.allocate(rows * size_of(DType::i32));
}

std::vector<Address> Session::arguments_for(const Use& use) const {
  std::vector<Address> arguments;
  if (!use.tables.empty()) arguments = {{cursor_.get()}, {drawn_rows_.get()}};
  for (int i = 0; i < count(data_); ++i)
    arguments.push_back({data_[i]->resident() != nullptr ? data_[i]->resident() : batch_[i].get()});
  arguments.insert(arguments.end(), {{random_keys_.get()}, {controls_.get()}});
  for (int i = 0; i < count(sums_); ++i) arguments.push_back(total(i));
  for (const Buffers& arrays : arrays_) arguments.push_back({arrays[0].get()});
  append(arguments, rankings_);
  for (const Buffers& arrays : arrays_) {
    if (use.form.kind == StepKind::train) append(arguments, std::span(arrays).subspan(1));
  }
  if (use.form.kind == StepKind::accumulate) append(arguments, gradient_sums_);
  return arguments;
}

Execution& Session::execution_for(const Use& use) {
  std::unique_ptr<Execution>& execution = executions_.at(use);
  if (!execution)
    execution = std::make_unique<Execution>(program_for(use.form), arguments_for(use), workspace_);
  return *execution;
}

// Ranks shuffle and drop out independently.
std::uint64_t Session::own_seed() const {
  return plan_.rank > 0 ? derive_key(progress_.seed, -plan_.rank) : progress_.seed;
}

void Session::begin(Dataset data, const Pass& pass) {
  bool fits = pass.batch_size >= 1 && pass.rows.begin >= 0 && pass.rows.size() > 0 &&
              count(data) >= count(widths_) - 1 && count(data) <= count(widths_) &&
              pass.indexed.size() == classes_.size();
  for (int i = 0; fits && i < count(data); ++i) {
    const int output = i - count(plan_.network.inputs);
    const bool indexed = output >= 0 && output < count(classes_) && pass.indexed[output] != 0;
    fits = data[i]->width() * (indexed ? classes_[output] : 1) == widths_[i] &&
           data[i]->rows() >= pass.rows.end;
  }
  if (!fits) fail(ErrorKind::shape, "The data do not match the model.");
  data_ = std::move(data);
  pass_ = pass;
  position_ = 0;
  order_.resize(pass.rows.size());
  std::iota(order_.begin(), order_.end(), pass.rows.begin);
  if (pass.train && pass.shuffle) shuffle(order_, derive_key(~own_seed(), progress_.passes));
  if (pass.train) ++progress_.passes;
  if (pass.train && plan_.rank >= 0) return;
  const Index last = (pass.rows.size() - 1) % pass.batch_size + 1;
  reserve({use_for(std::min(pass.batch_size, pass.rows.size())), use_for(last)});
}

void Session::write_controls(Index updates, Index accumulated_rows) {
  device_.write_with(
      {controls_.get()}, updates * Optimizer::control_count * float_bytes, [&](std::byte* staged) {
        auto* controls = reinterpret_cast<float*>(staged);
        for (Index i = 0; i < updates; ++i, controls += Optimizer::control_count) {
          std::ranges::copy(plan_.optimizer.controls(pass_.learning_rate, ++progress_.updates),
                            controls);
          controls[Optimizer::gradient_scale] = 1 / static_cast<float>(accumulated_rows);
        }
      });
}

// Batches go together when the host has nothing to do between them.
Index Session::batches_at_once(Index rows) const {
  if (!ranked_.empty() || !std::ranges::all_of(data_, &Table::resident)) return 1;
  const Index before_update = pass_.train && plan_.accumulation > 1
                                  ? plan_.accumulation - waiting_batches_
                                  : drain_interval;
  return std::min({(static_cast<Index>(order_.size()) - position_) / rows, before_update,
                   drain_interval - undrained_batches_, queue_limit_ - queued_,
                   std::max<Index>(1, drawn_rows_limit / rows)});
}

// Sends the device what the next batches need.
void Session::supply(Index batches, Index rows) {
  const auto chosen = std::span(order_).subspan(position_, batches * rows);
  for (int i = 0; i < count(data_); ++i) {
    if (data_[i]->resident() == nullptr) data_[i]->load(device_, {batch_[i].get()}, chosen);
  }
  if (!form_.drawn.empty()) {
    device_.zero({cursor_.get()}, float_bytes);
    device_.write_with({drawn_rows_.get()}, count(chosen) * size_of(DType::i32),
                       [&](std::byte* staged) {
                         std::ranges::copy(chosen, reinterpret_cast<std::int32_t*>(staged));
                       });
  }
  if (!pass_.train) return;
  device_.write_with({random_keys_.get()}, batches * size_of(DType::i64), [&](std::byte* staged) {
    std::generate_n(reinterpret_cast<std::uint64_t*>(staged), batches,
                    [&] { return derive_key(own_seed(), progress_.batches++); });
  });
  if (form_.kind == StepKind::train) write_controls(batches, 1);
}

void Session::run_batches(Index batches, Index rows) {
  if (position_ == 0 || form_.rows != rows) {
    const Use use = use_for(rows);
    form_ = use.form;
    execution_ = &execution_for(use);
  }
  const StepForm& form = form_;
  supply(batches, rows);
  for (Index i = 0; i < batches; ++i) execution_->run();
  position_ += batches * rows;
  if (form.kind == StepKind::accumulate) {
    waiting_rows_ += batches * rows;
    if ((waiting_batches_ += batches) == plan_.accumulation) flush();
  }
  for (int i = 0; i < count(ranked_); ++i) {
    ranked_[i].resize(scored_rows_ + form.rows);
    device_.read({rankings_[i].get()}, &ranked_[i][scored_rows_], form.rows * 2 * float_bytes);
  }
  scored_rows_ += batches * rows;
  if ((undrained_batches_ += batches) == drain_interval) drain_totals();
}

// Timing decides only when the host waits, which changes no result.
void Session::pace(Index batches) {
  if ((queued_ += batches) < queue_limit_) return;
  device_.synchronize();
  const Clock::time_point now = Clock::now();
  const double taken = std::chrono::duration<double>(now - last_wait_).count();
  queue_limit_ = static_cast<Index>(
      std::clamp(static_cast<double>(queued_) * queued_seconds / (taken + 1e-9), 1.0, 4096.0));
  queued_ = 0;
  last_wait_ = now;
}

void Session::flush() {
  if (waiting_batches_ == 0) return;
  if (!update_) {
    std::vector<Address> arguments{{controls_.get()}};
    for (int i = 0; i < count(weights_); ++i) {
      if (weights_[i].trained) arguments.push_back({arrays_[i][0].get()});
    }
    for (const Buffers& arrays : arrays_) append(arguments, std::span(arrays).subspan(1));
    append(arguments, gradient_sums_);
    update_ = std::make_unique<Execution>(
        compile(update_graph(plan_.optimizer, weights_), device_, {.flush_denormals = true}),
        arguments);
  }
  write_controls(1, waiting_rows_);
  update_->run();
  waiting_batches_ = waiting_rows_ = 0;
}

Index Session::advance(double seconds) {
  last_wait_ = Clock::now();
  queued_ = 0;
  const auto deadline = last_wait_ + std::chrono::duration<double>(seconds);
  const auto all_rows = static_cast<Index>(order_.size());
  while (position_ < all_rows) {
    const Index rows = std::min(pass_.batch_size, all_rows - position_);
    const Index batches = batches_at_once(rows);
    run_batches(batches, rows);
    pace(batches);
    if (Clock::now() >= deadline) break;
  }
  if (position_ == all_rows) data_.clear();
  return all_rows - position_;
}

std::vector<KernelTime> Session::profile() {
  const Use use = use_for(std::min(pass_.batch_size, pass_.rows.size()));
  form_ = use.form;
  supply(1, form_.rows);
  const CompileOptions apart{
      .flush_denormals = true, .precision = plan_.precision, .schedule = false};
  return time_kernels(compile(step_graph(plan_, form_), device_, apart), arguments_for(use));
}

std::vector<double> Session::read_totals() {
  const Index spacing = total(1).offset / float_bytes;
  std::vector<float> totals(count(sums_) * spacing);
  device_.read(total(0), totals.data(), count(totals) * float_bytes);
  std::vector<double> sums = sums_;
  for (int i = 0; i < count(sums); ++i) sums[i] += totals[i * spacing];
  if (pass_.train && !std::isfinite(sums[0])) fail_diverged();
  return sums;
}

void Session::drain_totals() {
  sums_ = read_totals();
  device_.zero(total(0), total(count(sums_)).offset);
  undrained_batches_ = 0;
}

double Session::running_loss() {
  const std::vector<double> sums = read_totals();
  return sums[0] / sums[1];
}

std::vector<double> Session::take_scores() {
  drain_totals();
  const double mass = sums_[1];
  std::vector<double> scores{sums_[0] / mass};
  auto sum = sums_.begin() + 2;
  auto pairs = ranked_.begin();
  for (const Goal& goal : plan_.goals) {
    scores.push_back(*sum++ / mass);
    for (int i = 0; i < count(goal.metrics); ++i)
      scores.push_back(*sum++ / static_cast<double>(scored_rows_));
    if (!goal.ranked) continue;
    scores.push_back(std::isnan(scores[0]) ? NAN : area_under_curve(std::move(*pairs)));
    pairs++->clear();
  }
  std::ranges::fill(sums_, 0);
  scored_rows_ = 0;
  return scores;
}

}  // namespace kiln
