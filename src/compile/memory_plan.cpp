#include "compile/memory_plan.h"

#include <algorithm>
#include <map>

#include "compile/passes.h"
#include "core/error.h"

namespace kiln {
namespace {

// Best-fit allocation in as few buffers as the device's size limit allows.
class Arena {
 public:
  explicit Arena(const Limits& limits) : limits_(limits) {}
  const std::vector<Index>& sizes() const { return sizes_; }

  Place take(Index bytes) {
    const Index size = padded(bytes);
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= size && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      best = gaps_.emplace(Start{count(sizes_), 0}, std::max(size, limits_.buffer_bytes)).first;
      sizes_.push_back(0);
    }
    const auto [buffer, offset] = best->first;
    if (best->second > size) gaps_[{buffer, offset + size}] = best->second - size;
    gaps_.erase(best);
    sizes_[buffer] = std::max(sizes_[buffer], offset + bytes);
    return {false, buffer, offset, bytes};
  }

  void release(const Place& place) {
    const auto gap = gaps_.emplace(Start{place.index, place.offset}, padded(place.bytes)).first;
    absorb_next(gap);
    if (gap != gaps_.begin()) absorb_next(std::prev(gap));
  }

 private:
  using Start = std::pair<int, Index>;
  using Gaps = std::map<Start, Index>;

  // Large tensors of one size would otherwise start in the same cache sets.
  Index padded(Index bytes) const {
    return round_up(bytes < 32768 ? std::max<Index>(bytes, 1) : bytes + 576, limits_.alignment);
  }

  void absorb_next(Gaps::iterator gap) {
    const auto next = gaps_.find({gap->first.first, gap->first.second + gap->second});
    if (next == gaps_.end()) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  const Limits& limits_;
  Gaps gaps_;
  std::vector<Index> sizes_;
};

// A fused body reads an element before it writes the same one, so it may do both in one storage.
bool may_overwrite(const Graph& graph, const Node& node, int output, int storage) {
  if (!node.body || node.op == Op::reduce) return false;
  const auto body_outputs = std::span(node.outputs).first(node.body->results.size());
  if (std::ranges::find(body_outputs, output) == body_outputs.end()) return false;
  int readers = 0;
  for (int i = 0; i < count(node.inputs); ++i) {
    const View view = view_of(graph, node.inputs[i]);
    if (view.storage != storage) continue;
    if (i < node.own_inputs || !view.layout.is_dense() || ++readers > 1) return false;
  }
  return true;
}

// For each value, the last node that needs its storage.
std::vector<int> last_uses(const Graph& graph) {
  std::vector<int> last(graph.value_count(), -1);
  for (int index = 0; index < count(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (node.op == Op::view || node.op == Op::argument) continue;
    for (const int input : node.inputs) last[view_of(graph, input).storage] = index;
    for (const int output : node.outputs) last[output] = index;
  }
  return last;
}

void require_fit(const TensorType& type, const Limits& limits) {
  if (std::ranges::find(limits.dtypes, type.dtype) == limits.dtypes.end()) {
    fail(ErrorKind::device, "The device can't compute in ", name_of(type.dtype), ".");
  }
  if (type.bytes() > limits.buffer_bytes) {
    fail(ErrorKind::memory, "A tensor of shape ", describe(type.shape), " exceeds the device's ",
         limits.buffer_bytes, " bytes a buffer. Lower `batch_size`, or shrink the model.");
  }
}

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const Limits& limits, bool reuse) {
  MemoryPlan plan;
  plan.places.resize(graph.value_count());
  std::vector<int> last_use = last_uses(graph);
  std::vector<std::pair<int, Place>> late;
  for (int index = 0; index < count(graph.arguments()); ++index) {
    const Graph::Argument& argument = graph.arguments()[index];
    const Place place{true, index, 0, graph.type(argument.initial).bytes()};
    plan.places[argument.initial] = place;
    if (!argument.written()) continue;
    const int storage = view_of(graph, argument.latest).storage;
    const int writer = graph.producer_index(storage);
    const int reader = last_use[argument.initial];
    if (reuse &&
        (reader < writer || (reader == writer && may_overwrite(graph, graph.producer(storage),
                                                               storage, argument.initial)))) {
      plan.places[storage] = place;
    } else {
      last_use[storage] = -1;
      late.emplace_back(storage, place);
    }
  }

  Arena arena(limits);
  std::vector<std::vector<int>> dying(graph.nodes().size());
  for (int index = 0; index < count(graph.nodes()); ++index) {
    if (graph.nodes()[index].op == Op::view) continue;
    for (const int output : graph.nodes()[index].outputs) {
      require_fit(graph.type(output), limits);
      if (plan.places[output].in_argument) continue;
      plan.places[output] = arena.take(graph.type(output).bytes());
      if (reuse && last_use[output] >= 0) dying[last_use[output]].push_back(output);
    }
    for (const int storage : dying[index]) arena.release(plan.places[storage]);
  }
  plan.scratch_bytes = arena.sizes();
  for (const auto& [storage, place] : late)
    plan.late_writes.emplace_back(plan.places[storage], place);
  return plan;
}

}  // namespace kiln
