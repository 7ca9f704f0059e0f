#include "context/trainer.h"

#include <cmath>

#include "context/access.h"

namespace kiln::context {

void Scores::add_batch(Index samples, double loss, bool is_sum) {
  const double mass = is_sum ? 1 : static_cast<double>(samples);
  const double surprise = loss - mean_;
  is_sum_ = is_sum;
  samples_ += samples;
  ++batches_;
  mass_ += mass;
  mean_ += surprise * mass / mass_;
  squares_ += mass * surprise * (loss - mean_);
}

void Scores::add_classes(std::span<const double> predicted, Index correct) {
  predictions_.insert(predictions_.end(), predicted.begin(), predicted.end());
  correct_ += correct;
}

std::array<double, 2> Scores::loss() const {
  if (batches_ == 0) return {NAN, NAN};
  const auto batches = static_cast<double>(batches_);
  const double scale = is_sum_ ? batches : 1;
  return {mean_ * scale, batches_ < 2 ? NAN : std::sqrt(squares_ / mass_ / (batches - 1)) * scale};
}

std::array<double, 2> Scores::accuracy() const {
  const auto total = static_cast<double>(predictions_.size());
  if (total == 0) return {NAN, NAN};
  const double share = static_cast<double>(correct_) / total;
  return {share, total < 2 ? NAN : std::sqrt(share * (1 - share) / (total - 1))};
}

Trainer::Trainer(const Arguments& given)
    : objective_(given),
      optimizer_(optimizer_settings(given)),
      period_(given.whole("opt_period", 1)),
      blend_(state_.tensor(DType::f32, {2})) {}

void Trainer::free_tensors() {
  binding_.reset();
  state_.reset();
}

void Trainer::bind(const TensorPtr& inputs, const TensorPtr& outputs,
                   const std::vector<TensorPtr>& others) {
  if (!is_float(outputs->dtype())) fail(ErrorKind::type, "`outputs` must hold floats, not i32.");
  Context binding(0, false);
  Tensors made{inputs, outputs, nullptr, nullptr, nullptr, nullptr};
  const DType dtype = working_dtype(outputs->dtype());
  const TensorPtr shares =
      binding.tensor(dtype, {outputs->elements() / objective_.term_width(*outputs)});
  std::vector<Source> sources{{"a", outputs}, {"shares", shares}};
  if (objective_.has_labels()) {
    made.labels = binding.tensor(dtype, outputs->ne);
    sources.push_back({"labels", made.labels});
  }
  const auto forward = ComputeGraph::make(binding);
  for (const TensorPtr& other : others) forward->expand(other);
  if (objective_.has_classes()) {
    made.predictions = record(binding, *find_operation("argmax"), {{"a", outputs}}, {});
    made.correct = record(binding, *find_operation("opt_correct"), sources, objective_.settings());
    forward->expand(made.predictions);
    forward->expand(made.correct);
  }
  made.loss = record(binding, *find_operation("opt_loss"), sources, objective_.settings());
  forward->expand(made.loss);
  binding_.reset();
  binding_ = std::move(binding);
  tensors_ = made;
  shares_ = shares;
  shared_part_ = 0;
  forward_ = forward;
  backward_ = nullptr;
  chosen_ = nullptr;
}

TensorPtr Trainer::summed_gradient(const TensorPtr& parameter) const {
  for (const auto& [known, sum] : sums_) {
    if (known == parameter) return sum;
  }
  return nullptr;
}

void Trainer::reset(bool optimizer) {
  for (const auto& pair : sums_) fill(*pair.second, 0);
  waiting_batches_ = 0;
  waiting_mass_ = 0;
  if (optimizer && updater_) updater_->restart();
}

void Trainer::build_backward_graph() {
  if (!updater_) updater_.emplace(state_, optimizer_);
  const auto sum_for = [&](const TensorPtr& parameter) {
    if (TensorPtr known = summed_gradient(parameter)) return known;
    TensorPtr sum = state_.tensor(working_dtype(parameter->dtype()), parameter->ne);
    updater_->add(parameter, sum);
    sums_.emplace_back(parameter, sum);
    return sum;
  };
  backward_ = build_backward(binding_, *forward_, sum_for, blend_);
}

void Trainer::prepare(bool backward) {
  if (!forward_) {
    fail(ErrorKind::argument,
         "The optimiser has no graph: give one to `ggml_opt_prepare_alloc()` first.");
  }
  if (backward && !backward_) build_backward_graph();
  chosen_ = (backward ? backward_ : forward_).get();
}

void Trainer::require_ready() const {
  if (chosen_ == nullptr) fail(ErrorKind::argument, "Call `ggml_opt_alloc()` first.");
  chosen_->require_live();
  tensors_.inputs->require_live();
}

// Samples from `filled` on are repeats, which count for nothing.
void Trainer::set_shares(Index batch, Index filled, const std::vector<double>& weights) {
  const double part = static_cast<double>(filled) / static_cast<double>(batch);
  if (weights.empty() && part == shared_part_) return;
  const Index each = shares_->elements() / batch;
  const double share = objective_.is_sum() ? 1 : 1 / static_cast<double>(filled * each);
  std::vector<double> shares(shares_->elements(), 0);
  for (Index i = 0; i < filled * each; ++i)
    shares[i] = weights.empty() ? share : share * weights[i / each];
  write_elements(*shares_, 0, shares);
  shared_part_ = weights.empty() ? part : 0;
}

void Trainer::step(Index batch, Index filled, const Run& run) {
  const bool trains = chosen_ == backward_.get();
  const double mass =
      objective_.is_sum() ? 1 : static_cast<double>(filled) / static_cast<double>(batch);
  if (trains) {
    // A graph need not use every parameter that earlier ones did.
    if (waiting_batches_ == 0 && backward_->gradients.size() < sums_.size()) reset(false);
    const double factor = objective_.is_sum() ? 1 : mass / static_cast<double>(period_);
    write_elements(*blend_, 0, std::array{waiting_batches_ > 0 ? 1.0 : 0.0, factor});
  }
  chosen_->compute(run.placement);
  const double loss = read_all(*tensors_.loss)[0];
  if (trains && !std::isfinite(loss)) {
    reset(false);
    fail(ErrorKind::diverged,
         "The loss is not finite. Check the data, scale them, or lower the learning rate.");
  }
  if (run.scores != nullptr) run.scores->add_batch(filled, loss, objective_.is_sum());
  if (run.scores != nullptr && objective_.has_classes()) {
    const std::vector<double> predicted = read_all(*tensors_.predictions);
    run.scores->add_classes(std::span(predicted).first(predicted.size() / batch * filled),
                            static_cast<Index>(read_all(*tensors_.correct)[0]));
  }
  if (!trains) return;
  waiting_mass_ += mass;
  if (++waiting_batches_ == period_) update(run);
}

void Trainer::update(const Run& run) {
  if (waiting_batches_ == 0) return;
  updater_->step(run.learning_rate, run.placement,
                 objective_.is_sum() ? 1 : static_cast<double>(period_) / waiting_mass_);
  waiting_batches_ = 0;
  waiting_mass_ = 0;
}

void Trainer::evaluate(const Run& run) {
  require_ready();
  const Index batch = tensors_.outputs->elements() / tensors_.outputs->ne[0];
  set_shares(batch, batch, {});
  step(batch, batch, run);
}

Index Trainer::evaluate_from(Samples& samples, Range places, const Run& run) {
  require_ready();
  const Index batch = samples.batch_size(*tensors_.inputs);
  objective_.require_fit(*tensors_.outputs, samples, batch);
  const Range taken{places.begin, std::min(places.end, places.begin + batch)};
  samples.copy_rows(*samples.data(), taken, *tensors_.inputs);
  if (tensors_.labels) samples.copy_rows(*samples.labels(), taken, *tensors_.labels);
  set_shares(
      batch, taken.size(),
      objective_.is_weighted() ? samples.rows(*samples.weights(), taken) : std::vector<double>{});
  step(batch, taken.size(), run);
  if (taken.end == places.end && chosen_ == backward_.get()) update(run);
  return taken.size();
}

}  // namespace kiln::context
