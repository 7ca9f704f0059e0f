// What a graph costs, by count and by the clock.
#pragma once

#include "compile/execution.h"

namespace kiln {

// Multiplications and additions, with one for each element of the lighter ops.
double flops_of(const Graph& graph);

struct KernelTime {
  int label;
  Op op;
  // The names of the functions fused with it.
  std::string fused;
  Shape shape;
  double flops;
  double seconds;
};

// Runs each kernel several times in turn, so what the program writes is left meaningless.
std::vector<KernelTime> time_kernels(const std::shared_ptr<const Program>& program,
                                     const std::vector<Address>& arguments);

}  // namespace kiln
