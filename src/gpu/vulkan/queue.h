// A device's one queue, on which work runs in the order that it is given.
#pragma once

#include "gpu/vulkan/physical.h"

namespace kiln::gpu::vulkan {

// Makes what `commands` has done so far visible to whatever follows.
void add_barrier(Handle commands, bool for_host = false);
// The same, but only from one kernel to the next.
void add_kernel_barrier(Handle commands);

class Queue {
 public:
  explicit Queue(const Physical& physical);
  Handle device() const { return device_; }

  // A command buffer that may be run any number of times, and is the caller's to discard.
  Handle record(const std::function<void(Handle)>& add);
  void run(Handle commands, Index launches);
  void discard(Handle commands);
  // For commands that run once, as the next work.
  Handle next_commands();

  void mark(int which);
  void wait_for(int which);
  void synchronize();
  // Puts off destroying something until the device has done with it.
  void when_idle(std::function<void()> destroy);

 private:
  Handle begin(Count flags);
  void end_open_commands();
  void submit(Handle fence);

  Handle device_ = nullptr;
  Handle queue_ = nullptr;
  Handle pool_ = nullptr;
  std::array<Handle, Driver::marks> fences_{};
  Handle open_ = nullptr;
  // A submission is slow, so small jobs share one.
  std::vector<Handle> waiting_;
  Index waiting_launches_ = 0;
  std::vector<std::function<void()>> when_idle_;
};

}  // namespace kiln::gpu::vulkan
