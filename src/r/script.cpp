#include "r/script.h"

#include <algorithm>

namespace kiln::r {
namespace {

// Between a model's row-major values and tensors, whose axes are reversed.
Value reversed(Value x) {
  Axes order = axes_between(0, x.rank());
  std::ranges::reverse(order);
  return tensor::with_rank(transpose(x, order), 2);
}

// A script that holds for any number of rows: each parameter is p + slope * rows + inverse / rows.
struct SizedScript {
  explicit SizedScript(SEXP script)
      : steps(script_from(field(script, "steps"))),
        result(shape(field(script, "result")).at(0) - 1) {
    for (SEXP step : elements(field(script, "steps"))) {
      slopes.push_back(numbers(field(step, "slope")));
      inverses.push_back(numbers(field(step, "inverse")));
    }
  }

  Value build(Values arguments, Value key) const {
    const auto rows = static_cast<double>(arguments[0].extent(0));
    std::vector<tensor::ScriptStep> sized = steps;
    for (int i = 0; i < count(sized); ++i) {
      sized[i].dtype = arguments[0].dtype();
      for (int j = 0; j < count(slopes[i]); ++j) {
        sized[i].parameters.at(j) += slopes[i][j] * rows + inverses[i].at(j) / rows;
      }
    }
    for (Value& argument : arguments) argument = reversed(argument);
    return reversed(tensor::replay(sized, *arguments[0].graph, arguments, key).at(result));
  }

  std::vector<tensor::ScriptStep> steps;
  Index result;
  std::vector<tensor::Numbers> slopes;
  std::vector<tensor::Numbers> inverses;
};

}  // namespace

std::vector<tensor::ScriptStep> script_from(SEXP steps) {
  std::vector<tensor::ScriptStep> script;
  for (SEXP step : elements(steps)) {
    Shape operands = shape(field(step, "operands"));
    for (Index& id : operands) --id;
    script.push_back({word(field(step, "name")), operands, numbers(field(step, "parameters")),
                      word(field(step, "dtype")) == "f32" ? DType::f32 : DType::f64});
  }
  return script;
}

Traced traced_from(SEXP function) {
  SEXP training = field(function, "training");
  SEXP otherwise = field(function, "script");
  return {[scripts = std::array{SizedScript(otherwise),
                                SizedScript(training == R_NilValue ? otherwise : training)}](
              const Values& arguments, Value key) {
            return scripts[key ? 1 : 0].build(arguments, key);
          },
          word(field(function, "identity"))};
}

}  // namespace kiln::r
