// The operations on users' tensors. Each is only a recipe for graph, so one definition serves eager
// calls, the tape and compiled functions.
//
// A tensor's shape is R's `dim` reversed, which needs no copy. Parameters and messages use R's
// order and count axes from 1; shapes have at least two axes.
#pragma once

#include <string_view>

#include "core/error.h"
#include "graph/ops.h"

namespace kiln::tensor {

using Numbers = std::vector<double>;

struct Operation {
  enum Kind : std::uint8_t {
    general,
    // Operands broadcast against each other.
    elementwise,
    // The first operand holds indices or a key, so keeps its own type.
    indexed
  };
  std::string name;
  // -1 for any number but none.
  int operands;
  Kind kind;
  std::function<Values(const Values&, const Numbers&)> build;

  // Converts the operands to `dtype` first.
  Values apply(Values inputs, const Numbers& parameters, DType dtype) const;
};

void define(Operation operation);
// For the usual case of one result.
void define(const char* name, int operands, Operation::Kind kind,
            std::function<Value(const Values&, const Numbers&)> build);
const Operation& operation_named(std::string_view name);

// Called once, before the first lookup.
void define_arithmetic();
void define_arrays();
void define_networks();

// Between shapes and R's `dim`.
std::string dim_text(const Shape& shape);
Shape shape_from(const Numbers& dim);
// Appends axes of one element to R's `dim`.
Value with_rank(Value x, int rank);
// The engine's axis for one of R's.
int engine_axis(Value x, double axis);
// Throws if there is no such parameter.
double parameter(const Numbers& parameters, int index);

Value log_sum_exp(Value x, const Axes& axes);

}  // namespace kiln::tensor
