#include "train/losses.h"

#include <algorithm>

#include "core/error.h"

namespace kiln {
namespace {

// For probabilities whose logits are not known.
Value safe_log(Value p) { return log(max(p, 1e-7)); }

}  // namespace

Comparison::Comparison(const Goal& goal, const Signal& output, Value target)
    : goal_(goal),
      name_(goal.loss.word("name")),
      output_(output),
      target_(target),
      expected_(target) {
  if (output.link == Link::identity) output_.logits = output.value;
  if (indexed()) {
    expected_ = equal(iota(*target.graph, target.dtype(), output.value.extent(-1)), target);
  }
}

// Averages all but the batch axis, over real steps only.
Value Comparison::row_means(Value x) const {
  const Shape rows{x.extent(0)};
  if (!output_.mask) return reshape(mean(x, axes_between(1, x.rank())), rows);
  const Value steps = reshape(mean(x, axes_between(2, x.rank())), output_.mask.shape());
  return reshape(sum(gate(steps, output_.mask), {1}) / max(sum(output_.mask, {1}), 1), rows);
}

// One number stands for every row.
Value Comparison::by_function(const Traced& function) const {
  const Value y = function.build({expected_, output_.value}, {});
  const Index rows = target_.extent(0);
  if (y.extent(0) == rows) {
    const bool by_step = output_.mask && y.extent(1) == output_.mask.extent(1);
    return by_step ? row_means(y) : reshape(mean(y, axes_between(1, y.rank())), {rows});
  }
  if (element_count(y.shape()) != 1)
    fail(ErrorKind::shape, "A loss or metric must be one number, or have a row for each sample.");
  return broadcast(reshape(y, {}), {rows});
}

Value Comparison::log_probabilities() const {
  if (output_.link == Link::sigmoid) return log_softmax(-softplus(-output_.logits));
  return log_softmax(output_.link == Link::other ? safe_log(output_.value) : output_.logits);
}

Value Comparison::binary_loss() const {
  if (output_.link == Link::identity || output_.link == Link::sigmoid) {
    return softplus(output_.logits) - output_.logits * expected_;
  }
  const Value p = output_.value;
  const Value log_p = output_.link == Link::softmax ? log_probabilities() : safe_log(p);
  // Of two classes, each is the other's complement.
  const bool paired = output_.link == Link::softmax && p.extent(-1) == 2;
  return -lerp(paired ? sum(log_p, {p.rank() - 1}) - log_p : safe_log(1 - p), log_p, expected_);
}

Value Comparison::loss() const {
  if (goal_.functions.contains(name_)) return metric(name_);
  const Value y = output_.value;
  if (name_.ends_with("categorical_crossentropy")) {
    const Value log_p = log_probabilities();
    return -row_means(sum(log_p * expected_, {y.rank() - 1}));
  }
  if (name_ == "binary_crossentropy") return row_means(binary_loss());
  if (name_ == "poisson") {
    const Value log_rate = output_.link == Link::exponential ? output_.logits : safe_log(y);
    return row_means(y - expected_ * log_rate);
  }
  if (name_ == "mse" || name_ == "mae") return metric(name_);
  const Value error = expected_ - y;
  if (name_ == "huber") {
    const Value size = abs(error);
    const Value near = min(size, goal_.loss.number("delta"));
    return row_means(near * (size - near * 0.5));
  }
  if (name_ == "quantile")
    return row_means(error * (goal_.loss.number("quantile") - less(error, 0)));
  fail(ErrorKind::argument, "There is no `loss` called \"", name_, "\".");
}

Value Comparison::correct() const {
  const bool logits = output_.link != Link::other;
  const bool binary = name_ == "binary_crossentropy" && output_.link != Link::softmax;
  if (binary || output_.value.extent(-1) == 1) {
    const bool signs = output_.link == Link::identity || output_.link == Link::sigmoid;
    const Value guess = signs ? less(0, output_.logits) : less(0.5, output_.value);
    return equal(guess, less(0.5, expected_));
  }
  const Value truth = indexed() ? target_ : argmax(target_);
  return equal(argmax(logits ? output_.logits : output_.value), truth);
}

Value Comparison::metric(const std::string& name) const {
  if (goal_.functions.contains(name)) return by_function(goal_.functions.at(name));
  if (name == "accuracy") return row_means(correct());
  const Value error = output_.value - expected_;
  if (name == "mae") return row_means(abs(error));
  if (name == "mse") return row_means(error * error);
  fail(ErrorKind::argument, "There is no metric called \"", name, "\".");
}

Value Comparison::ranking() const {
  const Value y = output_.link == Link::other ? output_.value : output_.logits;
  if (y.rank() != 2 || y.extent(1) > 2) {
    fail(ErrorKind::shape, "The \"auc\" in `metrics` needs an output of one or two columns.");
  }
  if (y.extent(1) == 1) return concat({y, expected_}, 1);
  return concat({slice(y, 1, 1, 1) - slice(y, 1, 0, 1), slice(expected_, 1, 1, 1)}, 1);
}

double area_under_curve(std::vector<std::array<float, 2>> pairs) {
  std::ranges::sort(pairs);
  double negatives = 0;
  double positives = 0;
  double area = 0;
  for (auto tie = pairs.begin(); tie != pairs.end();) {
    double tied_negatives = 0;
    double tied_positives = 0;
    const float score = (*tie)[0];
    do {
      ++((*tie)[1] > 0.5F ? tied_positives : tied_negatives);
    } while (++tie != pairs.end() && (*tie)[0] == score);
    area += tied_positives * (negatives + tied_negatives / 2);
    negatives += tied_negatives;
    positives += tied_positives;
  }
  return area / (positives * negatives);
}

}  // namespace kiln
