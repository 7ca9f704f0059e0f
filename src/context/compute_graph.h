// The nodes that some tensors depend on, in order, and their division among devices.
#pragma once

#include "context/segment.h"

namespace kiln::context {

// Where nodes run: on the device that they are pinned to, or else the first that supports them.
struct Placement {
  std::vector<Device*> devices;
  std::map<TensorPtr, Device*> pinned{};

  Device& device_for(const TensorPtr& node) const;
  bool operator==(const Placement&) const = default;
};

class ComputeGraph {
 public:
  // The context releases the graph's working memory when it is freed.
  static std::shared_ptr<ComputeGraph> make(Context& context);

  // Adds a result, and the nodes that it needs.
  void expand(const TensorPtr& result);
  // Throws if its own context has been freed.
  void require_kept() const;
  // Throws if any of its tensors has been freed.
  void require_live() const;
  const std::vector<TensorPtr>& nodes() const { return nodes_; }
  const std::vector<TensorPtr>& leaves() const { return leaves_; }
  const std::vector<TensorPtr>& results() const { return results_; }
  // A negative number counts from the end.
  const TensorPtr& node(Index number) const;
  // Both give null if there is none.
  TensorPtr tensor_named(std::string_view name) const;
  TensorPtr gradient_of(const TensorPtr& parameter) const;

  // The same segments are given until the graph or the placement changes.
  std::vector<Segment>& split(const Placement& placement);
  void compute(const Placement& placement);

  // Pairs of a parameter and its gradient, in a backward graph.
  std::vector<std::pair<TensorPtr, TensorPtr>> gradients;

 private:
  std::vector<TensorPtr> nodes_;
  std::vector<TensorPtr> leaves_;
  std::vector<TensorPtr> results_;
  std::unordered_set<const Tensor*> visited_;
  bool released_ = false;
  Placement placement_;
  std::vector<Segment> segments_;
};

// How many runs of segments there are on one device.
Index split_count(const std::vector<Segment>& segments);
// How many tensors one segment makes and another, on a different device, reads.
Index copies_between(const std::vector<Segment>& segments);

}  // namespace kiln::context
