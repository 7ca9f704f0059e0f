// Freed blocks are kept for reuse, because a driver's own allocator waits for the device. Work runs
// in order, so a block can be handed out again while its last user is still in the queue.
#pragma once

#include <map>

#include "gpu/driver.h"

namespace kiln::gpu {

class MemoryPool {
 public:
  struct Block {
    std::uint64_t handle;
    Index bytes;
  };

  explicit MemoryPool(Driver& driver) : driver_(driver) {}

  // A handle of 0 means that there is no room, even without the cached blocks.
  Block take(Index bytes);
  void give_back(const Block& block);
  void release_cached();

  Index used_bytes() const { return used_; }
  Index cached_bytes() const { return cached_; }
  // The most in use at once since the last release.
  Index peak_bytes() const { return peak_; }

 private:
  void drop(std::multimap<Index, std::uint64_t>::iterator block);

  Driver& driver_;
  std::multimap<Index, std::uint64_t> free_;
  Index used_ = 0;
  Index cached_ = 0;
  Index peak_ = 0;
};

}  // namespace kiln::gpu
