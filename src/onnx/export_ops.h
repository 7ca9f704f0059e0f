// The engine's ops as ONNX's, where the number of rows plays no part.
#pragma once

#include "graph/graph.h"
#include "onnx/export_writer.h"

namespace kiln::onnx {

// Operands may still have to be broadcast against each other.
std::string write_function(ModelWriter& out, Fn fn, DType dtype,
                           const ModelWriter::Names& operands);

// For a convolution, a pooling or a recurrence.
std::string write_layer(ModelWriter& out, const Graph& graph, const Node& node,
                        const ModelWriter::Names& inputs);

}  // namespace kiln::onnx
