#include "gpu/vulkan/blocks.h"

#include "gpu/forks.h"

namespace kiln::gpu::vulkan {
namespace {

constexpr Index slab_bytes = 8 << 20;
// Reading memory that the host doesn't cache is very slow.
constexpr Count quick_on_host = host_coherent | host_cached;

bool found_room(Status status) {
  if (status == no_device_memory || status == no_host_memory || status == too_many_objects)
    return false;
  check(status, "allocating");
  return true;
}

}  // namespace

struct Slab {
  Handle memory = nullptr;
  std::byte* mapped = nullptr;
  Index used = 0;
};

std::shared_ptr<Slab> Blocks::new_slab(Bytes bytes, int kind, bool mapped) const {
  MemoryFlags addressed{.flags = addressed_memory};
  const NewMemory wanted{.next = &addressed, .bytes = bytes, .kind = static_cast<Count>(kind)};
  auto slab = std::make_shared<Slab>();
  if (kind < 0 || !found_room(api().vkAllocateMemory(device_, &wanted, nullptr, &slab->memory)))
    return nullptr;
  void* place = nullptr;
  if (mapped && api().vkMapMemory(device_, slab->memory, 0, bytes, 0, &place) != 0) {
    api().vkFreeMemory(device_, slab->memory, nullptr);
    return nullptr;
  }
  slab->mapped = static_cast<std::byte*>(place);
  return slab;
}

Block Blocks::make(Index bytes, Count flags, bool may_share) {
  refuse_forks();
  const Api& vk = api();
  Block block;
  const NewBuffer buffer{.bytes = static_cast<Bytes>(bytes), .uses = buffer_uses};
  if (!found_room(vk.vkCreateBuffer(device_, &buffer, nullptr, &block.buffer))) return {};
  Needs needs{};
  vk.vkGetBufferMemoryRequirements(device_, block.buffer, &needs);
  const Index size = round_up(static_cast<Index>(needs.bytes),
                              std::max<Index>(256, static_cast<Index>(needs.alignment)));
  const bool shares = may_share && size <= slab_bytes / 8;
  if (shares) block.slab = filling_.lock();
  if (!block.slab || block.slab->used + size > slab_bytes) {
    block.slab = new_slab(shares ? slab_bytes : size, physical_.memory_kind(flags, needs.kinds),
                          (flags & host_coherent) != 0);
    if (shares) filling_ = block.slab;
  }
  if (!block.slab || !found_room(vk.vkBindBufferMemory(device_, block.buffer, block.slab->memory,
                                                       block.slab->used))) {
    destroy(block);
    return {};
  }
  if (block.slab->mapped != nullptr) block.mapped = block.slab->mapped + block.slab->used;
  block.slab->used += size;
  const AddressQuery query{.buffer = block.buffer};
  block.address = vk.vkGetBufferDeviceAddress(device_, &query);
  return block;
}

Block Blocks::for_kernels(Index bytes) {
  const bool unified = physical_.properties.kind != discrete_gpu && !is_switched_off("mapping") &&
                       physical_.memory_kind(device_local | quick_on_host) >= 0;
  return make(bytes, device_local | (unified ? quick_on_host : 0), true);
}

Block Blocks::for_staging(Index bytes) {
  return make(bytes, physical_.memory_kind(quick_on_host) >= 0 ? quick_on_host : host_coherent,
              false);
}

void Blocks::destroy(Block& block) const {
  api().vkDestroyBuffer(device_, block.buffer, nullptr);
  if (block.slab.use_count() == 1) api().vkFreeMemory(device_, block.slab->memory, nullptr);
  block = {};
}

}  // namespace kiln::gpu::vulkan
