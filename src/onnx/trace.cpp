#include "onnx/trace.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "compile/execution.h"
#include "core/error.h"
#include "cpu/cpu_device.h"

namespace kiln::onnx {
namespace {

thread_local Trace* newest = nullptr;

// The nodes that `value` depends on, in order.
std::set<int> ancestors(Value value) {
  const Graph& graph = *value.graph;
  std::set<int> found;
  for (std::vector<int> waiting{value.id}; !waiting.empty();) {
    const int index = graph.producer_index(waiting.back());
    waiting.pop_back();
    if (!found.insert(index).second) continue;
    const std::vector<int>& inputs = graph.nodes()[index].inputs;
    waiting.insert(waiting.end(), inputs.begin(), inputs.end());
  }
  return found;
}

}  // namespace

Trace::Trace(Mode mode, Graph* graph)
    : mode_(mode), graph_(graph == nullptr ? own_ : *graph), outer_(std::exchange(newest, this)) {}

Trace::~Trace() { newest = outer_; }

Trace& Trace::current() {
  if (newest == nullptr) fail(ErrorKind::internal, "An operator ran outside a trace.");
  return *newest;
}

Tensor Trace::variable(Type type, const Shape& shape) {
  registers.emplace_back();
  return Tensor(Tensor::State{Tensor::Place::host, type, shape, {}, count(registers) - 1});
}

int Trace::register_of(const Tensor& x) {
  if (x.state().reshaped) {
    const auto compute = [shape = x.shape()](const Arrays& in) { return in[0].reshaped(shape); };
    steps.push_back({compute, {x.state().index}, variable(x.type(), x.shape()).state().index});
    return steps.back().output;
  }
  if (x.state().place == Tensor::Place::host) return x.state().index;
  Array known = x.read();
  registers.push_back(std::move(known));
  return count(registers) - 1;
}

Value Trace::feed(const Tensor& x, DType dtype) {
  if (bits_of(x.type()) == 0) fail(ErrorKind::type, "An input is not a tensor of numbers.");
  const Tensor::State& state = x.state();
  const TensorType type{dtype, x.shape()};
  const bool known = state.place == Tensor::Place::known;
  if (known && x.size() <= 1) return constant(graph_, x.size() == 0 ? 0 : x.real(), type);
  if (mode_ == Mode::embedded) {
    const DType exact = is_float(dtype) ? dtype : DType::f64;
    return cast(literal(graph_, x.read().reals(), {exact, x.shape()}), dtype);
  }
  std::vector<Index> key = x.shape();
  key.insert(key.end(), {static_cast<Index>(dtype), state.index,
                         known ? static_cast<Index>(state.array.identity()) : 0});
  Value& value = fed_[key];
  if (!value) {
    value = graph_.argument(type);
    feeds_.push_back({state.index, state.array});
  }
  return value;
}

std::uint64_t Trace::identity(Value value) {
  if (mode_ == Mode::embedded) return 0;
  while (count(identities_) <= value.id) {
    const int id = count(identities_);
    const Node& node = graph_.producer(id);
    std::uint64_t hash = mix(static_cast<int>(node.op), static_cast<int>(node.fn));
    bool varies = false;
    if (node.op == Op::argument) {
      const Feed& source = feeds_[node.ints[0]];
      varies = source.index >= 0;
      hash = mix(hash, source.constant.identity());
    } else {
      for (const Index word : node.ints) hash = mix(hash, word);
    }
    for (const int input : node.inputs) {
      varies = varies || identities_[input] == 0;
      hash = mix(hash, identities_[input]);
    }
    for (const Index extent : graph_.type(id).shape) hash = mix(hash, extent);
    hash = mix(mix(hash, std::bit_cast<std::uint64_t>(node.number)), id - node.outputs[0]);
    identities_.push_back(varies ? 0 : mix(hash, static_cast<int>(graph_.type(id).dtype)) | 1);
  }
  return identities_[value.id];
}

bool Trace::is_constant(Value value) { return identity(value) != 0; }

void Trace::evaluate(Value value, std::byte* to) {
  if (const Node& node = graph_.producer(value.id); node.op == Op::argument)
    return feeds_[node.ints[0]].constant.store(value.dtype(), to);
  Graph part;
  std::map<int, Value> renamed;
  std::vector<std::unique_ptr<std::byte[]>> copies;
  std::vector<std::unique_ptr<Buffer>> buffers;
  for (const int index : ancestors(value)) {
    const Node& node = graph_.nodes()[index];
    if (node.op == Op::argument) {
      const TensorType& type = graph_.type(node.outputs[0]);
      renamed[node.outputs[0]] = part.argument(type);
      copies.emplace_back(new std::byte[type.bytes()]);
      feeds_[node.ints[0]].constant.store(type.dtype, copies.back().get());
      buffers.push_back(host_buffer(copies.back().get()));
      continue;
    }
    Values inputs;
    for (const int input : node.inputs) inputs.push_back(renamed[input]);
    const Values outputs = part.add(node, inputs, graph_.output_types(node));
    for (int i = 0; i < count(outputs); ++i) renamed[node.outputs[i]] = outputs[i];
  }
  part.output(renamed[value.id]);
  buffers.push_back(host_buffer(to));
  std::vector<Address> addresses;
  addresses.reserve(buffers.size());
  for (const auto& buffer : buffers) addresses.push_back({buffer.get()});
  Execution(compile(part, cpu_device()), addresses).run();
}

}  // namespace kiln::onnx
