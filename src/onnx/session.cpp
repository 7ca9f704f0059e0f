#include "onnx/session.h"

#include <algorithm>

#include "compile/not_finite.h"
#include "core/interrupt.h"
#include "onnx/importer.h"

namespace kiln::onnx {
namespace {

using Place = Tensor::Place;

// Shapes that depend on data may never repeat, so only this many stay compiled at each place.
constexpr int variant_limit = 32;

}  // namespace

Session::Session(Model model, Residence residence, Services services)
    : model_(std::move(model)), residence_(std::move(residence)), services_(std::move(services)) {
  for (const Slot& slot : model_.slots)
    slots_.push_back({slot.initial, slot.initial.kind() != Array::Kind::nothing});
}

Session::Segment Session::trace(const Block& block, int begin,
                                const std::function<Tensor(int, Segment&)>& import, bool finite) {
  Trace trace(Trace::Mode::planned);
  Segment segment;
  std::map<int, Tensor> imported;
  Importer importer(model_, [&](int slot) {
    Tensor& tensor = imported[slot];
    if (!tensor) tensor = import(slot, segment);
    return tensor;
  });
  for (segment.end = begin; segment.end < count(block.operations); ++segment.end) {
    const Operation& operation = block.operations[segment.end];
    const auto imports = static_cast<Index>(segment.imports.size());
    try {
      importer.import(operation);
    } catch (const NotKnown&) {
      segment.imports.erase(segment.imports.begin() + imports, segment.imports.end());
      trace.steps.erase(trace.steps.begin() + count(segment.step_owners), trace.steps.end());
      segment.host_operations.push_back(&operation);
      break;
    }
    const bool has_steps = trace.steps.size() > segment.step_owners.size();
    segment.step_owners.resize(trace.steps.size(), &operation);
    const Tensor result = importer.tensor_at(std::ranges::max(operation.outputs));
    if (result.state().place == Place::host && has_steps) {
      segment.host_operations.push_back(&operation);
    } else if (!result.is_constant()) {
      ++segment.device_operations;
    }
  }
  std::vector<DevicePlan::Result> results;
  const auto register_for = [&](const Tensor& x) {
    if (x.state().place != Place::engine || x.is_constant()) return trace.register_of(x);
    results.push_back({x, trace.variable(x.type(), x.shape()).state().index});
    return results.back().index;
  };
  for (const auto& [slot, x] : importer.filled) {
    const bool constant = x.is_constant();
    const bool listed = x.state().place == Place::items && !constant;
    Export& out =
        segment.exports.emplace_back(Export{slot, listed ? -1 : register_for(x), constant});
    for (const Tensor& item : listed ? x.items() : Tensors{})
      out.items.push_back(register_for(item));
  }
  if (!results.empty()) segment.plan = DevicePlan::make(trace, results, residence_, finite);
  segment.step_owners.resize(trace.steps.size(), &block.operations[begin]);
  segment.registers = std::move(trace.registers);
  segment.steps = std::move(trace.steps);
  return segment;
}

void Session::prepare(const std::vector<Input>& ports) {
  if (model_.main.operations.empty()) return;
  for (const Input& port : ports) {
    const bool fixed = port.ranked && std::ranges::count(port.shape, -1) == 0;
    if (!fixed || port.optional || port.kind != Array::Kind::tensor) return;
    checked_count(port.shape);
  }
  const std::vector<int>& inputs = model_.main.inputs;
  segments_[{&model_.main, 0}].push_front(trace(
      model_.main, 0,
      [&](int slot, Segment& segment) {
        const Input& port = ports[std::ranges::lower_bound(inputs, slot) - inputs.begin()];
        Tensor x = Trace::current().variable(port.type, port.shape);
        segment.imports.push_back({slot, port.type, port.shape, 0, x.state().index});
        return x;
      },
      true));
}

Session::Segment Session::trace_for_slots(const Block& block, int begin, bool finite) {
  const auto import = [&](int slot, Segment& segment) {
    const Array& array = slots_[slot].array;
    const bool constant = slots_[slot].constant;
    Tensor x = constant ? array : Trace::current().variable(array.type(), array.shape());
    segment.imports.push_back(
        {slot, array.type(), array.shape(), constant ? array.identity() : 0, x.state().index});
    return x;
  };
  return trace(block, begin, import, finite);
}

bool Session::applies(const Segment& segment) const {
  return std::ranges::all_of(segment.imports, [&](const Import& import) {
    const Held& held = slots_[import.slot];
    return held.array.type() == import.type && held.array.shape() == import.shape &&
           (import.index >= 0 || (held.constant && held.array.identity() == import.identity));
  });
}

Session::Segment& Session::segment_at(const Block& block, int begin) {
  std::list<Segment>& variants = segments_[{&block, begin}];
  const auto found =
      std::ranges::find_if(variants, [&](const Segment& one) { return applies(one); });
  if (found != variants.end()) {
    variants.splice(variants.begin(), variants, found);
    return variants.front();
  }
  variants.push_front(trace_for_slots(block, begin, true));
  if (count(variants) > variant_limit) variants.pop_back();
  return variants.front();
}

void Session::replay(const Segment& segment) {
  Arrays registers = segment.registers;
  for (const Import& import : segment.imports) {
    if (import.index >= 0) registers[import.index] = slots_[import.slot].array;
  }
  const auto gathered = [&](const std::vector<int>& indices) {
    Arrays arrays;
    for (const int index : indices) arrays.push_back(registers[index]);
    return arrays;
  };
  for (int i = 0; i < count(segment.steps); ++i) {
    const HostStep& step = segment.steps[i];
    try {
      registers[step.output] = step.compute(gathered(step.inputs));
    } catch (const Error& error) {
      fail_at(*segment.step_owners[i], error);
    }
  }
  if (segment.plan) segment.plan->run(registers);
  for (const Export& out : segment.exports) {
    slots_[out.slot] = {
        out.index >= 0 ? registers[out.index] : Array(Array::Kind::sequence, gathered(out.items)),
        out.constant};
  }
}

void Session::run_alone(const Operation& operation) {
  const Trace trace(Trace::Mode::eager);
  Tensors inputs;
  for (const int slot : operation.inputs)
    inputs.push_back(slot < 0 ? Tensor() : slots_[slot].array);
  const Tensors results = invoke(operation, std::move(inputs), *this);
  for (int i = 0; i < count(results); ++i) {
    if (operation.outputs[i] >= 0) slots_[operation.outputs[i]] = {results[i].read()};
  }
}

Arrays Session::run_block(const Block& block, const Arrays& inputs) {
  require(inputs.size() == block.inputs.size(), "A graph is given the wrong number of inputs.");
  poll_interrupt();
  for (int i = 0; i < count(inputs); ++i) slots_[block.inputs[i]] = {inputs[i]};
  for (int at = 0; at < count(block.operations);) {
    Segment& segment = segment_at(block, at);
    segment.used = runs_;
    try {
      replay(segment);
    } catch (const NotFinite&) {
      if (!segment.careful)
        segment.careful = std::make_unique<Segment>(trace_for_slots(block, at, false));
      replay(*segment.careful);
    }
    const int end = std::min(segment.end + 1, count(block.operations));
    if (segment.end < end) run_alone(block.operations[segment.end]);
    for (; at < end; ++at) {
      for (const int slot : block.operations[at].released) slots_[slot] = {};
    }
  }
  Arrays outputs;
  for (const int slot : block.outputs) outputs.push_back(slots_[slot].array);
  return outputs;
}

Tensors Session::enter(const Block& block, const Tensors& inputs) {
  Arrays arrays;
  for (const Tensor& input : inputs) arrays.push_back(input.read());
  arrays = run_block(block, arrays);
  return {arrays.begin(), arrays.end()};
}

Arrays Session::run(const Arrays& inputs) {
  ++runs_;
  Arrays outputs = run_block(model_.main, inputs);
  for (const int slot : model_.main.outputs) {
    if (!slots_[slot].constant) slots_[slot] = {};
  }
  return outputs;
}

Report Session::report() const {
  Report report;
  for (const auto& entry : segments_) {
    if (entry.second.empty() || entry.second.front().used != runs_) continue;
    const Segment& segment = entry.second.front();
    if (segment.plan) {
      ++report.programs;
      report.on_device[&segment.plan->device()] += segment.device_operations;
    }
    report.on_host += count(segment.host_operations);
    for (const Operation* operation : segment.host_operations)
      ++report.host_operators[operation->op->name];
  }
  return report;
}

}  // namespace kiln::onnx
