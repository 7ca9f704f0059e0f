// Any GPU as a Device: generated kernels on one of the drivers.
#pragma once

#include <unordered_map>

#include "gpu/memory_pool.h"
#include "gpu/staging.h"

namespace kiln::gpu {

class GpuDevice : public Device {
 public:
  GpuDevice(std::string name, std::unique_ptr<Driver> driver);

  MemoryFigures memory() { return driver_->memory(pool_.used_bytes() + pool_.cached_bytes()); }
  MemoryPool& pool() { return pool_; }
  // For users' kernels.
  Driver& driver() { return *driver_; }
  Staging& staging() { return staging_; }
  void count_launch() { ++launch_count_; }
  // Kernels and library calls submitted so far.
  Index launch_count() const { return launch_count_; }
  // Called when memory runs out, before a last try.
  static inline void (*reclaim)() = nullptr;

  std::string name() const override { return name_; }
  const Limits& limits() const override { return limits_; }
  bool takes_epilogue(Op op) const override;
  bool joins_pooling(Op joined, const Window& pool) const override;
  Graph lower(Graph graph, Precision precision) const override;
  Graph schedule(Graph graph, Precision precision) const override;

  std::unique_ptr<Buffer> allocate(Index bytes) override;
  void write(Address to, const void* host, Index bytes) override;
  void write_with(Address to, Index bytes, const std::function<void(std::byte*)>& fill) override;
  void read(Address from, void* host, Index bytes) override;
  void copy(Address from, Address to, Index bytes) override;
  void zero(Address to, Index bytes) override;
  Index free_bytes() override { return memory().free + pool_.cached_bytes(); }

  std::unique_ptr<Kernel> prepare(std::span<const KernelSpec> specs) override;
  std::unique_ptr<Sequence> record(std::vector<Launch> launches, bool flush_denormals) override;
  void submit(const Sequence& sequence) override;
  void synchronize() override { driver_->synchronize(); }
  // The pool and the driver keep what is still in use.
  void retire() override {}

 private:
  struct Code;
  struct GpuKernel;
  struct GpuSequence;
  std::shared_ptr<Code> code_for(std::string source, Index shared_bytes);
  void load_missing(const std::vector<Launch>& launches);
  Dispatch dispatch_for(const Launch& launch, const GpuSequence& sequence);
  void run_on_host(const Launch& launch);

  std::string name_;
  std::unique_ptr<Driver> driver_;
  MemoryPool pool_;
  Staging staging_;
  Limits limits_;
  std::unordered_map<std::string, std::weak_ptr<Code>> codes_;
  std::unique_ptr<Buffer> counters_;
  std::unique_ptr<Solver> solver_;
  Index launch_count_ = 0;
};

}  // namespace kiln::gpu
