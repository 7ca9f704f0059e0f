#include "train/session.h"

#include <chrono>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/random.h"

namespace kiln {
namespace {

// Totals are summed in f32 on the device for this many batches, then in f64 here.
constexpr Index drain_interval = 64;
// A generator may give a new batch size every time.
constexpr int execution_limit = 16;
constexpr Index float_bytes = sizeof(float);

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
  for (int i = 0; i < plan_.total_count(); ++i) totals_.push_back(zeros(float_bytes));
  random_key_ = zeros(sizeof(std::uint64_t));
  controls_ = zeros(Optimizer::control_count * float_bytes);
  sums_.assign(totals_.size(), 0);
  ranked_.resize(std::ranges::count(plan_.goals, true, &Goal::ranked));
}

void Session::write(int weight, int array, const float* from) {
  device_.write({arrays_[weight][array].get()}, from, bytes_of(weights_[weight]));
}

void Session::read(int weight, int array, float* to) {
  const Index bytes = bytes_of(weights_[weight]);
  device_.read({arrays_[weight][array].get()}, to, bytes);
  if (!std::all_of(to, to + bytes / float_bytes, [](float x) { return std::isfinite(x); })) {
    fail_diverged();
  }
}

StepForm Session::form_for(Index rows) const {
  const StepKind training = plan_.accumulation > 1 ? StepKind::accumulate : StepKind::train;
  return {pass_.train ? training : StepKind::evaluate, rows, data_.size() == widths_.size(),
          pass_.indexed};
}

std::shared_ptr<const Program> Session::program_for(const StepForm& form) {
  std::string key = "step" + key_;
  append_key(key, Shape{static_cast<Index>(form.kind), form.rows, form.weighted});
  append_key(key, form.indexed);
  return cached_program(device_, key, [&] {
    return compile(step_graph(plan_, form), device_, {.flush_denormals = true});
  });
}

// Makes the batch buffers and the one shared workspace large enough for the coming steps.
void Session::reserve(const std::vector<StepForm>& needed) {
  if (std::ranges::all_of(needed, [&](const StepForm& s) { return executions_.contains(s); }))
    return;
  if (count(executions_) >= execution_limit) executions_.clear();
  for (const StepForm& form : needed) executions_[form] = nullptr;
  std::vector<std::shared_ptr<const Program>> programs;
  std::vector<const Program*> pointers;
  for (auto& [form, execution] : executions_) {
    execution = nullptr;
    programs.push_back(program_for(form));
    pointers.push_back(programs.back().get());
    batch_capacity_ = std::max(batch_capacity_, form.rows);
  }
  workspace_ = nullptr;
  batch_.clear();
  rankings_.clear();
  workspace_ = std::make_shared<Workspace>(device_, pointers);
  for (const Index width : widths_)
    batch_.push_back(device_.allocate(batch_capacity_ * width * float_bytes));
  while (rankings_.size() < ranked_.size()) {
    rankings_.push_back(device_.allocate(batch_capacity_ * 2 * float_bytes));
  }
}

Execution& Session::execution_for(const StepForm& form) {
  std::unique_ptr<Execution>& execution = executions_.at(form);
  if (execution) return *execution;
  std::vector<Address> arguments;
  append(arguments, std::span(batch_).first(data_.size()));
  arguments.insert(arguments.end(), {{random_key_.get()}, {controls_.get()}});
  append(arguments, totals_);
  for (const Buffers& arrays : arrays_) arguments.push_back({arrays[0].get()});
  append(arguments, rankings_);
  for (const Buffers& arrays : arrays_) {
    if (form.kind == StepKind::train) append(arguments, std::span(arrays).subspan(1));
  }
  if (form.kind == StepKind::accumulate) append(arguments, gradient_sums_);
  execution = std::make_unique<Execution>(program_for(form), arguments, workspace_);
  return *execution;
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
  if (pass.train && pass.shuffle) shuffle(order_, derive_key(~progress_.seed, progress_.passes));
  if (pass.train) ++progress_.passes;
  const Index last = (pass.rows.size() - 1) % pass.batch_size + 1;
  reserve({form_for(std::min(pass.batch_size, pass.rows.size())), form_for(last)});
}

void Session::write_controls(Index accumulated_rows) {
  std::array<float, Optimizer::control_count> controls{};
  std::ranges::copy(plan_.optimizer.controls(pass_.learning_rate, ++progress_.updates),
                    controls.begin());
  controls[Optimizer::gradient_scale] = 1 / static_cast<float>(accumulated_rows);
  device_.write({controls_.get()}, controls.data(), sizeof controls);
}

void Session::run_batch(std::span<const Index> rows) {
  if (position_ == 0 || form_.rows != count(rows)) {
    form_ = form_for(count(rows));
    execution_ = &execution_for(form_);
  }
  const StepForm& form = form_;
  for (int i = 0; i < count(data_); ++i) data_[i]->load(device_, {batch_[i].get()}, rows);
  if (pass_.train) {
    const std::uint64_t key = derive_key(progress_.seed, progress_.batches++);
    device_.write({random_key_.get()}, &key, sizeof key);
  }
  if (form.kind == StepKind::train) write_controls(1);
  execution_->run();
  if (form.kind == StepKind::accumulate) {
    waiting_rows_ += form.rows;
    if (++waiting_batches_ == plan_.accumulation) flush();
  }
  for (int i = 0; i < count(ranked_); ++i) {
    ranked_[i].resize(scored_rows_ + form.rows);
    device_.read({rankings_[i].get()}, &ranked_[i][scored_rows_], form.rows * 2 * float_bytes);
  }
  scored_rows_ += form.rows;
  if (++undrained_batches_ == drain_interval) drain_totals();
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
  write_controls(waiting_rows_);
  update_->run();
  waiting_batches_ = waiting_rows_ = 0;
}

Index Session::advance(double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  const auto total = static_cast<Index>(order_.size());
  while (position_ < total) {
    const Index rows = std::min(pass_.batch_size, total - position_);
    run_batch(std::span(order_).subspan(position_, rows));
    position_ += rows;
    if (Clock::now() >= deadline) break;
  }
  if (position_ == total) data_.clear();
  return total - position_;
}

std::vector<double> Session::read_totals() {
  std::vector<double> sums = sums_;
  for (int i = 0; i < count(totals_); ++i) {
    float total = 0;
    device_.read({totals_[i].get()}, &total, float_bytes);
    sums[i] += total;
  }
  if (pass_.train && !std::isfinite(sums[0])) fail_diverged();
  return sums;
}

void Session::drain_totals() {
  sums_ = read_totals();
  for (const auto& total : totals_) device_.zero({total.get()}, float_bytes);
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
