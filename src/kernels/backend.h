// What each language's back end provides, on one of the engine's drivers.
#pragma once

#include "kernels/signature.h"
#include "kernels/transfer.h"

namespace kiln::kernels {

// A device, and its number in its back end.
struct Site {
  gpu::GpuDevice& device;
  int index;
};

struct WorkSize {
  int axes = 1;
  // In work items.
  Extents global{1, 1, 1};
  // Zeros leave the size of a work group open.
  Extents local{};
  // CUDA's dynamic shared memory.
  Index shared_bytes = 0;
  // The most items in a group that is left open; 0 for the usual.
  Index group_items = 0;
};

struct Argument {
  // An array's buffer, and its bytes or those of a local array.
  Buffer* buffer = nullptr;
  Index bytes = 0;
  // A scalar, which may be as large as a double16.
  alignas(8) std::array<std::byte, 128> value;
};

struct LaunchLimits {
  // In one work group.
  Index threads = 0;
  Extents threads_along{};
  // What is left beside the kernel's own arrays.
  Index shared_bytes = 0;
  Extents groups{};
  // The size that the kernel fixes for a work group, or zeros.
  Extents required{};
  Index array_bytes = 0;
};

struct Entry : DeviceObject {
  LaunchLimits limits;
  // The bytes of each parameter, or 0 where they are not known; nothing if their number is not.
  std::optional<std::vector<Index>> parameter_bytes;
  // The work size has been checked, and only OpenCL's may leave the group open.
  virtual void launch(std::span<const Parameter> parameters, std::span<const Argument> arguments,
                      const WorkSize& size) = 0;
};

struct Binary : DeviceObject {
  // Null if there is no such kernel. It must not outlive this.
  virtual std::unique_ptr<Entry> entry(const std::string& name) = 0;
  // Where the binary describes its kernel.
  virtual std::optional<Signature> signature() const { return std::nullopt; }
  virtual std::string ptx() const { return ""; }
};

struct BuildOptions {
  // Where included files are looked for, if anywhere.
  std::string folder{};
  // For the compiler.
  std::vector<std::string> flags{};
};

struct Backend {
  const char* name;
  // Throws an argument error with the compiler's log.
  std::string (*compile)(Site site, const std::string& source, const BuildOptions& options);
  std::unique_ptr<Binary> (*load)(Site site, const std::string& binary);
};
extern const Backend opencl_backend;
extern const Backend cuda_backend;
extern const Backend vulkan_backend;

std::unique_ptr<Binary> load_ptx(Site site, const std::string& ptx);

[[noreturn]] void fail_to_compile(std::string_view log);

}  // namespace kiln::kernels
