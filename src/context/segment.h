// Consecutive nodes that run on one device as one program. Tensors live on the host, and a GPU
// keeps a copy of each until it changes.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compile/execution.h"
#include "context/operation.h"

namespace kiln::context {

struct Lowered;

class Segment {
 public:
  // Storages that are `needed` or that existed before are written. The rest are fused away, and
  // computed again if they are read.
  Segment(std::vector<TensorPtr> nodes, Device& device,
          const std::unordered_set<const Storage*>& needed);

  void run();
  Device& device() const { return device_; }
  Index scratch_bytes() { return program().scratch_bytes(); }
  // The storages that it reads, and that it writes.
  std::vector<const Storage*> storages(bool written) const;

 private:
  struct Slot {
    const Tensor* tensor;
    bool read;
    bool written = false;
  };
  int slot_of(const Tensor& tensor, bool read);
  std::shared_ptr<const Lowered> lower(std::string key) const;
  const Program& program();

  std::vector<TensorPtr> nodes_;
  Device& device_;
  std::vector<Slot> slots_;
  std::unordered_map<const Storage*, int> slot_numbers_;
  std::vector<int> kept_;
  std::vector<int> deferred_;
  std::shared_ptr<const Lowered> lowered_;
  std::shared_ptr<const Program> program_;
  std::shared_ptr<const Workspace> workspace_;
  std::shared_ptr<Block> excess_;
  // By the blocks that they are bound to, which alternate as inputs are set.
  std::map<std::vector<Index>, std::unique_ptr<Execution>> executions_;
};

// How many programs have been compiled for contexts' graphs.
Index programs_compiled();
bool supports(const Device& device, const Tensor& node);

}  // namespace kiln::context
