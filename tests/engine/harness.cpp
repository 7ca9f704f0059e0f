#include "harness.h"

#include <cmath>
#include <random>

namespace kiln::test {
namespace {

template <class Action>
void with_type(DType dtype, const Action& action) {
  if (dtype == DType::f32) return action(float{});
  if (dtype == DType::f64) return action(double{});
  if (dtype == DType::i32) return action(std::int32_t{});
  action(std::int64_t{});
}

}  // namespace

std::vector<Numbers> run(const Graph& graph, const std::vector<Numbers>& inputs, Device& device,
                         const CompileOptions& options) {
  return run(compile(graph, device, options), inputs);
}

std::vector<Numbers> run(const std::shared_ptr<const Program>& program,
                         const std::vector<Numbers>& inputs) {
  const Graph& graph = program->graph;
  Device& device = *program->device;
  std::vector<std::unique_ptr<Buffer>> buffers;
  std::vector<Address> addresses;
  for (int i = 0; i < count(graph.arguments()); ++i) {
    const TensorType& type = graph.type(graph.arguments()[i].initial);
    buffers.push_back(device.allocate(type.bytes()));
    addresses.push_back({buffers.back().get()});
    with_type(type.dtype, [&]<class T>(T) {
      std::vector<T> values(element_count(type.shape), 777);
      if (i < count(inputs)) values.assign(inputs[i].begin(), inputs[i].end());
      device.write(addresses.back(), values.data(), type.bytes());
    });
  }
  Execution execution(program, addresses);
  execution.run();
  std::vector<Numbers> outputs;
  for (int i = 0; i < count(graph.arguments()); ++i) {
    if (!graph.arguments()[i].written()) continue;
    const TensorType& type = graph.type(graph.arguments()[i].initial);
    with_type(type.dtype, [&]<class T>(T) {
      std::vector<T> values(element_count(type.shape));
      device.read(addresses[i], values.data(), type.bytes());
      outputs.emplace_back(values.begin(), values.end());
    });
  }
  return outputs;
}

Numbers random_numbers(Index count, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  Numbers numbers(count);
  for (double& x : numbers) x = static_cast<double>(generator() >> 40) / (1 << 23) - 1;
  return numbers;
}

double error_between(const Numbers& actual, const Numbers& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double scale = 1;
  double worst = 0;
  for (int i = 0; i < count(actual); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (!std::isfinite(actual[i] - expected[i])) return INFINITY;
    scale = std::max(scale, std::fabs(expected[i]));
    worst = std::max(worst, std::fabs(actual[i] - expected[i]));
  }
  return worst / scale;
}

}  // namespace kiln::test
