#include <algorithm>
#include <random>

#include "cpu/cpu_device.h"
#include "graph/autodiff.h"
#include "graph/control.h"
#include "harness.h"

namespace kiln::test {
namespace {

const TensorType pair_type{DType::f32, {2}};
const TensorType integer_type{DType::i32, {}};

void check_on_both_devices(const Graph& graph, const std::vector<Numbers>& inputs,
                           const std::vector<Numbers>& expected) {
  CHECK((run(graph, inputs, cpu_device()) == expected));
  CHECK((run(graph, inputs, *make_tight_device(1024)) == expected));
}

Graph scaling(double factor) {
  Graph graph;
  graph.output(graph.argument(pair_type) * factor);
  return graph;
}

TEST_CASE("writes leave earlier versions intact") {
  Graph graph;
  const Value a = graph.argument(pair_type);
  const Value b = graph.argument(pair_type);
  const Value c = graph.argument(pair_type);
  graph.write(a, b);
  graph.write(b, a);
  graph.write(c, c + 1);
  graph.output(graph.latest(c) * sum_all(c));
  check_on_both_devices(graph, {{1, 2}, {3, 4}, {5, 6}}, {{3, 4}, {1, 2}, {6, 7}, {66, 77}});
}

TEST_CASE("random graphs with writes agree with the reference") {
  const auto tight = make_tight_device(4096);
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 generator(seed);
    Graph graph;
    Values pool;
    std::vector<Numbers> inputs;
    for (int i = 0; i < 3; ++i) {
      pool.push_back(graph.argument({DType::f32, {18, 18}}));
      inputs.push_back(random_numbers(324, seed * 3 + i));
    }
    const auto pick = [&] {
      return pool[pool.size() - 1 - generator() % std::min(count(pool), 7)];
    };
    for (int step = 0; step < 20; ++step) {
      const Value a = generator() % 4 == 0 ? pool[generator() % 3] : pick();
      const Value b = pick();
      const std::array<Value, 7> choices{tanh(a),
                                         a * b,
                                         (a - b) * 0.5,
                                         swap_last_axes(a),
                                         matmul(a, b) * 0.1,
                                         a - mean(b, {static_cast<Index>(generator() % 2)}),
                                         a * slice(b, 0, 3, 1)};
      pool.push_back(choices[generator() % choices.size()]);
    }
    for (int i = 0; i < 3; ++i) graph.write(pool[i], pick());
    graph.output(pick());
    const std::vector<Numbers> expected = run_reference(graph, inputs);
    for (Device* device : {&cpu_device(), tight.get()}) {
      const std::vector<Numbers> actual = run(graph, inputs, *device);
      for (int i = 0; i < count(expected); ++i) CHECK(error_between(actual[i], expected[i]) < 1e-5);
    }
  }
}

TEST_CASE("an update joins its gradient's kernel and needs no memory") {
  Graph graph;
  const Value w = graph.argument({DType::f32, {64, 64}});
  const Value x = graph.argument({DType::f32, {8, 64}});
  graph.write(w, w - matmul(swap_last_axes(x), x) * 0.1);
  const auto program = compile(graph, cpu_device());
  CHECK(program->steps.size() == 1);
  CHECK(program->scratch_bytes() == 0);
}

TEST_CASE("gradients can be differentiated") {
  Graph graph;
  const Value x = graph.argument(pair_type);
  graph.output(gradients(gradients(x * x * x, {x})[0], {x})[0]);
  check_on_both_devices(graph, {{2, -3}}, {{12, -18}});
}

TEST_CASE("a branch follows its condition") {
  Graph graph;
  const Value condition = graph.argument(integer_type);
  const Value x = graph.argument(pair_type);
  graph.output(branch(condition, {x + 1}, scaling(2), scaling(-1))[0] + x);
  check_on_both_devices(graph, {{5}, {1, 2}}, {{5, 8}});
  check_on_both_devices(graph, {{0}, {1, 2}}, {{-1, -1}});
}

TEST_CASE("a loop runs until its counter is zero") {
  Graph body;
  const Value factor = body.argument(pair_type);
  const Value left = body.argument(integer_type);
  const Value product = body.argument(pair_type);
  body.write(left, cast(cast(left, DType::f32) - 1, DType::i32));
  body.write(product, product * factor);
  Graph graph;
  const Value rounds = graph.argument(integer_type);
  const Value x = graph.argument(pair_type);
  graph.output(loop({x}, {rounds, constant_like(x, 1)}, body)[1]);
  check_on_both_devices(graph, {{4}, {2, 3}}, {{16, 81}});
  check_on_both_devices(graph, {{0}, {2, 3}}, {{1, 1}});
}

TEST_CASE("a segment is specialised for a size read at run time") {
  Graph graph;
  const Value size = graph.argument(integer_type);
  const Value x = graph.argument({DType::f32, {4}});
  graph.output(with_size(size, {x}, {{DType::f32, {}}}, [](Index length) {
    Graph inner;
    inner.output(sum_all(slice(inner.argument({DType::f32, {4}}), 0, 0, length)));
    return inner;
  })[0]);
  check_on_both_devices(graph, {{3}, {1, 2, 3, 4}}, {{6}});
}

TEST_CASE("what a device can't hold or compute is refused") {
  const auto tight = make_tight_device(1024);
  const auto kind_for = [&](const TensorType& type) {
    Graph graph;
    graph.output(exp(graph.argument(type)));
    return error_kind([&] { compile(graph, *tight); });
  };
  CHECK(kind_for({DType::f32, {257}}) == "memory");
  CHECK(kind_for({DType::f64, {2}}) == "device");
}

TEST_CASE("the program cache reuses programs and is bounded") {
  int builds = 0;
  const auto fetch = [&](int key) {
    cached_program(cpu_device(), text("test ", key), [&] {
      ++builds;
      return compile(scaling(key), cpu_device());
    });
  };
  fetch(0);
  fetch(0);
  CHECK(builds == 1);
  for (int key = 1; key <= cached_program_limit; ++key) fetch(key);
  fetch(0);
  CHECK(builds == cached_program_limit + 2);
}

}  // namespace
}  // namespace kiln::test
