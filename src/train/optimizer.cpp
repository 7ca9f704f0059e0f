// Adam: Kingma and Ba (2015). AdamW: Loshchilov and Hutter (2019). RMSprop: Hinton's notes (2012).
#include "train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace kiln {

Optimizer::Optimizer(const Settings& settings)
    : weight_decay_(settings.number_or("weight_decay", 0)),
      momentum_(settings.number_or("momentum", 0)),
      max_norm_(settings.number_or("max_grad_norm", INFINITY)),
      beta1_(settings.number_or("beta1", 0.9)),
      beta2_(settings.number_or("beta2", settings.word("name") == "rmsprop" ? 0.99 : 0.999)),
      epsilon_(settings.number_or("eps", 1e-8)) {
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
  const double first = rule_ <= Rule::adamw ? 1 - std::pow(beta1_, t) : 1;
  const double second = rule_ <= Rule::adamw ? std::sqrt(1 - std::pow(beta2_, t)) : 1;
  return {-learning_rate * second / first, epsilon_ * second,
          rule_ == Rule::adamw ? -learning_rate * weight_decay_ : weight_decay_, 1};
}

void Optimizer::append_key(std::string& key) const {
  kiln::append_key(
      key, std::vector<double>{static_cast<double>(rule_), weight_decay_ > 0 ? 1.0 : 0.0, momentum_,
                               max_norm_, beta1_, beta2_});
}

Value Optimizer::control(Value controls, Control which) {
  return reshape(slice(controls, 0, which, 1), {});
}

Value Optimizer::direction(Value gradient, Values& state, Value controls) const {
  const auto over_root_mean_square = [&](Value x, Value& squares) {
    squares = lerp(squares, gradient * gradient, 1 - beta2_);
    return x / (sqrt(squares) + control(controls, epsilon));
  };
  if (rule_ <= Rule::adamw) {
    state[0] = lerp(state[0], gradient, 1 - beta1_);
    return over_root_mean_square(state[0], state[1]);
  }
  const Value step = rule_ == Rule::rmsprop ? over_root_mean_square(gradient, state[0]) : gradient;
  if (momentum_ > 0) state.back() = madd(state.back(), momentum_, step);
  return momentum_ > 0 ? state.back() : step;
}

Values Optimizer::step(Value weight, Value gradient, Values state, Value controls) const {
  if (count(state) != slots()) fail(ErrorKind::argument, "The optimiser's state is incomplete.");
  if (weight_decay_ > 0) {
    Value& decayed = rule_ == Rule::adamw ? weight : gradient;
    decayed = madd(weight, control(controls, decay), decayed);
  }
  const Value change = direction(gradient, state, controls);
  state.insert(state.begin(), madd(change, control(controls, step_size), weight));
  return state;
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
    const auto own = state.begin() + Index{i} * slots();
    const Values updated = step(weights[i], gradients[i], {own, own + slots()}, controls);
    controls.graph->write(weights[i], updated[0]);
    for (int slot = 0; slot < slots(); ++slot) controls.graph->write(own[slot], updated[slot + 1]);
  }
}

}  // namespace kiln
