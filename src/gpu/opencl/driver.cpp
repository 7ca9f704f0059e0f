#include <array>
#include <bit>
#include <mutex>

#include "core/error.h"
#include "gpu/forks.h"
#include "gpu/opencl/api.h"
#include "gpu/opencl/opencl.h"

namespace kiln::gpu::opencl {
namespace {

// The driver keeps an object that queued work still needs.
using Owned = std::shared_ptr<void>;
Owned owned(Handle handle, Status (*release)(Handle)) {
  return {handle, [release](Handle made) {
            if (made != nullptr && !forked()) release(made);
          }};
}

template <class Create, class... Arguments>
Handle created(const char* doing, Create create, Arguments... arguments) {
  Status status = 0;
  Handle handle = create(arguments..., &status);
  check(status, doing);
  return handle;
}

const Api& enter() {
  refuse_forks();
  return api();
}

Handle buffer_of(Location location) { return std::bit_cast<Handle>(location.block); }

Target target_for(Handle device) {
  // A little is the compiler's own.
  const Index shared = std::min<Index>(number_of<Index>(device, local_bytes), 64 << 10) - 256;
  return {.dialect = dialect,
          .processors = number_of<Count>(device, compute_units),
          .shared_bytes = shared,
          .processor_shared_bytes = 2 * shared,
          .parameters =
              static_cast<int>(std::min<Size>(number_of<Size>(device, parameter_bytes) / 16, 128)),
          .doubles = has_doubles(device)};
}

class OpenclDriver : public Driver {
 public:
  explicit OpenclDriver(Handle device)
      : device_(device),
        target_(target_for(device)),
        context_(created("starting", api().clCreateContext, nullptr, 1, &device, nullptr, nullptr)),
        queue_(created("starting", api().clCreateCommandQueue, context_, device, 0)),
        options_(target_.doubles ? "-w" : "-w -cl-single-precision-constant"),
        compiler_(text("OpenCL ", text_of(device, driver_version), " for ",
                       text_of(device, device_name))) {
    // PoCL misplaces barriers in optimised code.
    if (is_software()) options_ += " -cl-opt-disable";
    // For the fence of later versions.
    const std::string version = text_of(device, device_version);
    if (version >= "OpenCL 2")
      options_ += version >= "OpenCL 3" ? " -cl-std=CL3.0" : " -cl-std=CL2.0";
  }

  const Target& target() const override { return target_; }
  Handles handles() override { return {context_, queue_}; }

  MemoryFigures memory(Index in_use) override {
    refuse_forks();
    const auto total = number_of<Index>(device_, memory_bytes);
    return {total - in_use, total, number_of<Index>(device_, largest_buffer)};
  }
  // Drivers find room at a buffer's first use, so that is now.
  std::uint64_t allocate(Index bytes) override {
    Status status = 0;
    Handle buffer = enter().clCreateBuffer(context_, read_and_write, bytes, nullptr, &status);
    if (status == 0) status = fill(buffer, 0, 4);
    if (status != 0 && buffer != nullptr) api().clReleaseMemObject(buffer);
    if (status == no_memory_for_buffer || status == no_host_memory) return 0;
    check(status, "allocating");
    return std::bit_cast<std::uint64_t>(buffer);
  }
  void release(std::uint64_t block) noexcept override {
    if (!forked() && api().clFinish(queue_) == 0) api().clReleaseMemObject(buffer_of({block}));
  }

  std::byte* pin(Index bytes) override {
    Handle buffer = created("pinning host memory", enter().clCreateBuffer, context_, host_reachable,
                            bytes, nullptr);
    return static_cast<std::byte*>(created("pinning host memory", api().clEnqueueMapBuffer, queue_,
                                           buffer, 1, map_both_ways, 0, bytes, 0, nullptr,
                                           nullptr));
  }
  void send(const std::byte* from, Location to, Index bytes) override {
    check(enter().clEnqueueWriteBuffer(queue_, buffer_of(to), 0, to.offset, bytes, from, 0, nullptr,
                                       nullptr),
          "copying");
  }
  void receive(Location from, std::byte* to, Index bytes) override {
    check(enter().clEnqueueReadBuffer(queue_, buffer_of(from), 0, from.offset, bytes, to, 0,
                                      nullptr, nullptr),
          "copying");
  }
  void mark(int which) override {
    Handle event = nullptr;
    check(enter().clEnqueueMarkerWithWaitList(queue_, 0, nullptr, &event), "copying");
    marks_.at(which) = owned(event, api().clReleaseEvent);
    check(api().clFlush(queue_), "copying");
  }
  void wait_for(int which) override {
    if (Handle event = marks_.at(which).get())
      check(enter().clWaitForEvents(1, &event), "running kernels");
  }
  void copy(Location from, Location to, Index bytes) override {
    check(enter().clEnqueueCopyBuffer(queue_, buffer_of(from), buffer_of(to), from.offset,
                                      to.offset, bytes, 0, nullptr, nullptr),
          "copying");
  }
  void zero(Location to, Index bytes) override {
    check(fill(buffer_of(to), to.offset, bytes), "clearing memory");
  }

  std::string compiler() const override { return compiler_; }
  std::string compile(const std::string& source) const override {
    // Software drivers crash when two threads build at once.
    static std::mutex building;
    std::unique_lock lock(building, std::defer_lock);
    if (is_software()) lock.lock();
    const char* start = source.c_str();
    const Owned program =
        owned(created("compiling", enter().clCreateProgramWithSource, context_, 1, &start, nullptr),
              api().clReleaseProgram);
    Size size = 0;
    if (build(program) != 0) {
      api().clGetProgramBuildInfo(program.get(), device_, build_log, 0, nullptr, &size);
      std::vector<char> log(size + 1);
      api().clGetProgramBuildInfo(program.get(), device_, build_log, size, log.data(), nullptr);
      fail(ErrorKind::device, compiler_, " could not compile a kernel: ", log.data());
    }
    check(api().clGetProgramInfo(program.get(), binary_sizes, sizeof size, &size, nullptr),
          "compiling");
    std::string binary(size, '\0');
    char* to = binary.data();
    check(api().clGetProgramInfo(program.get(), binaries, sizeof to, &to, nullptr), "compiling");
    return binary;
  }
  std::unique_ptr<Module> load(const std::string& binary, Index /*shared_bytes*/) override {
    const char* start = binary.data();
    const Size size = binary.size();
    auto module = std::make_unique<Loaded>();
    module->program = owned(
        enter().clCreateProgramWithBinary(context_, 1, &device_, &size, &start, nullptr, nullptr),
        api().clReleaseProgram);
    return module->program && build(module->program) == 0 ? std::move(module) : nullptr;
  }

  // Each launch has a kernel object of its own, which holds its arguments.
  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    auto launches = std::make_unique<Launches>();
    for (const Dispatch& dispatch : dispatches) {
      Handle kernel = created("recording", enter().clCreateKernel,
                              static_cast<const Loaded*>(dispatch.module)->program.get(), "run");
      launches->kernels.emplace_back(owned(kernel, api().clReleaseKernel),
                                     dispatch.blocks * block_threads);
      Count index = 0;
      for (const Location& location : dispatch.parameters) {
        const Index offset = location.offset / 16;
        check(api().clSetKernelArg(kernel, index++, sizeof location.block, &location.block),
              "recording");
        check(api().clSetKernelArg(kernel, index++, sizeof offset, &offset), "recording");
      }
    }
    return launches;
  }
  void submit(Recording& recording) override {
    const Size block = block_threads;
    const auto& kernels = static_cast<Launches&>(recording).kernels;
    for (const auto& [kernel, threads] : kernels)
      check(enter().clEnqueueNDRangeKernel(queue_, kernel.get(), 1, nullptr, &threads, &block, 0,
                                           nullptr, nullptr),
            "launching");
    // A flush is slow, so small jobs share one.
    if ((unflushed_ += count(kernels)) < 32) return;
    unflushed_ = 0;
    check(enter().clFlush(queue_), "launching");
  }
  void synchronize() override { check(enter().clFinish(queue_), "running kernels"); }

 private:
  struct Loaded : Module {
    Owned program;
  };
  struct Launches : Recording {
    std::vector<std::pair<Owned, Size>> kernels;
  };

  bool is_software() const { return (number_of<Flags>(device_, device_type) & cpu_type) != 0; }
  Status fill(Handle buffer, Index offset, Index bytes) const {
    const Count zero = 0;
    return enter().clEnqueueFillBuffer(queue_, buffer, &zero, sizeof zero, offset, bytes, 0,
                                       nullptr, nullptr);
  }
  Status build(const Owned& program) const {
    return api().clBuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
  }

  Handle device_;
  Target target_;
  Handle context_;
  Handle queue_;
  std::string options_;
  std::string compiler_;
  std::array<Owned, marks> marks_;
  int unflushed_ = 0;
};

}  // namespace

std::unique_ptr<Driver> open(int index) {
  return std::make_unique<OpenclDriver>(api().devices.at(index));
}

}  // namespace kiln::gpu::opencl
