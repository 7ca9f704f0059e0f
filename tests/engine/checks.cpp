#include <cmath>

#include "cases.h"
#include "cpu/cpu_device.h"
#include "graph/autodiff.h"

namespace kiln::test {

std::vector<Numbers> inputs_for(const Case& test) {
  std::vector<Numbers> inputs;
  for (const Shape& shape : test.inputs) {
    inputs.push_back(random_numbers(element_count(shape), inputs.size() + 1));
  }
  return inputs;
}

Graph graph_for(const Case& test, const Case::Build& build, DType dtype, bool differentiate) {
  Graph graph;
  Values inputs;
  for (const Shape& shape : test.inputs) inputs.push_back(graph.argument({dtype, shape}));
  const Value y = build(inputs);
  graph.output(y);
  if (!differentiate) return graph;
  const Index size = element_count(y.shape());
  const Value position = iota(graph, dtype, size) * (1 / static_cast<double>(size + 1));
  const Value score = sum_all(y * reshape(position - 0.3, y.shape()));
  graph.output(score);
  for (const Value gradient : gradients(score, inputs)) graph.output(gradient);
  return graph;
}

void check_close(const std::vector<Numbers>& actual, const std::vector<Numbers>& expected,
                 double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (int output = 0; output < count(actual); ++output) {
    CAPTURE(output);
    // The score is a long sum that mostly cancels.
    CHECK(error_between(actual[output], expected[output]) < tolerance * (output == 1 ? 100 : 1));
  }
}

std::vector<Numbers> expected_for(const Case& test, const std::vector<Numbers>& inputs) {
  std::vector<Numbers> expected =
      run(graph_for(test, test.build, DType::f64, true), inputs, cpu_device());
  const Case::Build& definition = test.definition ? test.definition : test.build;
  expected[0] = run_reference(graph_for(test, definition, DType::f64, false), inputs)[0];
  return expected;
}

void check_functions(Device& device, DType dtype, Allowance (*allowed)(Fn)) {
  Numbers points{0, INFINITY, -INFINITY, NAN, 88.5, 709.5, 1, -1};
  for (int i = -2000; i < 500; ++i)
    points.push_back(static_cast<float>(std::pow(1.02, i) * (i % 2 == 0 ? 1 : -1)));
  Graph graph;
  const Value x = graph.argument({dtype, {count(points)}});
  std::vector<Fn> functions;
  for (int index = 0; index < function_count; ++index) {
    if (const auto fn = static_cast<Fn>(index); arity_of(fn) == 1) {
      functions.push_back(fn);
      graph.output(apply(fn, {x}));
    }
  }
  const std::vector<Numbers> results = run(graph, {points}, device);
  for (int index = 0; index < count(functions); ++index) {
    const Fn fn = functions[index];
    std::string wrong;
    for (int i = 0; i < count(points) && wrong.size() < 200; ++i) {
      const double actual = results[index][i];
      double exact = evaluate(fn, points[i]);
      if (dtype == DType::f32) exact = static_cast<float>(exact);
      const bool close = std::isfinite(exact) &&
                         std::fabs(actual - exact) <=
                             allowed(fn).relative * std::fabs(exact) + allowed(fn).absolute;
      if (!close && actual != exact && !(std::isnan(exact) && std::isnan(actual)))
        wrong += text(" ", points[i], " gives ", actual, ", not ", exact, ";");
    }
    CHECK_MESSAGE(wrong.empty(), text(name_of(fn), " ", name_of(dtype), " ", device.name(), wrong));
  }
}

}  // namespace kiln::test
