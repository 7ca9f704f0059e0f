// A traced function as a list of steps. Each step's results take the next numbers, from 0.
//
// Besides the operations, a step may be:
//   input     the next of the script's inputs
//   literal   its parameters are its rank, its `dim` and its values
//   key       a random key
//   gradient  of its first operand, for each of the others
#pragma once

#include "tensor/operation.h"

namespace kiln::tensor {

struct ScriptStep {
  std::string name;
  std::vector<Index> operands;
  Numbers parameters;
  DType dtype;
};

// Every value that the steps make. `key` may be empty, which fixes the random draws.
Values replay(const std::vector<ScriptStep>& steps, Graph& graph, const Values& inputs,
              Value key = {});

}  // namespace kiln::tensor
