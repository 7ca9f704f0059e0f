// Branches, loops, sequences and optional values.
#include <algorithm>

#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

// A branch whose condition is constant joins the program around it.
Tensors branch_of(C call) {
  return call.enter(call.block(call[0].integer() != 0 ? "then_branch" : "else_branch"), {});
}

Tensor stacked(const Tensors& steps, Index axis) {
  return steps.empty() ? Array(Type::f32, {0}, Reals{}) : stack(steps, axis);
}

Tensors loop_of(C call) {
  call.require_running();
  const Block& body = call.block("body");
  const int carried = std::max(0, count(call.inputs()) - 2);
  require(count(body.outputs) > carried, "The body has too few outputs.");
  const Index limit = call.optional(0) ? call[0].integer() : INT64_MAX;
  Tensors state = call.inputs();
  state.resize(2 + carried);
  if (!state[1]) state[1] = scalar(Type::boolean, 1);
  std::vector<Tensors> scanned(count(body.outputs) - 1 - carried);
  for (Index step = 0; step < limit && state[1].integer() != 0; ++step) {
    state[0] = Array(Type::i64, {}, Integers{step});
    const Tensors results = call.enter(body, state);
    std::copy_n(results.begin(), 1 + carried, state.begin() + 1);
    for (int i = 0; i < count(scanned); ++i) scanned[i].push_back(results[1 + carried + i]);
  }
  state.erase(state.begin(), state.begin() + 2);
  for (const Tensors& steps : scanned) state.push_back(stacked(steps, 0));
  return state;
}

Tensors scanned(C call, const Tensors& inputs, Index steps) {
  const Block& body = call.block("body");
  const Index sequences = call.integer("num_scan_inputs");
  const int carried = count(inputs) - static_cast<int>(sequences);
  require(sequences > 0 && carried >= 0 && count(body.outputs) >= carried,
          "The body does not fit the inputs.");
  const auto setting = [&](const char* name, int i) {
    return call.has(name) ? call.integers(name).at(i) : 0;
  };
  if (steps < 0) steps = inputs[carried].extent(setting("scan_input_axes", 0));
  Tensors state = inputs;
  std::vector<Tensors> outputs(count(body.outputs) - carried);
  for (Index step = 0; step < steps; ++step) {
    for (int i = 0; i < sequences; ++i) {
      const bool backward = setting("scan_input_directions", i) + setting("directions", i) != 0;
      state[carried + i] = pick(inputs[carried + i], setting("scan_input_axes", i),
                                backward ? steps - 1 - step : step);
    }
    const Tensors results = call.enter(body, state);
    std::copy_n(results.begin(), carried, state.begin());
    for (int i = 0; i < count(outputs); ++i) outputs[i].push_back(results[carried + i]);
  }
  state.resize(carried);
  for (int i = 0; i < count(outputs); ++i) {
    if (setting("scan_output_directions", i) != 0) std::ranges::reverse(outputs[i]);
    state.push_back(stacked(outputs[i], setting("scan_output_axes", i)));
  }
  return state;
}

// In opset 8, the first input gives lengths, and the others have a batch axis.
Tensors scan_of(C call) {
  call.require_running();
  if (call.opset() >= 9) return scanned(call, call.inputs(), -1);
  const Index carried = count(call.inputs()) - 1 - call.integer("num_scan_inputs");
  std::vector<Tensors> samples(call.output_count());
  for (Index row = 0; row < call[1].extent(0); ++row) {
    Tensors inputs;
    for (int i = 1; i < count(call.inputs()); ++i) inputs.push_back(pick(call[i], 0, row));
    const Tensors results =
        scanned(call, inputs, call.optional(0) ? call[0].read().integer(row) : -1);
    for (int i = 0; i < count(samples); ++i) {
      const Tensor& y = results.at(i);
      samples[i].push_back(i < carried ? y : pad(y, 0, 0, inputs.back().extent(0) - y.extent(0)));
    }
  }
  Tensors outputs;
  for (const Tensors& rows : samples) outputs.push_back(stacked(rows, 0));
  return outputs;
}

Tensors sequence_map(C call) {
  call.require_running();
  const Block& body = call.block("body");
  const std::size_t length = call[0].items().size();
  std::vector<Tensors> outputs(body.outputs.size());
  for (std::size_t at = 0; at < length; ++at) {
    Tensors inputs = call.inputs();
    for (Tensor& input : inputs) {
      if (input.type() == Type::none) input = input.read().items().at(at);
    }
    const Tensors results = call.enter(body, inputs);
    for (int i = 0; i < count(outputs); ++i) outputs[i].push_back(results[i]);
  }
  Tensors sequences;
  for (const Tensors& items : outputs) sequences.push_back(Tensor::sequence(items));
  return sequences;
}

Tensor sequence_at(C call) {
  const Tensors items = call[0].items();
  return items[checked_index(call[1].integer(), std::ssize(items))];
}

Tensor sequence_insert(C call) {
  Tensors items = call[0].items();
  const Index length = std::ssize(items);
  const Index at = call.optional(2) ? call[2].integer() : length;
  items.insert(items.begin() + (at == length ? at : checked_index(at, length)), call[1]);
  return Tensor::sequence(items);
}

Tensor sequence_erase(C call) {
  Tensors items = call[0].items();
  items.erase(items.begin() +
              checked_index(call.optional(1) ? call[1].integer() : -1, std::ssize(items)));
  return Tensor::sequence(items);
}

Tensor split_to_sequence(C call) {
  const Index axis = call.integer("axis", 0);
  if (call.optional(1) && call[1].rank() > 0)
    return Tensor::sequence(split(call[0], axis, call[1].integers()));
  const Index each = call.optional(1) ? call[1].integer() : 1;
  require(each > 0, "The length of a part must be positive.");
  Integers lengths;
  for (Index left = call[0].extent(axis); left > 0; left -= each)
    lengths.push_back(std::min(left, each));
  Tensors items = split(call[0], axis, lengths);
  if (!call.optional(1) && !call.flag("keepdims", true)) {
    for (Tensor& item : items) item = pick(item, axis, 0);
  }
  return Tensor::sequence(items);
}

Tensor concat_from_sequence(C call) {
  const Index axis = call.integer("axis");
  return call.flag("new_axis") ? stack(call[0].items(), axis) : concat(call[0].items(), axis);
}

bool holds_element(X x) {
  return x && (x.type() != Type::none || x.read().kind() != Array::Kind::nothing);
}

Tensor optional_element(C call) {
  if (!holds_element(call[0])) fail(ErrorKind::value, "The optional value is empty.");
  return call[0];
}

// clang-format off
constexpr Operator control_table[] = {
    {"If", branch_of}, {"Loop", loop_of}, {"Scan", scan_of}, {"SequenceMap", sequence_map},
    {"SequenceEmpty", [](C) { return Tensor::sequence({}); }},
    {"SequenceConstruct", [](C call) { return Tensor::sequence(call.inputs()); }},
    {"SequenceLength", [](C call) { return scalar(Type::i64, count(call[0].items())); }},
    {"SequenceAt", sequence_at}, {"SequenceInsert", sequence_insert},
    {"SequenceErase", sequence_erase}, {"SplitToSequence", split_to_sequence},
    {"ConcatFromSequence", concat_from_sequence},
    {"Optional", [](C call) { return call.optional(0) ? call[0] : Tensor(Array()); }},
    {"OptionalHasElement", [](C call) { return scalar(Type::boolean, holds_element(call.optional(0)) ? 1 : 0); }},
    {"OptionalGetElement", optional_element}};
// clang-format on

}  // namespace

Operators control_operators() { return control_table; }

}  // namespace kiln::onnx
