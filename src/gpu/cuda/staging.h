// Pinned host memory through which transfers pass, so that the host need not wait for them.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "core/types.h"
#include "gpu/cuda/api.h"

namespace kiln::gpu::cuda {

class Staging {
 public:
  explicit Staging(Handle stream);

  void upload(Pointer to, Index bytes, const std::function<void(std::byte*)>& fill);
  void download(Pointer from, Index bytes,
                const std::function<void(std::span<const std::byte>, Index)>& take);

 private:
  static constexpr int slots = 4;
  std::byte* reserve(Index bytes);

  Handle stream_;
  std::byte* memory_ = nullptr;
  // For each slot, the end of its last use; and the arrivals of two parts of a download.
  std::array<Handle, slots> left_{};
  std::array<Handle, 2> arrived_{};
  int slot_ = 0;
  Index used_ = 0;
};

}  // namespace kiln::gpu::cuda
