// A model's forward pass as an ONNX file that takes any number of rows.
#pragma once

#include "train/predictor.h"

namespace kiln::onnx {

// An input or output. Outside the model its numbers are x * scale + center, if those are given.
struct Port {
  std::string name;
  DType dtype;
  std::vector<double> center;
  std::vector<double> scale;
};

void save(const Network& network, const std::vector<WeightView>& weights,
          const std::vector<Port>& inputs, const std::vector<Port>& outputs,
          const std::string& path);

}  // namespace kiln::onnx
