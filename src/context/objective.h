// The losses of ggml's optimiser. Each is a mean or a sum of terms: one for each row in
// cross-entropy, and otherwise one for each element.
#pragma once

#include "context/samples.h"

namespace kiln::context {

class Objective {
 public:
  // Takes `loss_type`.
  explicit Objective(const Arguments& given);

  bool has_labels() const { return kind_ >= Kind::cross_entropy; }
  bool has_classes() const { return kind_ == Kind::cross_entropy; }
  bool is_weighted() const { return kind_ == Kind::weighted_mse; }
  bool is_sum() const { return kind_ == Kind::sum; }
  Settings settings() const { return Settings().set("loss_type", {static_cast<double>(kind_)}); }

  // The elements of `outputs` that make one term.
  Index term_width(const Tensor& outputs) const;
  // Throws unless `outputs` has terms and labels for each of `batch` samples.
  void require_fit(const Tensor& outputs, const Samples& samples, Index batch) const;

  // From [terms, width] to [terms].
  Value terms(Value outputs, Value labels) const;
  Value correct(Value outputs, Value labels) const;

 private:
  // In the order of ggml's constants.
  enum class Kind : std::uint8_t { mean, sum, cross_entropy, mse, weighted_mse };
  Kind kind_;
};

// The settings of kiln::Optimizer for the argument `optimizer`.
Settings optimizer_settings(const Arguments& given);

}  // namespace kiln::context
