#pragma once

#include "harness.h"

namespace kiln::test {

// One list serves every device, instruction set, type and pass, and the gradient check.
struct Case {
  using Build = std::function<Value(const Values&)>;
  std::string name;
  std::vector<Shape> inputs;
  Build build;
  // What the reference runs, if not `build`.
  Build definition{};
};

const std::vector<Case>& kernel_cases();

std::vector<Numbers> inputs_for(const Case& test);
// Outputs the case's result and, with `differentiate`, a score of it and the score's gradients.
Graph graph_for(const Case& test, const Case::Build& build, DType dtype, bool differentiate);
// The reference's result, then the CPU's gradients in f64, which finite differences check.
std::vector<Numbers> expected_for(const Case& test, const std::vector<Numbers>& inputs);
void check_close(const std::vector<Numbers>& actual, const std::vector<Numbers>& expected,
                 double tolerance);

struct Allowance {
  double relative;
  double absolute;
};
// Each function of one operand against the C library's, from tiny to large, with infinities and
// NaN.
void check_functions(Device& device, DType dtype, Allowance (*allowed)(Fn));

}  // namespace kiln::test
