// Scripts as R holds them: lists of steps, each with `name`, `operands` from 1, `parameters`,
// `dtype`.
#pragma once

#include "r/bridge.h"
#include "tensor/script.h"
#include "train/network.h"

namespace kiln::r {

std::vector<tensor::ScriptStep> script_from(SEXP steps);
// A layer, loss or metric. It sees arrays as R users do, with samples first.
Traced traced_from(SEXP function);

}  // namespace kiln::r
