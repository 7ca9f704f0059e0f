#include "compile/program.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <numeric>

#include "compile/passes.h"
#include "core/error.h"
#include "graph/control.h"

namespace kiln {
namespace {

void require_types(const Graph& graph, const Limits& limits) {
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::argument || node.op == Op::foreign || node.op == Op::put_rows) continue;
    std::vector<TensorType> types = graph.output_types(node);
    if (node.op == Op::cast) types.push_back(graph.type(node.inputs[0]));
    for (const TensorType& type : types) {
      if (!limits.computes_in(type.dtype) && !(node.op == Op::cast && type.dtype == DType::f64))
        fail(ErrorKind::device, "The device can't compute in ", name_of(type.dtype),
             ". Ask for \"f32\", or use another device.");
    }
  }
}

Graph run_passes(const Graph& source, const Device& device, const CompileOptions& options) {
  const auto verified = [](Graph graph) {
    graph.verify();
    return graph;
  };
  require_types(source, device.limits());
  Graph graph = verified(device.lower(expand(source), options.precision));
  if (options.simplify) graph = verified(simplify(graph));
  if (options.fuse) graph = verified(join_pooling(graph, device));
  graph = verified(choose_layouts(graph, device.limits()));
  graph = verified(fuse(graph, device, options.fuse));
  if (!options.fuse || !options.schedule) return graph;
  return verified(device.schedule(std::move(graph), options.precision));
}

// For each launch, the nodes that have something to compute.
std::vector<std::vector<int>> launches_of(const Graph& graph) {
  std::vector<std::vector<int>> launches;
  for (int index = 0; index < count(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (!computes(graph, node)) continue;
    if (launches.empty() || node.launch < 0 ||
        node.launch != graph.nodes()[launches.back()[0]].launch) {
      launches.emplace_back();
    }
    launches.back().push_back(index);
  }
  return launches;
}

Program::Step make_step(const Program& program, const std::vector<int>& nodes) {
  const Graph& graph = program.graph;
  const MemoryPlan& memory = program.memory;
  Program::Step step{nodes[0], nullptr, {}, {}, {}};
  std::vector<KernelSpec> specs;
  for (const int index : nodes) {
    KernelSpec& spec =
        specs.emplace_back(spec_of(graph, graph.nodes()[index], program.options.precision));
    const auto first_input = static_cast<Index>(step.inputs.size());
    for (const Operand& input : spec.inputs) step.inputs.push_back(memory.places[input.storage]);
    const auto inputs = std::span(step.inputs).subspan(first_input);
    for (Operand& output : spec.outputs) {
      const Place& place = step.outputs.emplace_back(memory.places[output.storage]);
      const auto shared = std::ranges::find(inputs, place);
      if (shared != inputs.end()) output.overwrites = static_cast<int>(shared - inputs.begin());
      output.lasts = memory.last_readers[output.storage] > nodes.back();
    }
  }
  const Node& first = graph.nodes()[nodes[0]];
  for (const auto& subgraph : first.subgraphs) {
    step.subprograms.push_back(compile(*subgraph, *program.device, program.options));
  }
  if (!is_host_step(first.op)) step.kernel = program.device->prepare(specs);
  return step;
}

}  // namespace

Index Program::scratch_bytes() const {
  return std::accumulate(memory.scratch_bytes.begin(), memory.scratch_bytes.end(), Index{0});
}

std::shared_ptr<const Program> compile(const Graph& graph, Device& device,
                                       const CompileOptions& options) {
  const auto program = std::make_shared<Program>();
  program->device = &device;
  program->options = options;
  program->graph = run_passes(graph, device, options);
  program->memory = plan_memory(program->graph, device.limits(), options.reuse_memory);
  if (program->scratch_bytes() > device.limits().memory_bytes) {
    fail(ErrorKind::memory, "One batch needs ", program->scratch_bytes() / 1000000,
         " MB, more than the device's ", device.limits().memory_bytes / 1000000,
         " MB. Lower `batch_size`.");
  }
  for (const std::vector<int>& nodes : launches_of(program->graph))
    program->steps.push_back(make_step(*program, nodes));
  return program;
}

std::shared_ptr<const Program> cached_program(
    const Device& device, const std::string& key,
    const std::function<std::shared_ptr<const Program>()>& build) {
  struct Entry {
    std::string device;
    std::string key;
    std::shared_ptr<const Program> program;
  };
  static std::list<Entry> recent;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const std::string name = device.name();
  const auto found = std::ranges::find_if(recent, [&](const Entry& entry) {
    return entry.program->device == &device && entry.key == key && entry.device == name;
  });
  if (found == recent.end()) {
    recent.push_front({name, key, build()});
    if (count(recent) > cached_program_limit) recent.pop_back();
  } else {
    recent.splice(recent.begin(), recent, found);
  }
  return recent.front().program;
}

}  // namespace kiln
