// Minimises a tensor over the parameters that it depends on.
#pragma once

#include "context/compute_graph.h"

namespace kiln::context {

struct Minimum {
  double value;
  Index iterations;
  // "converged", "max_iter" or "line_search".
  const char* status;
};

// The settings are those of ggml_opt(), whose help describes them.
Minimum minimize(const TensorPtr& objective, const Arguments& given, const Placement& placement);

}  // namespace kiln::context
