// The numbers, names and symbols that ggml gives to ops.
#pragma once

#include "context/operation.h"
#include "context/public_types.h"

namespace kiln::context {

// Each throws an argument error for a number that is no op's.
const std::string& op_name(Index op);
const std::string& op_symbol(Index op);
const std::string& unary_op_name(Index op);

// The op of ggml's that does a tensor's job, or the nearest.
ggml_op op_number(const Tensor& tensor);
// The name of the op that makes it, in capitals.
std::string op_description(const Tensor& tensor);

}  // namespace kiln::context
