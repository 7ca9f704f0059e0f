#include "gpu/cuda/staging.h"

#include "gpu/driver.h"

namespace kiln::gpu::cuda {

Staging::Staging(Handle stream) : stream_(stream) {
  void* memory = nullptr;
  check(api().cuMemAllocHost_v2(&memory, slots * staged_bytes), "pinning host memory");
  memory_ = static_cast<std::byte*>(memory);
  for (Handle& event : left_) check(api().cuEventCreate(&event, untimed_event), "starting");
  for (Handle& event : arrived_) check(api().cuEventCreate(&event, untimed_event), "starting");
}

std::byte* Staging::reserve(Index bytes) {
  if (used_ + bytes > staged_bytes) {
    check(api().cuEventRecord(left_[slot_], stream_), "copying");
    slot_ = (slot_ + 1) % slots;
    used_ = 0;
    check(api().cuEventSynchronize(left_[slot_]), "copying");
  }
  std::byte* const place = memory_ + slot_ * staged_bytes + used_;
  used_ += round_up(bytes, 256);
  return place;
}

void Staging::upload(Pointer to, Index bytes, const std::function<void(std::byte*)>& fill) {
  std::byte* const staged = reserve(bytes);
  fill(staged);
  check(api().cuMemcpyHtoDAsync_v2(to, staged, bytes, stream_), "copying");
}

// Each part travels while the host takes the one before it.
void Staging::download(Pointer from, Index bytes,
                       const std::function<void(std::span<const std::byte>, Index)>& take) {
  constexpr Index part = staged_bytes / 2;
  std::span<const std::byte> earlier;
  for (Index i = 0; i <= ceil_div(bytes, part); ++i) {
    std::span<const std::byte> next;
    if (const Index some = std::min(part, bytes - i * part); some > 0) {
      std::byte* const staged = reserve(some);
      check(api().cuMemcpyDtoHAsync_v2(staged, from + i * part, some, stream_), "copying");
      check(api().cuEventRecord(arrived_[i % 2], stream_), "copying");
      next = {staged, static_cast<Size>(some)};
    }
    if (i > 0) {
      check(api().cuEventSynchronize(arrived_[(i - 1) % 2]), "running kernels");
      take(earlier, (i - 1) * part);
    }
    earlier = next;
  }
}

}  // namespace kiln::gpu::cuda
