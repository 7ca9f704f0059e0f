#include "gpu/memory_pool.h"

namespace kiln::gpu {

MemoryPool::Block MemoryPool::take(Index bytes) {
  Block block{0, round_up(std::max<Index>(bytes, 1), 512)};
  const auto found = free_.lower_bound(block.bytes);
  if (found != free_.end() && found->first <= block.bytes + block.bytes / 4) {
    block = {found->second, found->first};
    cached_ -= block.bytes;
    free_.erase(found);
  } else {
    // Sizes that never repeat must not pile up.
    while (cached_ > peak_ + (Index{64} << 20)) drop(std::prev(free_.end()));
    block.handle = driver_.allocate(block.bytes);
    if (block.handle == 0 && !free_.empty()) {
      while (!free_.empty()) drop(free_.begin());
      block.handle = driver_.allocate(block.bytes);
    }
    if (block.handle == 0) return block;
  }
  used_ += block.bytes;
  peak_ = std::max(peak_, used_);
  return block;
}

void MemoryPool::give_back(const Block& block) {
  used_ -= block.bytes;
  cached_ += block.bytes;
  free_.emplace(block.bytes, block.handle);
}

void MemoryPool::drop(std::multimap<Index, std::uint64_t>::iterator block) {
  driver_.release(block->second);
  cached_ -= block->first;
  free_.erase(block);
}

void MemoryPool::release_cached() {
  while (!free_.empty()) drop(free_.begin());
  peak_ = used_;
}

}  // namespace kiln::gpu
