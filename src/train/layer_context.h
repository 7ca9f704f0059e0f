// What a layer's builder works with. A new layer is a builder and a row in one of the tables.
#pragma once

#include <span>

#include "core/error.h"
#include "train/network.h"

namespace kiln {

class LayerContext {
 public:
  LayerContext(const Network& network, int index, Forward& pass, Value key);

  const Settings& config() const { return layer_.config; }
  bool training() const { return static_cast<bool>(key_); }
  bool trainable() const { return owner_.trainable; }
  int input_count() const { return count(layer_.parents); }
  Signal input(int index = 0) const;
  // The input, which must have `axes` axes after the batch, described as in `layout`.
  Value input_with(int axes, const char* layout) const;
  bool is_only_reader() const;
  bool follows_an_input() const { return layer_.parents[0] < count(network_.inputs); }

  // A weight with the layer's penalties, and its initialiser if it names one.
  Value kernel(const std::string& name, const Shape& shape, Initializer usual);
  Value weight(const std::string& name, const Shape& shape, std::vector<double> values);
  // No value when `use_bias` is false.
  Value bias(const std::string& name, Index size);
  // A weight that the optimiser leaves alone.
  Value statistic(const std::string& name, const Shape& shape, std::vector<double> values);
  // Fresh draws from [0, 1) at each training step.
  Value random(const Shape& shape);
  // Adds a custom layer's weights and calls its function.
  Value run_function();
  // Applies the layer's `activation`.
  Signal activated(Value x, Value mask = {}) const;

 private:
  Value add_weight(Weight weight);

  const Network& network_;
  int index_;
  const Layer& layer_;
  const Layer& owner_;
  Forward& pass_;
  Value key_;
  int weights_taken_ = 0;
  int draws_ = 0;
};

inline constexpr std::array activation_names{"linear", "softmax",    "sigmoid", "exponential",
                                             "relu",   "leaky_relu", "elu",     "gelu",
                                             "silu",   "tanh",       "softplus"};
Signal activate(const std::string& name, Value x);
Value dropout(LayerContext& context, Value x, double rate);
// x [..., features] by kernel [features, units].
Value project(Value x, Value kernel, Value bias);
// Rows of `table` at positions held as floats; a negative one gives zeros.
Value rows_at(Value table, Value positions);
Value as_indices(Value positions, Index rows);

inline Initializer glorot(Index fan_in, Index fan_out) {
  return {"glorot_uniform", {}, fan_in, fan_out};
}

struct LayerType {
  const char* name;
  Signal (*build)(LayerContext&);
};
std::span<const LayerType> basic_layers();
std::span<const LayerType> image_layers();
std::span<const LayerType> sequence_layers();

}  // namespace kiln
