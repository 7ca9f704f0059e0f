// Update rules as elementwise graph, which the compiler fuses with each gradient's kernel.
#pragma once

#include "train/settings.h"

namespace kiln {

class Optimizer {
 public:
  // What changes from step to step without recompiling.
  enum Control { step_size, epsilon, decay, gradient_scale, control_count };
  using Controls = std::array<double, control_count>;

  // `name` (adam, adamw, sgd or rmsprop), `weight_decay`, `momentum` and `max_grad_norm`;
  // for Adam, `beta1`, `beta2` and `eps`.
  explicit Optimizer(const Settings& settings);

  // Arrays of state for each weight, which start as zeros.
  int slots() const;
  // For update number `step`, from 1.
  Controls controls(double learning_rate, Index step) const;
  void append_key(std::string& key) const;

  // The new weight, then its new state.
  Values step(Value weight, Value gradient, Values state, Value controls) const;
  // Writes each weight and its `slots()` consecutive values of `state`.
  void update(const Values& weights, Values gradients, const Values& state, Value controls) const;
  static Value control(Value controls, Control which);

 private:
  enum class Rule : std::uint8_t { adam, adamw, sgd, rmsprop };
  Value direction(Value gradient, Values& state, Value controls) const;

  Rule rule_;
  double weight_decay_;
  double momentum_;
  double max_norm_;
  double beta1_;
  double beta2_;
  double epsilon_;
};

}  // namespace kiln
