#include "gpu/vulkan/queue.h"

#include <utility>

#include "gpu/forks.h"

namespace kiln::gpu::vulkan {

void add_barrier(Handle commands, bool for_host) {
  const Barrier barrier{
      .before = working_writes,
      .after = static_cast<Count>(working_writes | working_reads | (for_host ? host_reads : 0))};
  api().vkCmdPipelineBarrier(commands, working_stages, working_stages | (for_host ? host_stage : 0),
                             0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void add_kernel_barrier(Handle commands) {
  const Barrier barrier{.before = shader_writes, .after = shader_writes | shader_reads};
  api().vkCmdPipelineBarrier(commands, computing, computing, 0, 1, &barrier, 0, nullptr, 0,
                             nullptr);
}

Queue::Queue(const Physical& physical) {
  const auto family = static_cast<Count>(physical.queue_family);
  const float priority = 1;
  const NewQueue queue{.family = family, .count = 1, .priorities = &priority};
  AddressFeatures addresses{.addresses = 1};
  Features features{.next = &addresses};
  features.has[int64_feature] = 1;
  features.has[doubles_feature] = physical.has_doubles ? 1 : 0;
  std::vector<const char*> extensions;
  if (const char* const subset = "VK_KHR_portability_subset"; physical.extensions.contains(subset))
    extensions.push_back(subset);
  MatrixNeeds needs;
  if (physical.matrix.extents[0] > 0) {
    addresses.next = &needs.first;
    extensions.insert(extensions.end(), MatrixNeeds::extensions.begin(),
                      MatrixNeeds::extensions.end());
  }
  DotFeatures dots{.next = features.next, .dots = 1};
  if (physical.extensions.contains(dot_extension)) {
    features.next = &dots;
    extensions.push_back(dot_extension);
  }
  const NewDevice device{.next = &features,
                         .queue_count = 1,
                         .queues = &queue,
                         .extension_count = static_cast<Count>(extensions.size()),
                         .extensions = extensions.data()};
  check(api().vkCreateDevice(physical.handle, &device, nullptr, &device_), "starting");
  api().vkGetDeviceQueue(device_, family, 0, &queue_);
  const NewPool pool{.family = family};
  check(api().vkCreateCommandPool(device_, &pool, nullptr, &pool_), "starting");
  const NewFence reached{.flags = signalled};
  for (Handle& fence : fences_)
    check(api().vkCreateFence(device_, &reached, nullptr, &fence), "starting");
}

Handle Queue::begin(Count flags) {
  refuse_forks();
  if (count(when_idle_) > 256) synchronize();
  const NewCommands one{.pool = pool_, .count = 1};
  const Beginning beginning{.flags = flags};
  Handle commands = nullptr;
  check(api().vkAllocateCommandBuffers(device_, &one, &commands), "recording");
  check(api().vkBeginCommandBuffer(commands, &beginning), "recording");
  return commands;
}

Handle Queue::record(const std::function<void(Handle)>& add) {
  Handle commands = begin(simultaneous_use);
  add(commands);
  check(api().vkEndCommandBuffer(commands), "recording");
  return commands;
}

void Queue::discard(Handle commands) {
  when_idle([this, commands] { api().vkFreeCommandBuffers(device_, pool_, 1, &commands); });
}

Handle Queue::next_commands() {
  refuse_forks();
  if (open_ == nullptr) open_ = begin(0);
  return open_;
}

void Queue::end_open_commands() {
  refuse_forks();
  if (open_ == nullptr) return;
  Handle commands = std::exchange(open_, nullptr);
  discard(commands);
  check(api().vkEndCommandBuffer(commands), "recording");
  waiting_.push_back(commands);
}

void Queue::run(Handle commands, Index launches) {
  end_open_commands();
  waiting_.push_back(commands);
  if ((waiting_launches_ += launches) >= 32) submit(nullptr);
}

void Queue::submit(Handle fence) {
  end_open_commands();
  const std::vector<Handle> commands = std::exchange(waiting_, {});
  waiting_launches_ = 0;
  const Submission submission{.count = static_cast<Count>(commands.size()),
                              .commands = commands.data()};
  check(api().vkQueueSubmit(queue_, commands.empty() ? 0 : 1, &submission, fence), "launching");
}

void Queue::mark(int which) {
  wait_for(which);
  check(api().vkResetFences(device_, 1, &fences_.at(which)), "copying");
  try {
    submit(fences_.at(which));
  } catch (...) {
    // Nothing else would ever signal it.
    api().vkQueueSubmit(queue_, 0, nullptr, fences_.at(which));
    throw;
  }
}

void Queue::wait_for(int which) {
  refuse_forks();
  check(api().vkWaitForFences(device_, 1, &fences_.at(which), 1, ~Bytes{0}), "running kernels");
}

void Queue::synchronize() {
  submit(nullptr);
  check(api().vkQueueWaitIdle(queue_), "running kernels");
  for (const auto& destroy : std::exchange(when_idle_, {})) destroy();
}

void Queue::when_idle(std::function<void()> destroy) { when_idle_.push_back(std::move(destroy)); }

}  // namespace kiln::gpu::vulkan
