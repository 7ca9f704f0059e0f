// What a GPU's own interface provides. Calls take effect in order, and throw device errors.
#pragma once

#include "gpu/target.h"

namespace kiln::gpu {

// A block of the driver's memory, and a byte in it.
struct Location {
  std::uint64_t block = 0;
  Index offset = 0;
};

// For a buffer of a GpuDevice.
Location locate(Address address, Index further = 0);

struct Description {
  // In order of preference. A software driver runs on the CPU.
  enum class Kind : std::uint8_t { discrete, integrated, software };
  std::string model{};
  Kind kind = Kind::discrete;
  // The same through every back end; empty if this one can't tell.
  std::string uuid{};
  Index memory_bytes = 0;
  // In f32, without matrix units; 0 if the driver doesn't tell.
  double peak_gflops = 0;
  // Why it can't be used and what to do, or empty.
  std::string problem{};
};

// What a back end finds. `problem` says why there is no device.
struct Survey {
  std::vector<Description> devices;
  std::string problem;
};

// Why the generator's kernels can't run on a device with these limits for a block, or empty.
std::string shortfall(Index threads, Index shared_bytes);

// Whether the variable KILN_GPU_WITHOUT names this optional feature, for tests and faulty drivers.
bool is_switched_off(const char* feature);

struct Module : DeviceObject {};
struct Recording : DeviceObject {};

// A call of one of the maker's libraries, on a launch's bindings.
using LibraryCall = std::function<void(std::span<const Location>)>;

struct Dispatch {
  // Null for a library's call.
  const Module* module;
  Index blocks;
  Index shared_bytes;
  std::vector<Location> parameters;
  const LibraryCall* call = nullptr;
};

struct MemoryFigures {
  Index free;
  Index total;
  Index largest_block;
};

// The maker's own objects, on which src/kernels runs users' kernels in order with the engine's.
struct Handles {
  void* context;
  // With Vulkan, a vulkan::Queue.
  void* queue;
  // With CUDA, what to compile for.
  int architecture = 0;
};

class Driver : public DeviceObject {
 public:
  virtual const Target& target() const = 0;
  virtual Handles handles() = 0;

  // `in_use` is what kiln has allocated, for drivers that keep no count.
  virtual MemoryFigures memory(Index in_use) = 0;
  // 0 if there is no room.
  virtual std::uint64_t allocate(Index bytes) = 0;
  virtual void release(std::uint64_t block) noexcept = 0;

  // Where the device shares the host's memory: waits for its work, and gives the place. Else null.
  virtual std::byte* reach(Location /*place*/) { return nullptr; }
  // Host memory that the device can reach. It is asked for once, and transfers use no other.
  virtual std::byte* pin(Index bytes) = 0;
  virtual void send(const std::byte* from, Location to, Index bytes) = 0;
  virtual void receive(Location from, std::byte* to, Index bytes) = 0;
  // The host can wait for the calls that came before a mark was last set.
  static constexpr int marks = 6;
  virtual void mark(int which) = 0;
  virtual void wait_for(int which) = 0;
  virtual void copy(Location from, Location to, Index bytes) = 0;
  virtual void zero(Location to, Index bytes) = 0;

  // Differs whenever the binary for one source may.
  virtual std::string compiler() const = 0;
  // Several threads may call this at once.
  virtual std::string compile(const std::string& source) const = 0;
  // Null if the binary is no use.
  virtual std::unique_ptr<Module> load(const std::string& binary, Index shared_bytes) = 0;

  // For makers with libraries of their own.
  virtual bool wants_library_product(const TensorType& /*a*/, const TensorType& /*b*/,
                                     Precision /*precision*/) {
    return false;
  }
  virtual LibraryCall library_product(const KernelSpec& /*spec*/) { return {}; }
  virtual std::unique_ptr<Solver> make_solver(Device& /*device*/) { return nullptr; }

  virtual std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) = 0;
  virtual void submit(Recording& recording) = 0;
  virtual void synchronize() = 0;
};

}  // namespace kiln::gpu
