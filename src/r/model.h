// From the R lists that describe models and data to the engine's structures.
#pragma once

#include "r/float_array.h"
#include "train/predictor.h"
#include "train/step.h"

namespace kiln::r {

Settings settings_from(SEXP list);
Precision precision_from(SEXP model);
Network network_from(SEXP model);
Goal goal_from(SEXP goal);
// Every layer's weights, in order.
std::vector<FloatArray> weights_from(SEXP model);
std::vector<WeightView> views_of(const std::vector<FloatArray>& arrays);
// A view of the R vectors in `source`, which must outlive it.
Source source_from(SEXP source);

}  // namespace kiln::r
