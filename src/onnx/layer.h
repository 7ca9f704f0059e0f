// A model as a layer of one of kiln's own, where its weights can be trained.
#pragma once

#include "graph/graph.h"
#include "onnx/model.h"

namespace kiln::onnx {

struct LayerParts {
  // An ONNX model with one output and no external data. Its inputs are those that the output needs,
  // then the weights.
  std::string skeleton;
  Strings inputs;
  Strings weight_names;
  Arrays weights;
};
LayerParts split_for_layer(Bytes bytes, const ExternalData& external, const std::string& output);

// Adds a skeleton's output to the graph of `arguments`. With `channels_last`, inputs and an output
// of four axes have their channels last, where the model has them second.
Value build_layer(Bytes skeleton, const Values& arguments, int inputs, bool channels_last);

}  // namespace kiln::onnx
