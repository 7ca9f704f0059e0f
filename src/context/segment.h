// Consecutive nodes that run on one device as one program. Tensors live on the host, and a GPU
// keeps a copy of each until it changes.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compile/execution.h"
#include "context/operation.h"
#include "context/window.h"

namespace kiln::context {

struct Lowered;
struct PastRun;

// A program's argument: the bytes of a block from an offset.
struct Bound {
  std::shared_ptr<Block> block;
  Index offset = 0;
};

class Segment {
 public:
  // Storages that are `needed` or that existed before are written. The rest are fused away, and
  // computed again if they are read. Gradients can't pass through `windows`.
  Segment(std::vector<TensorPtr> nodes, Device& device,
          const std::unordered_set<const Storage*>& needed, bool windows);

  void run();
  Device& device() const { return device_; }
  Index scratch_bytes() { return program().scratch_bytes(); }
  // The storages that it reads, and that it writes.
  std::vector<const Storage*> storages(bool written) const;

 private:
  // A storage, or a window on one.
  struct Slot {
    const Tensor* tensor;
    bool read;
    bool written = false;
    std::shared_ptr<LeafWindow> window{};
    // Whether its first use and only write is ggml_set_rows(). Doing that twice changes nothing, so
    // the run can be repeated although it changes the block itself.
    bool updated = false;

    Storage& storage() const { return window ? window->part() : *tensor->storage; }
  };
  int slot_of(const Tensor& tensor, bool read, bool windows);
  std::shared_ptr<const Lowered> lower(std::string key, const std::vector<int>& uses,
                                       bool differentiated) const;
  const Program& program();
  Bound input_for(const Slot& slot) const;
  Execution& execution_for(const std::vector<Bound>& arguments, int inputs);

  std::vector<TensorPtr> nodes_;
  Device& device_;
  std::vector<Slot> slots_;
  std::unordered_multimap<const Storage*, int> slot_numbers_;
  std::vector<int> kept_;
  std::vector<int> deferred_;
  std::shared_ptr<const Lowered> lowered_;
  std::shared_ptr<const Program> program_;
  std::shared_ptr<const Workspace> workspace_;
  std::unique_ptr<Holding> workspace_holding_;
  std::shared_ptr<Block> variables_;
  std::shared_ptr<Block> excess_;
  std::weak_ptr<const PastRun> past_;
  // With the ids and offsets of the blocks that they are bound to, which alternate as inputs are
  // set.
  std::vector<std::pair<Shape, std::unique_ptr<Execution>>> executions_;
};

// How many programs have been compiled for contexts' graphs.
Index programs_compiled();
bool supports(const Device& device, const Tensor& node);

}  // namespace kiln::context
