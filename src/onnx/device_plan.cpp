#include "onnx/device_plan.h"

#include <algorithm>

#include "compile/passes.h"
#include "compile/profile.h"
#include "core/interrupt.h"
#include "cpu/cpu_device.h"
#include "graph/ops.h"
#include "onnx/patterns.h"

namespace kiln::onnx {
namespace {

// By value: whether a result needs it. With `stop`, the search ends at the values it accepts.
std::vector<bool> needed_values(const Graph& graph, const Values& results,
                                const std::function<bool(int)>& stop) {
  std::vector<bool> needed(graph.value_count(), false);
  for (const Value result : results) needed[result.id] = true;
  for (int id = count(needed) - 1; id >= 0; --id) {
    if (!needed[id] || stop(id)) continue;
    for (const int input : graph.producer(id).inputs) needed[input] = true;
  }
  return needed;
}

// Copies what the results need into `to`. A value that `is_leaf` accepts becomes what `leaf` gives.
Values copy_graph(const Values& results, Graph& to, const std::function<bool(int)>& is_leaf,
                  const std::function<Value(int)>& leaf,
                  const std::function<Value(const Node&, const Values&)>& replace) {
  const Graph& from = *results[0].graph;
  const std::vector<bool> needed = needed_values(from, results, is_leaf);
  Values renamed(needed.size());
  for (int id = 0; id < count(needed); ++id) {
    if (!needed[id] || renamed[id]) continue;
    if (is_leaf(id)) {
      renamed[id] = leaf(id);
      continue;
    }
    // A copy, because `to` may be the graph that holds it.
    const Node node = from.producer(id);
    Values inputs;
    for (const int input : node.inputs) inputs.push_back(renamed[input]);
    if (replace && id == node.outputs[0]) renamed[id] = replace(node, inputs);
    if (renamed[id]) continue;
    const Values outputs = to.add(node, inputs, from.output_types(node));
    for (int i = 0; i < count(outputs); ++i) renamed[node.outputs[i]] = outputs[i];
  }
  Values copies;
  for (const Value result : results) copies.push_back(renamed[result.id]);
  return copies;
}

// A constant that is worth keeping. Views of one are free, and may be far larger.
bool is_weight(Trace& trace, int id) {
  const Op op = trace.graph().producer(id).op;
  return trace.is_constant({&trace.graph(), id}) && op != Op::constant && op != Op::broadcast &&
         op != Op::reshape;
}

// A result that is only widened at the end, as positions are, is left for the host to widen.
Value unwidened(Value result) {
  Graph& graph = *result.graph;
  int id = result.id;
  while (graph.producer(id).op == Op::reshape) id = graph.producer(id).inputs[0];
  if (graph.producer(id).op != Op::cast || result.dtype() != DType::f64) return result;
  const Value source{&graph, graph.producer(id).inputs[0]};
  return source.dtype() == DType::f32 ? reshape(source, result.shape()) : result;
}

Device& device_for(Trace& trace, const Values& results, const Residence& residence) {
  const Graph& traced = trace.graph();
  Residence::Work work;
  Graph graph;
  const auto is_leaf = [&](int id) {
    return is_weight(trace, id) || traced.producer(id).op == Op::argument;
  };
  const auto leaf = [&](int id) {
    (is_weight(trace, id) ? work.weight_bytes : work.traffic) +=
        static_cast<double>(traced.type(id).bytes());
    return graph.argument(traced.type(id));
  };
  for (const Value result : copy_graph(results, graph, is_leaf, leaf, nullptr))
    work.traffic += static_cast<double>(result.type().bytes());
  work.flops = flops_of(graph);
  for (int id = 0; id < graph.value_count(); ++id)
    work.doubles |= graph.type(id).dtype == DType::f64;
  Device& device = residence.choose_device(work);
  return work.doubles && !device.limits().computes_in(DType::f64) ? cpu_device() : device;
}

// Lets the device choose other ops where weights are constant. Their new forms are constants too.
Values specialized(Trace& trace, const Values& results, const Device& device, Precision precision,
                   bool finite) {
  Graph& graph = trace.graph();
  return copy_graph(
      results, graph,
      [&](int id) {
        return trace.is_constant({&graph, id}) || graph.producer(id).inputs.empty();
      },
      [&](int id) {
        return Value{&graph, id};
      },
      [&](const Node& node, const Values& inputs) {
        if (const Value known = recognized(node, inputs)) return known;
        const bool constant = count(inputs) > 1 && trace.is_constant(inputs[1]);
        const Value form = device.for_inference(node, inputs, constant, precision);
        return form && !finite && graph.producer(form.id).op == Op::winograd_conv ? Value{} : form;
      });
}

}  // namespace

std::shared_ptr<DevicePlan> DevicePlan::make(Trace& trace, const std::vector<Result>& results,
                                             Residence& residence, bool finite) {
  Values values;
  for (const Result& result : results) values.push_back(unwidened(result.tensor.value()));
  Device& device = device_for(trace, values, residence);
  values = specialized(trace, values, device, residence.precision, finite);

  auto plan = std::make_shared<DevicePlan>();
  Graph& traced = trace.graph();
  Graph graph;
  std::vector<std::pair<int, Value>> weights;
  const auto is_leaf = [&](int id) {
    return is_weight(trace, id) || traced.producer(id).op == Op::argument;
  };
  const auto leaf = [&](int id) {
    const int argument = count(graph.arguments());
    if (is_weight(trace, id)) {
      weights.emplace_back(argument, Value{&traced, id});
    } else {
      const int index = trace.feeds()[traced.producer(id).ints[0]].index;
      plan->inputs_.push_back({index, argument, traced.type(id), Type::none});
    }
    return graph.argument(traced.type(id));
  };
  values = copy_graph(values, graph, is_leaf, leaf, nullptr);
  for (int i = 0; i < count(values); ++i) {
    plan->outputs_.push_back(
        {results[i].index, count(graph.arguments()), values[i].type(), results[i].tensor.type()});
    graph.output(values[i]);
  }
  plan->program_ = compile(graph, device, {.precision = residence.precision});

  Residence::Holdings& holdings = residence.devices[&device];
  plan->holdings_ = &holdings;
  plan->arguments_.resize(graph.arguments().size());
  plan->place_weights(trace, weights);
  for (const auto* transfers : {&plan->inputs_, &plan->outputs_}) {
    for (const Transfer& transfer : *transfers) {
      plan->buffers_.push_back(device.allocate(transfer.carried.bytes()));
      plan->arguments_[transfer.argument] = {plan->buffers_.back().get()};
    }
  }
  std::erase_if(holdings.plans, [](const auto& other) { return other.expired(); });
  holdings.plans.push_back(plan);
  return plan;
}

// New weights share buffers, which saves rounding each up to whole pages.
void DevicePlan::place_weights(Trace& trace, const std::vector<std::pair<int, Value>>& weights) {
  auto& held = holdings_->weights;
  std::erase_if(held, [](const auto& entry) { return entry.second.buffer.expired(); });
  const Limits& limits = device().limits();
  const auto key_of = [&](Value value) {
    return std::pair(trace.identity(value), value.type().bytes());
  };
  const auto room_for = [&](Value value) {
    return round_up(value.type().bytes(), limits.alignment);
  };
  Index left = 0;
  for (const auto& weight : weights)
    left += held.contains(key_of(weight.second)) ? 0 : room_for(weight.second);
  std::shared_ptr<Buffer> buffer;
  Index used = 0;
  Index size = 0;
  for (const auto& weight : weights) {
    const Value value = weight.second;
    if (!held.contains(key_of(value))) {
      poll_interrupt();
      if (!buffer || used + room_for(value) > size) {
        size = std::max(room_for(value), std::min(left, limits.buffer_bytes));
        buffer = device().allocate(size);
        used = 0;
      }
      device().write_with({buffer.get(), used}, value.type().bytes(),
                          [&](std::byte* to) { trace.evaluate(value, to); });
      held[key_of(value)] = {buffer, used};
      used += room_for(value);
      left -= room_for(value);
    }
    const Residence::Weight& found = held[key_of(value)];
    buffers_.push_back(found.buffer.lock());
    arguments_[weight.first] = {buffers_.back().get(), found.offset};
  }
}

void DevicePlan::run(Arrays& registers) {
  Device& device = this->device();
  if (!execution_) {
    const std::vector<Index>& needed = program_->memory.scratch_bytes;
    const std::vector<Index> held = holdings_->workspace ? holdings_->workspace->sizes() : Shape{};
    if (!holdings_->workspace || needed.size() > held.size() ||
        !std::equal(needed.begin(), needed.end(), held.begin(), std::less_equal{})) {
      std::vector<const Program*> programs;
      for (const auto& other : holdings_->plans) {
        const auto plan = other.lock();
        if (!plan) continue;
        plan->execution_.reset();
        programs.push_back(plan->program_.get());
      }
      holdings_->workspace.reset();
      holdings_->workspace = std::make_shared<Workspace>(device, programs);
    }
    execution_ = std::make_unique<Execution>(program_, arguments_, holdings_->workspace);
  }
  for (const Transfer& input : inputs_) {
    device.write_with(arguments_[input.argument], input.carried.bytes(), [&](std::byte* to) {
      registers[input.index].store(input.carried.dtype, to);
    });
  }
  execution_->run();
  for (const Transfer& output : outputs_) {
    registers[output.index] =
        Array::loaded(output.type, output.carried.shape, output.carried.dtype, [&](std::byte* to) {
          device.read(arguments_[output.argument], to, output.carried.bytes());
        });
  }
}

}  // namespace kiln::onnx
