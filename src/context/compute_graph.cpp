#include "context/compute_graph.h"

namespace kiln::context {
namespace {

// A program sees a window apart from its leaf, so it can't follow a write to one into the other.
class WindowWrites {
 public:
  bool precede(const Tensor& node) const {
    return std::ranges::any_of(node.sources, [&](const Source& source) {
      const Tensor& read = *source.tensor;
      const auto found = written_.find(read.storage.get());
      if (found == written_.end()) return false;
      return (LeafWindow::suits(read) || LeafWindow::suits(*found->second)) &&
             !LeafWindow::same_place(read, *found->second);
    });
  }
  void add(const Tensor& node) {
    if (node.base) written_[node.storage.get()] = &node;
  }

 private:
  std::unordered_map<const Storage*, const Tensor*> written_;
};

}  // namespace

Device& Placement::device_for(const TensorPtr& node) const {
  const auto pin = pinned.find(node);
  for (Device* device : pin == pinned.end() ? std::span(devices) : std::span(&pin->second, 1)) {
    if (supports(*device, *node)) return *device;
  }
  fail(ErrorKind::device, "This back end can't run the op `", node->operation->name,
       "`. Use a scheduler, which gives such ops to the CPU.");
}

std::shared_ptr<ComputeGraph> ComputeGraph::make(Context& context) {
  auto graph = std::make_shared<ComputeGraph>();
  context.on_reset.emplace_back([weak = std::weak_ptr(graph)] {
    if (const auto held = weak.lock()) {
      *held = {};
      held->released_ = true;
    }
  });
  return graph;
}

void ComputeGraph::expand(const TensorPtr& result) {
  require_kept();
  placement_ = {};
  std::vector<std::pair<TensorPtr, int>> path;
  const auto visit = [&](const TensorPtr& tensor) {
    if (visited_.insert(tensor.get()).second) path.emplace_back(tensor, 0);
  };
  results_.push_back(result);
  visit(results_.back());
  while (!path.empty()) {
    const TensorPtr tensor = path.back().first;
    if (const int next = path.back().second++; next < count(tensor->sources)) {
      visit(tensor->sources[next].tensor);
      continue;
    }
    (tensor->operation == nullptr ? leaves_ : nodes_).push_back(tensor);
    path.pop_back();
  }
}

void ComputeGraph::require_kept() const {
  if (released_) fail(ErrorKind::argument, "The graph's context has been freed or reset.");
}

void ComputeGraph::require_live() const {
  require_kept();
  for (const TensorPtr& leaf : leaves_) leaf->require_live();
  for (const TensorPtr& node : nodes_) node->require_live();
}

const TensorPtr& ComputeGraph::node(Index number) const {
  if (number < -count(nodes_) || number >= count(nodes_))
    fail(ErrorKind::argument, "`i` is ", number, ", but the graph has ", count(nodes_), " nodes.");
  return nodes_[number < 0 ? number + count(nodes_) : number];
}

TensorPtr ComputeGraph::tensor_named(std::string_view name) const {
  for (const auto* group : {&leaves_, &nodes_}) {
    for (const TensorPtr& tensor : *group) {
      if (tensor->name == name) return tensor;
    }
  }
  return nullptr;
}

TensorPtr ComputeGraph::gradient_of(const TensorPtr& parameter) const {
  for (const auto& [known, gradient] : gradients) {
    if (known == parameter) return gradient;
  }
  return nullptr;
}

std::vector<Segment>& ComputeGraph::split(const Placement& placement) {
  require_live();
  if (placement == placement_) return segments_;
  placement_ = {};
  segments_.clear();
  std::vector<std::pair<Device*, std::vector<TensorPtr>>> runs;
  std::unordered_set<const Storage*> needed;
  for (const TensorPtr& result : results_) needed.insert(result->storage.get());
  const bool differentiates = std::ranges::any_of(
      nodes_, [](const TensorPtr& node) { return node->operation->name == "backward"; });
  WindowWrites writes;
  for (const TensorPtr& node : nodes_) {
    if (node->is_output || node->storage->is_pinned()) needed.insert(node->storage.get());
    if (node->operation->view) continue;
    Device* device = &placement.device_for(node);
    if (runs.empty() || runs.back().first != device || (!differentiates && writes.precede(*node))) {
      runs.emplace_back(device, std::vector<TensorPtr>{});
      writes = {};
    }
    writes.add(*node);
    runs.back().second.push_back(node);
  }
  // Gradients flow only within one program, which goes to the last resort.
  if (differentiates && runs.size() > 1) {
    Device* last = placement.devices.back();
    std::vector<TensorPtr> all;
    for (const auto& run : runs) all.insert(all.end(), run.second.begin(), run.second.end());
    for (const TensorPtr& node : all) Placement{{last}}.device_for(node);
    runs = {{last, std::move(all)}};
  }
  std::vector<Segment> from_last;
  for (int i = count(runs) - 1; i >= 0; --i) {
    const Segment& segment =
        from_last.emplace_back(std::move(runs[i].second), *runs[i].first, needed, !differentiates);
    for (const Storage* storage : segment.storages(false)) needed.insert(storage);
  }
  for (int i = count(from_last) - 1; i >= 0; --i) segments_.push_back(std::move(from_last[i]));
  placement_ = placement;
  return segments_;
}

void ComputeGraph::compute(const Placement& placement) {
  for (Segment& segment : split(placement)) segment.run();
}

Index split_count(const std::vector<Segment>& segments) {
  Index splits = 0;
  for (int i = 0; i < count(segments); ++i) {
    if (i == 0 || &segments[i].device() != &segments[i - 1].device()) ++splits;
  }
  return splits;
}

Index copies_between(const std::vector<Segment>& segments) {
  std::unordered_map<const Storage*, std::unordered_set<const Device*>> holders;
  Index copies = 0;
  for (const Segment& segment : segments) {
    for (const Storage* storage : segment.storages(false)) {
      const auto made = holders.find(storage);
      if (made != holders.end() && made->second.insert(&segment.device()).second) ++copies;
    }
    for (const Storage* storage : segment.storages(true)) holders[storage] = {&segment.device()};
  }
  return copies;
}

}  // namespace kiln::context
