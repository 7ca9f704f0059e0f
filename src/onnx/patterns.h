// Functions that exporters spell out in several operators, found by their structure.
#pragma once

#include "graph/graph.h"

namespace kiln::onnx {

// A shorter form of what `node` computes from `inputs`, or no value.
Value recognized(const Node& node, const Values& inputs);

}  // namespace kiln::onnx
