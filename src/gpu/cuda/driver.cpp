#include <utility>

#include "core/error.h"
#include "gpu/cuda/cuda.h"
#include "gpu/cuda/libraries.h"

namespace kiln::gpu::cuda {
namespace {

int device_at(int index) {
  int device = 0;
  check(api().cuDeviceGet(&device, index), "listing devices");
  return device;
}

int attribute(int device, int which) {
  int value = 0;
  check(api().cuDeviceGetAttribute(&value, which, device), "listing devices");
  return value;
}

int capability_of(int device) {
  return 10 * attribute(device, capability_major) + attribute(device, capability_minor);
}

// Code runs on later devices of its generation. 0 if the compiler has nothing for this one.
int architecture_for(int capability) {
  int known = 0;
  api().nvrtcGetNumSupportedArchs(&known);
  std::vector<int> architectures(known);
  api().nvrtcGetSupportedArchs(architectures.data());
  int best = 0;
  for (const int each : architectures) {
    if (each / 10 == capability / 10 && each <= capability) best = std::max(best, each);
  }
  return best;
}

std::string model_of(int device) {
  std::array<char, 256> name{};
  check(api().cuDeviceGetName(name.data(), name.size() - 1, device), "listing devices");
  return name.data();
}

// By name, because the H20 and H800 are of the same generation but slow in doubles.
bool has_double_units(int device) {
  const std::string model = model_of(device);
  return capability_of(device) == 90 &&
         (model.find("H100") != std::string::npos || model.find("H200") != std::string::npos);
}

Handle new_stream(Handle context) {
  Handle stream = nullptr;
  check(api().cuCtxSetCurrent(context), "starting");
  check(api().cuStreamCreate(&stream, non_blocking_stream), "starting");
  return stream;
}

Handle primary_context(int device) {
  Handle context = nullptr;
  check(api().cuDevicePrimaryCtxRetain(&context, device), "starting");
  return context;
}

Pointer address_of(Location location) { return location.block + location.offset; }

class CudaDriver : public Driver {
 public:
  CudaDriver(int device, Handle context)
      : architecture_(architecture_for(capability_of(device))),
        target_{.dialect = dialect,
                .processors = attribute(device, processor_count),
                .shared_bytes = attribute(device, block_shared_bytes),
                .processor_shared_bytes = attribute(device, processor_shared_bytes),
                .parameters = 256,
                .doubles = true,
                .subgroup = 32,
                .fetches = architecture_ >= 80,
                .matrix_units = architecture_ >= 80,
                .double_units = has_double_units(device)},
        context_(context),
        stream_(new_stream(context_)),
        products_(stream_) {
    for (Handle& event : marks_) check(api().cuEventCreate(&event, untimed_event), "starting");
  }

  const Target& target() const override { return target_; }
  Handles handles() override { return {context_, stream_, architecture_}; }

  MemoryFigures memory(Index /*in_use*/) override {
    Size free = 0;
    Size total = 0;
    check(enter().cuMemGetInfo_v2(&free, &total), "reading its memory");
    return {static_cast<Index>(free), static_cast<Index>(total), static_cast<Index>(total)};
  }
  std::uint64_t allocate(Index bytes) override {
    Pointer block = 0;
    const Status status = enter().cuMemAlloc_v2(&block, bytes);
    if (status == out_of_memory) return 0;
    check(status, "allocating");
    return block;
  }
  void release(std::uint64_t block) noexcept override {
    if (settle()) api().cuMemFree_v2(block);
  }

  std::byte* pin(Index bytes) override {
    void* memory = nullptr;
    check(enter().cuMemAllocHost_v2(&memory, bytes), "pinning host memory");
    return static_cast<std::byte*>(memory);
  }
  void send(const std::byte* from, Location to, Index bytes) override {
    check(enter().cuMemcpyHtoDAsync_v2(address_of(to), from, bytes, stream_), "copying");
  }
  void receive(Location from, std::byte* to, Index bytes) override {
    check(enter().cuMemcpyDtoHAsync_v2(to, address_of(from), bytes, stream_), "copying");
  }
  void mark(int which) override {
    check(enter().cuEventRecord(marks_.at(which), stream_), "copying");
  }
  void wait_for(int which) override {
    check(enter().cuEventSynchronize(marks_.at(which)), "running kernels");
  }
  void copy(Location from, Location to, Index bytes) override {
    check(enter().cuMemcpyDtoDAsync_v2(address_of(to), address_of(from), bytes, stream_),
          "copying");
  }
  void zero(Location to, Index bytes) override {
    check(enter().cuMemsetD8Async(address_of(to), 0, bytes, stream_), "clearing memory");
  }

  std::string compiler() const override {
    return text("NVRTC ", api().compiler_version, " for sm_", architecture_);
  }
  std::string compile(const std::string& source) const override {
    return cuda::compile(source, architecture_);
  }
  std::unique_ptr<Module> load(const std::string& binary, Index shared_bytes) override {
    auto module = std::make_unique<Loaded>(*this);
    const Status status = enter().cuModuleLoadData(&module->module, binary.data());
    if (status != 0 && status != out_of_memory) return nullptr;
    check(status, "loading a kernel");
    check(api().cuModuleGetFunction(&module->function, module->module, "run"), "loading a kernel");
    check(api().cuFuncSetAttribute(module->function, function_shared_bytes,
                                   static_cast<int>(shared_bytes)),
          "loading a kernel");
    return module;
  }

  bool wants_library_product(const TensorType& a, const TensorType& b,
                             Precision precision) override {
    // The library's f32 products don't use those, and take no epilogue of ours.
    if (target_.double_units && a.dtype == DType::f32 && precision == Precision::f32) return false;
    return Products::wanted(a, b);
  }
  LibraryCall library_product(const KernelSpec& spec) override {
    enter();
    return products_.call_for(spec);
  }
  std::unique_ptr<Solver> make_solver(Device& device) override {
    enter();
    return cuda::make_solver(device, stream_);
  }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    return std::make_unique<Launches>(std::move(dispatches));
  }

  // Making a graph costs more than launching once, so it waits for a second submission.
  void submit(Recording& recording) override {
    auto& launches = static_cast<Launches&>(recording);
    enter();
    if (launches.graph == nullptr && count(launches.dispatches) > 1 &&
        std::exchange(launches.repeated, true))
      launches.graph = capture(launches.dispatches);
    if (launches.graph == nullptr) return launch(launches.dispatches);
    check(api().cuGraphLaunch(launches.graph, stream_), "launching");
  }

  void synchronize() override { check(enter().cuStreamSynchronize(stream_), "running kernels"); }

 private:
  struct Loaded : Module {
    explicit Loaded(const CudaDriver& driver) : driver(driver) {}
    ~Loaded() override {
      if (module != nullptr && driver.settle()) api().cuModuleUnload(module);
    }
    const CudaDriver& driver;
    Handle module = nullptr;
    Handle function = nullptr;
  };

  struct Launches : Recording {
    explicit Launches(std::vector<Dispatch> dispatches) : dispatches(std::move(dispatches)) {}
    // The driver keeps a graph that is still running.
    ~Launches() override {
      if (graph != nullptr && !forked()) api().cuGraphExecDestroy(graph);
    }
    std::vector<Dispatch> dispatches;
    Handle graph = nullptr;
    bool repeated = false;
  };

  // Another device, or another package, may have changed the thread's context.
  const Api& enter() const {
    refuse_forks();
    check(api().cuCtxSetCurrent(context_), "starting");
    return api();
  }

  // Whether the device is idle and may be told to free things.
  bool settle() const noexcept {
    return !forked() && api().cuCtxSetCurrent(context_) == 0 &&
           api().cuStreamSynchronize(stream_) == 0;
  }

  void launch(const std::vector<Dispatch>& dispatches) const {
    LaunchAttribute overlap{overlapping_launch, {1}};
    const bool overlaps = architecture_ >= 90 && api().driver_version >= 12030;
    std::vector<Pointer> addresses;
    std::vector<void*> parameters;
    for (const Dispatch& dispatch : dispatches) {
      if (dispatch.module == nullptr) {
        (*dispatch.call)(dispatch.parameters);
        continue;
      }
      addresses.clear();
      parameters.clear();
      for (const Location& location : dispatch.parameters)
        addresses.push_back(address_of(location));
      for (Pointer& address : addresses) parameters.push_back(&address);
      const LaunchConfig config{{static_cast<unsigned>(dispatch.blocks), 1, 1},
                                {block_threads, 1, 1},
                                static_cast<unsigned>(dispatch.shared_bytes),
                                stream_,
                                &overlap,
                                overlaps ? 1U : 0U};
      check(api().cuLaunchKernelEx(&config, static_cast<const Loaded*>(dispatch.module)->function,
                                   parameters.data(), nullptr),
            "launching");
    }
  }

  Handle capture(const std::vector<Dispatch>& dispatches) const {
    Handle plan = nullptr;
    check(api().cuStreamBeginCapture_v2(stream_, relaxed_capture), "recording");
    try {
      launch(dispatches);
    } catch (...) {
      api().cuStreamEndCapture(stream_, &plan);
      throw;
    }
    check(api().cuStreamEndCapture(stream_, &plan), "recording");
    Handle graph = nullptr;
    const Status status = api().cuGraphInstantiateWithFlags(&graph, plan, 0);
    api().cuGraphDestroy(plan);
    check(status, "recording");
    return graph;
  }

  int architecture_;
  Target target_;
  Handle context_;
  Handle stream_;
  std::array<Handle, marks> marks_{};
  Products products_;
};

Description describe(int device) {
  Size bytes = 0;
  check(api().cuDeviceTotalMem_v2(&bytes, device), "listing devices");
  const int capability = capability_of(device);
  const int lanes = capability >= 86 || capability / 10 == 5 || capability == 61 ? 128 : 64;
  std::string uuid(16, '\0');
  check(api().cuDeviceGetUuid_v2(uuid.data(), device), "listing devices");
  Description found{.model = model_of(device),
                    .uuid = uuid,
                    .memory_bytes = static_cast<Index>(bytes),
                    .peak_gflops = 2e-6 * lanes * attribute(device, processor_count) *
                                   attribute(device, clock_kilohertz),
                    .problem = load_compiler()};
  if (found.problem.empty() && architecture_for(capability) == 0) {
    found.problem =
        text("NVRTC ", api().compiler_version / 1000, " can't compile for compute capability ",
             capability / 10, ".", capability % 10,
             ". Set CUDA_HOME to a release of CUDA that supports this GPU.");
  }
  return found;
}

}  // namespace

Survey survey() {
  Survey found{{}, load_driver()};
  if (!found.problem.empty()) return found;
  int devices = 0;
  check(api().cuDeviceGetCount(&devices), "listing devices");
  for (int index = 0; index < devices; ++index) found.devices.push_back(describe(device_at(index)));
  if (devices == 0)
    found.problem = "The NVIDIA driver shows no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.";
  return found;
}

std::unique_ptr<Driver> open(int index) {
  return std::make_unique<CudaDriver>(device_at(index), primary_context(device_at(index)));
}

std::unique_ptr<Driver> open_apart(int index) {
  Handle context = nullptr;
  check(api().cuCtxCreate_v2(&context, 0, device_at(index)), "starting");
  return std::make_unique<CudaDriver>(device_at(index), context);
}

}  // namespace kiln::gpu::cuda
