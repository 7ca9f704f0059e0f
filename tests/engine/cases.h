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

}  // namespace kiln::test
