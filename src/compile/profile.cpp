#include "compile/profile.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"

namespace kiln {
namespace {

double node_flops(const Graph& graph, const Node& node) {
  const auto shape = [&](int input) -> const Shape& {
    return graph.type(node.inputs[input]).shape;
  };
  const auto size = [](const Shape& of) { return static_cast<double>(element_count(of)); };
  const auto per_column = [&](const Shape& of) {
    return size(of) / static_cast<double>(std::max<Index>(of.back(), 1));
  };
  const Shape& result = graph.type(node.outputs[0]).shape;
  const double pooled = node.op == Op::pooled_conv || node.op == Op::pooled_kernel_grad
                            ? size({node.ints[10], node.ints[11]})
                            : 1;
  switch (node.op) {
    case Op::matmul:
    case Op::library_product:
      return 2 * size(result) * static_cast<double>(shape(0).back());
    case Op::conv:
    case Op::grouped_conv:
    case Op::pooled_conv:
      return 2 * size(result) * pooled * per_column(shape(1));
    case Op::conv_input_grad:
    case Op::recurrence:
    case Op::scan:
      return 2 * per_column(shape(0)) * size(shape(1));
    case Op::conv_kernel_grad:
    case Op::pooled_kernel_grad:
      return 2 * size(result) * pooled * per_column(shape(1));
    case Op::recurrence_grad:
      return 4 * per_column(shape(2)) * size(shape(1));
    case Op::scan_grad:
      return 2 * size(result) * static_cast<double>(shape(1).back());
    case Op::reduce:
      return size(node.ints);
    default:
      const bool free = node.op <= Op::constant || (node.op >= Op::reshape && node.op <= Op::slice);
      return free ? 0 : size(result);
  }
}

std::string fused_names(const Node& node) {
  std::string names;
  for (int i = 0; node.body && i < count(node.body->instructions); ++i)
    names += text(i == 0 ? "" : " ", name_of(node.body->instructions[i].fn));
  return names;
}

// Enough repeats to hide the cost of waiting, and the best of three such timings.
double seconds_for(Device& device, const Launch& launch, bool flush_denormals) {
  using Clock = std::chrono::steady_clock;
  const auto timed = [&](const Sequence& sequence) {
    const Clock::time_point start = Clock::now();
    device.submit(sequence);
    device.synchronize();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  const double once = timed(*device.record({launch}, flush_denormals));
  const int repeats = static_cast<int>(std::clamp(4e-3 / (once + 1e-9), 1.0, 100.0));
  const auto sequence = device.record(std::vector(repeats, launch), flush_denormals);
  return std::min({timed(*sequence), timed(*sequence), timed(*sequence)}) / repeats;
}

}  // namespace

double flops_of(const Graph& graph) {
  double total = 0;
  for (const Node& node : graph.nodes()) total += node_flops(graph, node);
  return total;
}

std::vector<KernelTime> time_kernels(const std::shared_ptr<const Program>& program,
                                     const std::vector<Address>& arguments) {
  const Execution execution(program, arguments);
  std::vector<KernelTime> times;
  for (const Program::Step& step : program->steps) {
    if (!step.kernel) continue;
    const Node& node = program->graph.nodes()[step.node];
    times.push_back({node.label, node.op, fused_names(node),
                     program->graph.type(node.outputs[0]).shape, node_flops(program->graph, node),
                     seconds_for(*program->device, execution.launch_for(step),
                                 program->options.flush_denormals)});
  }
  return times;
}

}  // namespace kiln
