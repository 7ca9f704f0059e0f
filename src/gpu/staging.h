// Transfers pass through a ring of pinned host memory, so that the host need not wait for them.
#pragma once

#include "gpu/driver.h"

namespace kiln::gpu {

class Staging {
 public:
  explicit Staging(Driver& driver) : driver_(driver), memory_(driver.pin(slots * staged_bytes)) {}

  // At most staged_bytes.
  void upload(Location to, Index bytes, const std::function<void(std::byte*)>& fill);
  // `take` gets the bytes a part at a time, with where each part starts.
  void download(Location from, Index bytes,
                const std::function<void(std::span<const std::byte>, Index)>& take);

 private:
  // Each slot's mark is the end of its last use. Two more are the arrivals of a download's parts.
  static constexpr int slots = Driver::marks - 2;
  std::byte* reserve(Index bytes);

  Driver& driver_;
  std::byte* memory_;
  int slot_ = 0;
  Index used_ = 0;
};

}  // namespace kiln::gpu
