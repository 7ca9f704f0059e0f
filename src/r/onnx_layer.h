// The function of a layer that was made from an ONNX model.
#pragma once

#include "r/bridge.h"
#include "train/network.h"

namespace kiln::r {

Traced onnx_layer_from(SEXP function);

}  // namespace kiln::r
