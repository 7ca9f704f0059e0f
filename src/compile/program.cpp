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

Graph run_passes(const Graph& source, const Device& device, const CompileOptions& options) {
  const auto verified = [](Graph graph) {
    graph.verify();
    return graph;
  };
  Graph graph = verified(expand(source));
  if (options.simplify) graph = verified(simplify(graph));
  if (options.fuse && device.joins_pooling()) graph = verified(join_pooling(graph));
  graph = verified(choose_layouts(graph, device.limits()));
  return verified(fuse(graph, device, options.fuse));
}

Program::Step lower(const Program& program, int index) {
  const Graph& graph = program.graph;
  const Node& node = graph.nodes()[index];
  Program::Step step{index, nullptr, {}, {}, {}};
  KernelSpec spec{node, {}, {}};
  for (const int input : node.inputs) {
    const View view = view_of(graph, input);
    step.inputs.push_back(program.memory.places[view.storage]);
    spec.inputs.push_back({graph.type(input).dtype, view.layout});
  }
  for (const int output : node.outputs) {
    const Place& place = program.memory.places[output];
    const auto shared = std::ranges::find(step.inputs, place);
    step.outputs.push_back(place);
    spec.outputs.push_back(
        {graph.type(output).dtype, Layout::dense(graph.type(output).shape),
         shared == step.inputs.end() ? -1 : static_cast<int>(shared - step.inputs.begin())});
  }
  for (const auto& subgraph : node.subgraphs) {
    step.subprograms.push_back(compile(*subgraph, *program.device, program.options));
  }
  if (!is_host_step(node.op)) step.kernel = program.device->prepare(spec);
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
  for (int index = 0; index < count(program->graph.nodes()); ++index) {
    const Node& node = program->graph.nodes()[index];
    const auto empty = [&](int value) { return program->graph.type(value).bytes() == 0; };
    if (node.op == Op::argument || node.op == Op::view ||
        std::ranges::all_of(node.outputs, empty)) {
      continue;
    }
    program->steps.push_back(lower(*program, index));
  }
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
