#include "tensor/operation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace kiln::tensor {
namespace {

std::map<std::string, Operation, std::less<>>& operations() {
  static std::map<std::string, Operation, std::less<>> table;
  return table;
}

void require_broadcast(Value a, Value b) {
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    if (a.extent(-back) == b.extent(-back) || a.extent(-back) == 1 || b.extent(-back) == 1)
      continue;
    fail(ErrorKind::shape, "Can't combine ", dim_text(a.shape()), " with ", dim_text(b.shape()),
         ": along axis ", back, " they must be equal, or one must be 1.");
  }
}

}  // namespace

Values Operation::apply(Values inputs, const Numbers& parameters, DType dtype) const {
  if (inputs.empty() || (operands >= 0 && count(inputs) != operands)) {
    fail(ErrorKind::argument, "`", name, "` has the wrong number of operands.");
  }
  for (int i = kind == indexed ? 1 : 0; i < count(inputs); ++i) {
    inputs[i] = cast(inputs[i], dtype);
    for (int j = 0; kind == elementwise && j < i; ++j) require_broadcast(inputs[j], inputs[i]);
  }
  Values outputs = build(inputs, parameters);
  for (Value& output : outputs) output = with_rank(cast(output, dtype), 2);
  return outputs;
}

void define(Operation operation) {
  const std::string name = operation.name;
  operations().emplace(name, std::move(operation));
}

void define(const char* name, int operands, Operation::Kind kind,
            std::function<Value(const Values&, const Numbers&)> build) {
  define({name, operands, kind, [build = std::move(build)](const Values& x, const Numbers& p) {
            return Values{build(x, p)};
          }});
}

const Operation& operation_named(std::string_view name) {
  [[maybe_unused]] static const bool defined =
      (define_arithmetic(), define_arrays(), define_networks(), true);
  const auto found = operations().find(name);
  if (found == operations().end()) fail(ErrorKind::argument, "Tensors have no `", name, "`.");
  return found->second;
}

std::string dim_text(const Shape& shape) { return describe(Shape(shape.rbegin(), shape.rend())); }

Shape shape_from(const Numbers& dim) {
  Shape shape;
  for (const double extent : dim) {
    if (!(extent >= 0 && extent < 0x1p31 && extent == std::floor(extent))) {
      fail(ErrorKind::shape, "An axis can't have ", extent, " elements.");
    }
    shape.insert(shape.begin(), static_cast<Index>(extent));
  }
  return shape;
}

Value with_rank(Value x, int rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), std::max(0, rank - x.rank()), 1);
  return reshape(x, shape);
}

int engine_axis(Value x, double axis) {
  if (!(axis >= 1 && axis <= x.rank())) {
    fail(ErrorKind::shape, "A tensor of ", dim_text(x.shape()), " has no axis ", axis, ".");
  }
  return x.rank() - static_cast<int>(axis);
}

double parameter(const Numbers& parameters, int index) {
  if (index >= count(parameters)) fail(ErrorKind::argument, "An operation lacks a parameter.");
  return parameters[index];
}

}  // namespace kiln::tensor
