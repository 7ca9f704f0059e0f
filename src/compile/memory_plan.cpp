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
  if (node.op == Op::put_rows) {
    const auto reads = [&](int input) { return view_of(graph, input).storage == storage; };
    return node.inputs[0] == storage && std::ranges::count_if(node.inputs, reads) == 1;
  }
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

struct Uses {
  int last = -1;
  int before_last = -1;
};

// For each value, the last two nodes that need its storage.
std::vector<Uses> last_uses(const Graph& graph) {
  std::vector<Uses> uses(graph.value_count());
  for (int index = 0; index < count(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (node.op == Op::view || node.op == Op::argument) continue;
    for (const int input : node.inputs) {
      Uses& use = uses[view_of(graph, input).storage];
      if (use.last != index) use = {index, use.last};
    }
    for (const int output : node.outputs) uses[output].last = index;
  }
  return uses;
}

// For each node, the last one of its launch. Nodes of one launch may run at the same time.
std::vector<int> launch_ends(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<int> ends(nodes.size());
  for (int index = count(nodes) - 1; index >= 0; --index) {
    const bool joined = nodes[index].launch >= 0 && index + 1 < count(nodes) &&
                        nodes[index + 1].launch == nodes[index].launch;
    ends[index] = joined ? ends[index + 1] : index;
  }
  return ends;
}

void require_fit(const TensorType& type, const Limits& limits) {
  if (type.bytes() > limits.buffer_bytes) {
    fail(ErrorKind::memory, "A tensor of shape ", describe(type.shape), " exceeds the device's ",
         limits.buffer_bytes, " bytes a buffer. Lower `batch_size`, or shrink the model.");
  }
}

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const Limits& limits, bool reuse) {
  MemoryPlan plan;
  plan.places.resize(graph.value_count());
  const std::vector<Uses> uses = last_uses(graph);
  for (const Uses& use : uses) plan.last_readers.push_back(use.last);
  const std::vector<int> ends = launch_ends(graph);
  const int end = count(graph.nodes());
  std::vector<std::pair<int, Place>> late;
  for (int index = 0; index < count(graph.arguments()); ++index) {
    const Graph::Argument& argument = graph.arguments()[index];
    const Place place{true, index, 0, graph.type(argument.initial).bytes()};
    plan.places[argument.initial] = place;
    if (!argument.written()) continue;
    const int storage = view_of(graph, argument.latest).storage;
    const int writer = graph.producer_index(storage);
    const Uses& old = uses[argument.initial];
    const bool overwrites = old.last == writer && may_overwrite(graph, graph.producer(storage),
                                                                storage, argument.initial);
    const int reader = overwrites ? old.before_last : old.last;
    plan.last_readers[storage] = end;
    if (reuse && (reader < 0 || ends[reader] < writer)) {
      plan.places[storage] = place;
    } else {
      late.emplace_back(storage, place);
    }
  }

  Arena arena(limits);
  std::vector<std::vector<int>> dying(end);
  for (int index = 0; index < end; ++index) {
    for (const int output : graph.nodes()[index].outputs) {
      if (graph.nodes()[index].op == Op::view) continue;
      require_fit(graph.type(output), limits);
      if (plan.places[output].in_argument) continue;
      plan.places[output] = arena.take(graph.type(output).bytes());
      const int reader = plan.last_readers[output];
      if (reuse && reader < end) dying[ends[reader]].push_back(output);
    }
    for (const int storage : dying[index]) arena.release(plan.places[storage]);
  }
  plan.scratch_bytes = arena.sizes();
  for (const auto& [storage, place] : late)
    plan.late_writes.emplace_back(plan.places[storage], place);
  return plan;
}

}  // namespace kiln
