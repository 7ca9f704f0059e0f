#include "tensor/script.h"

#include "graph/autodiff.h"

namespace kiln::tensor {
namespace {

[[noreturn]] void fail_damaged() { fail(ErrorKind::argument, "A traced function is damaged."); }

Value literal_of(Graph& graph, const ScriptStep& step) {
  const Numbers& p = step.parameters;
  if (!(parameter(p, 0) >= 0 && p[0] < count(p))) fail_damaged();
  const auto first = p.begin() + 1 + static_cast<Index>(p[0]);
  const TensorType type{step.dtype, shape_from({p.begin() + 1, first})};
  return p.end() - first == 1 ? constant(graph, *first, type)
                              : literal(graph, {first, p.end()}, type);
}

}  // namespace

Values replay(const std::vector<ScriptStep>& steps, Graph& graph, const Values& inputs, Value key) {
  Values values;
  auto next_input = inputs.begin();
  for (const ScriptStep& step : steps) {
    Values operands;
    for (const Index id : step.operands) {
      if (id < 0 || id >= count(values)) fail_damaged();
      operands.push_back(values[id]);
    }
    Values results;
    if (step.name == "input") {
      if (next_input == inputs.end()) fail_damaged();
      results = {*next_input++};
    } else if (step.name == "literal") {
      results = {literal_of(graph, step)};
    } else if (step.name == "key") {
      // Each use gets a key of its own.
      results = {uniform(key ? key : constant(graph, 0, {DType::i64, {}}), count(values),
                         {DType::f64, {1, 1}}) *
                 0x1p24};
    } else if (step.name == "gradient" && !operands.empty()) {
      results = gradients(operands[0], {operands.begin() + 1, operands.end()});
    } else {
      results = operation_named(step.name).apply(operands, step.parameters, step.dtype);
    }
    values.insert(values.end(), results.begin(), results.end());
  }
  return values;
}

}  // namespace kiln::tensor
