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
  std::string model;
  Index memory_bytes;
  // In f32, without matrix units.
  double peak_gflops;
  // Why it can't be used and what to do, or empty.
  std::string problem;
};

// What a back end finds. `problem` says why there is no device.
struct Survey {
  std::vector<Description> devices;
  std::string problem;
};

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
};

class Driver : public DeviceObject {
 public:
  virtual const Target& target() const = 0;

  virtual MemoryFigures memory() = 0;
  // 0 if there is no room.
  virtual std::uint64_t allocate(Index bytes) = 0;
  virtual void release(std::uint64_t block) noexcept = 0;

  // Both go through host memory that the device can reach. An upload is at most staged_bytes.
  virtual void upload(Location to, Index bytes, const std::function<void(std::byte*)>& fill) = 0;
  // `take` gets the bytes a part at a time, with where each part starts.
  virtual void download(Location from, Index bytes,
                        const std::function<void(std::span<const std::byte>, Index)>& take) = 0;
  virtual void copy(Location from, Location to, Index bytes) = 0;
  virtual void zero(Location to, Index bytes) = 0;

  // Differs whenever the binary for one source may.
  virtual std::string compiler() const = 0;
  // Several threads may call this at once.
  virtual std::string compile(const std::string& source) const = 0;
  // Null if the binary is no use.
  virtual std::unique_ptr<Module> load(const std::string& binary, Index shared_bytes) = 0;

  virtual bool wants_library_product(const TensorType& a, const TensorType& b,
                                     Precision precision) = 0;
  virtual LibraryCall library_product(const KernelSpec& spec) = 0;
  // Null if no library factorises.
  virtual std::unique_ptr<Solver> make_solver(Device& device) = 0;

  virtual std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) = 0;
  virtual void submit(Recording& recording) = 0;
  virtual void synchronize() = 0;
};

}  // namespace kiln::gpu
