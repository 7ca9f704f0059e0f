#include "gpu/staging.h"

#include "gpu/forks.h"

namespace kiln::gpu {

namespace {

// Below this, a second copy costs less than waiting for the device.
constexpr Index direct_bytes = 256 << 10;

}  // namespace

std::byte* Staging::reserve(Index bytes) {
  if (used_ + bytes > staged_bytes) {
    driver_.mark(slot_);
    slot_ = (slot_ + 1) % slots;
    used_ = 0;
    driver_.wait_for(slot_);
  }
  std::byte* const place = memory_ + slot_ * staged_bytes + used_;
  used_ += round_up(bytes, 256);
  return place;
}

void Staging::upload(Location to, Index bytes, const std::function<void(std::byte*)>& fill) {
  // A fork doesn't have the pinned memory.
  refuse_forks();
  if (std::byte* const place = bytes < direct_bytes ? nullptr : driver_.reach(to))
    return fill(place);
  std::byte* const staged = reserve(bytes);
  fill(staged);
  driver_.send(staged, to, bytes);
}

// Each part travels while the host takes the one before it.
void Staging::download(Location from, Index bytes,
                       const std::function<void(std::span<const std::byte>, Index)>& take) {
  if (const std::byte* const place = driver_.reach(from))
    return take({place, static_cast<std::size_t>(bytes)}, 0);
  constexpr Index part = staged_bytes / 2;
  std::span<const std::byte> earlier;
  for (int i = 0; i <= ceil_div(bytes, part); ++i) {
    std::span<const std::byte> next;
    if (const Index some = std::min(part, bytes - i * part); some > 0) {
      std::byte* const staged = reserve(some);
      driver_.receive({from.block, from.offset + i * part}, staged, some);
      driver_.mark(slots + i % 2);
      next = {staged, static_cast<std::size_t>(some)};
    }
    if (i > 0) {
      driver_.wait_for(slots + (i - 1) % 2);
      take(earlier, (i - 1) * part);
    }
    earlier = next;
  }
}

}  // namespace kiln::gpu
