// Losses and metrics of one output, each as one value for every row of a batch.
#pragma once

#include <map>

#include "train/network.h"

namespace kiln {

// What one output is trained toward.
struct Goal {
  // `name`, `weight`, and `delta` or `quantile` where the loss has one.
  Settings loss;
  // From accuracy, mae and mse; these are summed on the device.
  std::vector<std::string> metrics{};
  // Whether to keep each row's score and label, for the area under the ROC curve.
  bool ranked = false;
  // Functions of the target and the output, by the name of the loss or metric that each is.
  std::map<std::string, Traced> functions{};
  // For a user's loss, targets may have any shape.
  Shape target_shape{};
};

class Comparison {
 public:
  // `target` has the output's shape, or a last axis of one that holds class numbers from 0.
  Comparison(const Goal& goal, const Signal& output, Value target);

  Value loss() const;
  Value metric(const std::string& name) const;
  // [rows, 2]: a score that rises with the second class's probability, and the true label.
  Value ranking() const;

 private:
  bool indexed() const {
    return goal_.target_shape.empty() && target_.shape() != output_.value.shape();
  }
  Value row_means(Value x) const;
  Value by_function(const Traced& function) const;
  Value log_probabilities() const;
  Value binary_loss() const;
  Value correct() const;

  const Goal& goal_;
  std::string name_;
  Signal output_;
  Value target_;
  // The target with classes spread out to one column each.
  Value expected_;
};

// Area under the ROC curve of (score, label) pairs, with ties counted as half.
double area_under_curve(std::vector<std::array<float, 2>> pairs);

}  // namespace kiln
