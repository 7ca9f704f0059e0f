// Buffers and the memory behind them.
#pragma once

#include "gpu/vulkan/physical.h"

namespace kiln::gpu::vulkan {

// Small buffers share an allocation, because a driver may allow only 4,096.
struct Slab;

struct Block {
  Handle buffer = nullptr;
  std::shared_ptr<Slab> slab;
  Bytes address = 0;
  // Null unless the memory is the host's.
  std::byte* mapped = nullptr;
};

class Blocks {
 public:
  Blocks(const Physical& physical, Handle device) : physical_(physical), device_(device) {}

  // These have no buffer if there is no room.
  Block for_kernels(Index bytes);
  Block for_staging(Index bytes);
  // The device must have done with it.
  void destroy(Block& block) const;

 private:
  Block make(Index bytes, Count flags, bool may_share);
  std::shared_ptr<Slab> new_slab(Bytes bytes, int kind, bool mapped) const;

  const Physical& physical_;
  Handle device_;
  std::weak_ptr<Slab> filling_;
};

}  // namespace kiln::gpu::vulkan
