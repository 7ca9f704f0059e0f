// A chain is stages that depend on each other within one launch. Their work is cut into `units`,
// and a block takes some units through every stage, reading only what it wrote itself. A chain may
// instead start with tiled stages: the last of their blocks to finish then runs all the rest.
#pragma once

#include "gpu/stage.h"

namespace kiln::gpu {

struct Member {
  const KernelSpec* spec;
  Stage stage;
};

struct Chain {
  // In an order in which they can run.
  std::vector<const Member*> members;

  Index units() const;
  bool can_run(const Target& target) const;
  // What falls to one processor, leaving out tiled stages.
  Index block_work(const Target& target) const;
  Index units_a_block(const Target& target) const;
  // The most that its stages may need.
  int parameters() const;
  int tiled_stages() const;
};

}  // namespace kiln::gpu
