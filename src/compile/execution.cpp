#include "compile/execution.h"

#include <algorithm>

#include "core/error.h"

namespace kiln {
namespace {

// Sizes that depend on data may never repeat, so only this many stay specialised.
constexpr int specialization_limit = 16;

}  // namespace

Workspace::Workspace(Device& device, const std::vector<const Program*>& programs) {
  for (const Program* program : programs) {
    const std::vector<Index>& needed = program->memory.scratch_bytes;
    sizes_.resize(std::max(sizes_.size(), needed.size()), 0);
    for (int i = 0; i < count(needed); ++i) sizes_[i] = std::max(sizes_[i], needed[i]);
  }
  for (const Index bytes : sizes_) buffers_.push_back(device.allocate(bytes));
}

Execution::Execution(std::shared_ptr<const Program> program, std::vector<Address> arguments,
                     std::shared_ptr<const Workspace> workspace)
    : program_(std::move(program)),
      arguments_(std::move(arguments)),
      workspace_(std::move(workspace)) {
  Device& device = *program_->device;
  const auto misplaced = [&](Address at) { return at.offset % device.limits().alignment != 0; };
  if (arguments_.size() != program_->graph.arguments().size() ||
      std::ranges::any_of(arguments_, misplaced)) {
    fail(ErrorKind::argument, "A program needs one aligned address for each argument.");
  }
  if (!workspace_) workspace_ = std::make_shared<Workspace>(device, std::vector{program_.get()});
  std::vector<Launch> launches;
  const auto end_segment = [&](const Program::Step* host_step) {
    segments_.push_back(
        {device.record(std::move(launches), program_->options.flush_denormals), host_step, {}});
    launches = {};
  };
  for (const Program::Step& step : program_->steps) {
    if (!step.kernel) {
      end_segment(&step);
      continue;
    }
    launches.push_back(launch_for(step));
  }
  end_segment(nullptr);
}

Execution::~Execution() { program_->device->retire(); }

Launch Execution::launch_for(const Program::Step& step) const {
  std::vector<Binding> bindings;
  bindings.reserve(step.inputs.size() + step.outputs.size());
  for (const Place& place : step.inputs) bindings.push_back({address(place), place.bytes, false});
  for (const Place& place : step.outputs) bindings.push_back({address(place), place.bytes, true});
  return {step.kernel.get(), std::move(bindings)};
}

Address Execution::address(const Place& place) const {
  return place.in_argument ? arguments_[place.index]
                           : Address{workspace_->buffer(place.index), place.offset};
}

Index Execution::read_integer(const Place& place) const {
  std::int32_t value = 0;
  program_->device->read(address(place), &value, sizeof value);
  return value;
}

Execution& Execution::child(Segment& segment, Index selector) {
  if (const auto found = segment.children.find(selector); found != segment.children.end()) {
    return *found->second;
  }
  const Program::Step& step = *segment.host_step;
  const Node& node = program_->graph.nodes()[step.node];
  std::vector<Address> arguments;
  const int first_operand = node.op == Op::loop ? count(step.outputs) : 1;
  for (int i = first_operand; i < count(step.inputs); ++i) {
    arguments.push_back(address(step.inputs[i]));
  }
  for (const Place& place : step.outputs) arguments.push_back(address(place));
  auto execution = std::make_unique<Execution>(
      node.specialize ? compile(node.specialize(selector), *program_->device, program_->options)
                      : step.subprograms[selector],
      arguments);
  if (count(segment.children) == specialization_limit) segment.children.clear();
  return *(segment.children[selector] = std::move(execution));
}

void Execution::run_host_step(Segment& segment) {
  const Program::Step& step = *segment.host_step;
  const Op op = program_->graph.nodes()[step.node].op;
  if (op != Op::loop) {
    const Index selector = read_integer(step.inputs[0]);
    return child(segment, op == Op::branch && selector != 0 ? 1 : selector).run();
  }
  for (int i = 0; i < count(step.outputs); ++i) {
    program_->device->copy(address(step.inputs[i]), address(step.outputs[i]),
                           step.outputs[i].bytes);
  }
  while (read_integer(step.outputs[0]) != 0) child(segment, 0).run();
}

void Execution::run() {
  Device& device = *program_->device;
  for (Segment& segment : segments_) {
    device.submit(*segment.launches);
    if (segment.host_step != nullptr) run_host_step(segment);
  }
  for (const auto& [from, to] : program_->memory.late_writes) {
    device.copy(address(from), address(to), to.bytes);
  }
}

}  // namespace kiln
