// A record of eager operations, in flat arrays so that no walk or teardown recurses.
#pragma once

#include "core/memory.h"
#include "tensor/plan.h"

namespace kiln::tensor {

class Tape {
 public:
  static constexpr Index untracked = -1;
  struct Operand {
    // Must stay unchanged for as long as the tape lives.
    Storage storage;
    Index node;
  };

  // A copy of host memory that lasts as long as the tape.
  void* remember(const void* data, Index bytes);

  // Each returns the new node's number.
  Index add_leaf();
  Index add_operation(std::shared_ptr<Differentiable> plan, std::span<const Operand> operands);

  struct Gradient {
    Index node;
    TensorType type;
    Storage storage;
  };
  // For each leaf that the single number at `node`, of this type, depends on.
  std::vector<Gradient> backward(Index node, const TensorType& type) const;

 private:
  struct Entry {
    // Null for a leaf.
    std::shared_ptr<Differentiable> plan;
    Index first_operand;
  };
  std::vector<Entry> entries_;
  std::vector<Operand> operands_;
  std::vector<HostMemory> blocks_;
  Index block_used_ = 0;
};

}  // namespace kiln::tensor
