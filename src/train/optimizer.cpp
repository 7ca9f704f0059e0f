// Adam: Kingma and Ba (2015). AdamW: Loshchilov and Hutter (2019). RMSprop: Hinton's notes (2012).
#include "train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace kiln {
namespace {

constexpr double adam_beta1 = 0.9;
constexpr double adam_beta2 = 0.999;
constexpr double rmsprop_alpha = 0.99;
constexpr double denominator_epsilon = 1e-8;

Value written(Value argument, Value contents) {
  argument.graph->write(argument, contents);
  return contents;
}

}  // namespace

Optimizer::Optimizer(const Settings& settings)
    : weight_decay_(settings.number_or("weight_decay", 0)),
      momentum_(settings.number_or("momentum", 0)),
      max_norm_(settings.number_or("max_grad_norm", INFINITY)) {
  constexpr std::array names{"adam", "adamw", "sgd", "rmsprop"};
  const auto* const found = std::ranges::find(names, settings.word("name"));
  if (found == names.end()) {
    fail(ErrorKind::argument, "There is no `optimizer` called \"", settings.word("name"), "\".");
  }
  rule_ = static_cast<Rule>(found - names.begin());
}

int Optimizer::slots() const {
  if (rule_ <= Rule::adamw) return 2;
  return (rule_ == Rule::rmsprop ? 1 : 0) + (momentum_ > 0 ? 1 : 0);
}

Optimizer::Controls Optimizer::controls(double learning_rate, Index step) const {
  // Adam's bias corrections are moved out of the loop over weights and into these two numbers.
  const auto t = static_cast<double>(step);
  const double first = rule_ <= Rule::adamw ? 1 - std::pow(adam_beta1, t) : 1;
  const double second = rule_ <= Rule::adamw ? std::sqrt(1 - std::pow(adam_beta2, t)) : 1;
  return {static_cast<float>(-learning_rate * second / first),
          static_cast<float>(denominator_epsilon * second),
          static_cast<float>(rule_ == Rule::adamw ? -learning_rate * weight_decay_ : weight_decay_),
          1};
}

void Optimizer::append_key(std::string& key) const {
  kiln::append_key(key, std::vector<double>{static_cast<double>(rule_),
                                            weight_decay_ > 0 ? 1.0 : 0.0, momentum_, max_norm_});
}

Value Optimizer::control(Value controls, Control which) {
  return reshape(slice(controls, 0, which, 1), {});
}

Value Optimizer::direction(Value gradient, const Value* state, Value controls) const {
  const auto over_root_mean_square = [&](Value x, Value squares, double kept) {
    const Value mean = written(squares, lerp(squares, gradient * gradient, 1 - kept));
    return x / (sqrt(mean) + control(controls, epsilon));
  };
  if (rule_ <= Rule::adamw) {
    const Value mean = written(state[0], lerp(state[0], gradient, 1 - adam_beta1));
    return over_root_mean_square(mean, state[1], adam_beta2);
  }
  Value step = gradient;
  if (rule_ == Rule::rmsprop) step = over_root_mean_square(gradient, *state++, rmsprop_alpha);
  return momentum_ > 0 ? written(*state, madd(*state, momentum_, step)) : step;
}

void Optimizer::update(const Values& weights, Values gradients, const Values& state,
                       Value controls) const {
  if (std::isfinite(max_norm_) && !weights.empty()) {
    Value squares;
    for (const Value g : gradients) squares = squares ? squares + sum_all(g * g) : sum_all(g * g);
    const Value scale = min(max_norm_ / sqrt(squares), 1);
    for (Value& gradient : gradients) gradient = gradient * scale;
  }
  // Last layers first, while their gradients' inputs are still in cache.
  for (int i = count(weights) - 1; i >= 0; --i) {
    Value weight = weights[i];
    if (weight_decay_ > 0) {
      Value& decayed = rule_ == Rule::adamw ? weight : gradients[i];
      decayed = madd(weight, control(controls, decay), decayed);
    }
    const Value step = direction(gradients[i], state.data() + Index{i} * slots(), controls);
    written(weights[i], madd(step, control(controls, step_size), weight));
  }
}

}  // namespace kiln
