// A stand-in for NVIDIA's driver, so that the CUDA back end can be tested with no GPU. It runs the
// kernels that compiler.cpp makes, and only loads those of the real NVRTC. Variables that shape it:
// EMULATED_VERSION, EMULATED_DEVICES, EMULATED_MEMORY, EMULATED_PROCESSORS, EMULATED_CAPABILITY.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <vector>

#include "blocks.h"
#include "builtins.h"
#include "compiler.h"
#include "gpu/cuda/api.h"

using namespace kiln::gpu::cuda;

namespace {

constexpr Status invalid_value = 1;
constexpr Status invalid_image = 200;
constexpr Status not_found = 500;
constexpr Status illegal_address = 700;
constexpr int shared_limit = 227 << 10;

long setting(const char* name, long usual) {
  const char* const value = std::getenv(name);
  return value == nullptr ? usual : std::atol(value);
}

Size memory_size() { return setting("EMULATED_MEMORY", 2000000000); }
std::map<Pointer, Size> blocks;
Size allocated = 0;

char* host(Pointer pointer) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(pointer);
}

bool is_allocated(Pointer pointer, Size bytes) {
  auto block = blocks.upper_bound(pointer);
  if (block == blocks.begin()) return false;
  --block;
  return pointer + bytes <= block->first + block->second;
}

struct Function {
  void (*run)(void**) = nullptr;
  // Of its parameters, up to a 0.
  const int* sizes = nullptr;
  int shared_bytes = 48 << 10;
};

struct Module {
  // Null for what can't run here.
  void* library = nullptr;
  std::list<Function> functions{};
};

// A context is the status with which it fails.
Status primary_context = 0;
Status* current_context = &primary_context;

using Work = std::vector<std::function<void()>>;
Work* capturing = nullptr;
// Work is put off until something waits for it, so that a missing wait gives a wrong result.
Work queue;

Status drain() {
  for (const auto& action : queue) action();
  queue.clear();
  return *current_context;
}

Status enqueue(bool valid, std::function<void()> action) {
  if (valid) (capturing == nullptr ? queue : *capturing).push_back(std::move(action));
  return valid ? 0 : invalid_value;
}

template <class T, class Value>
Status give(T* to, Value value) {
  *to = static_cast<T>(value);
  return 0;
}

int token;

}  // namespace

void emulated::fault() { *current_context = illegal_address; }

extern "C" {

Status cuDriverGetVersion(int* version) {
  return give(version, setting("EMULATED_VERSION", 13000));
}
Status cuInit(unsigned) { return 0; }
Status cuGetErrorString(Status status, const char** reason) {
  return give(reason, status == out_of_memory ? "out of memory" : "invalid argument");
}
Status cuDeviceGetCount(int* count) { return give(count, setting("EMULATED_DEVICES", 2)); }
Status cuDeviceGet(int* device, int index) { return give(device, index); }
Status cuDeviceGetName(char* name, int size, int device) {
  std::strncpy(name, device == 0 ? "Emulated GPU" : "Emulated H100", size);
  return 0;
}
Status cuDeviceGetUuid_v2(void* uuid, int device) {
  return give(static_cast<char*>(uuid), device + 1);
}
Status cuDeviceGetAttribute(int* value, int which, int) {
  const long capability = setting("EMULATED_CAPABILITY", 90);
  const std::map<int, long> values{{processor_count, setting("EMULATED_PROCESSORS", 8)},
                                   {clock_kilohertz, 1980000},
                                   {capability_major, capability / 10},
                                   {capability_minor, capability % 10},
                                   {processor_shared_bytes, capability < 80 ? 64 << 10 : 228 << 10},
                                   {block_shared_bytes, capability < 80 ? 64 << 10 : shared_limit}};
  return give(value, values.at(which));
}
Status cuDeviceTotalMem_v2(Size* bytes, int) { return give(bytes, memory_size()); }
Status cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context, &primary_context); }
Status cuCtxCreate_v2(Handle* context, unsigned, int) { return give(context, new Status(0)); }
Status cuCtxSetCurrent(Handle context) { return give(&current_context, context); }

Status cuMemGetInfo_v2(Size* free, Size* total) {
  *free = memory_size() - allocated;
  return give(total, memory_size());
}
Status cuMemAlloc_v2(Pointer* block, Size bytes) {
  if (allocated + bytes > memory_size()) return out_of_memory;
  *block = reinterpret_cast<Pointer>(std::memset(std::aligned_alloc(256, bytes), 0xff, bytes));
  allocated += blocks[*block] = bytes;
  return 0;
}
Status cuMemFree_v2(Pointer block) {
  allocated -= blocks.extract(block).mapped();
  std::free(host(block));
  return 0;
}
Status cuMemAllocHost_v2(void** memory, Size bytes) { return give(memory, std::malloc(bytes)); }
Status cuMemcpyHtoDAsync_v2(Pointer to, const void* from, Size bytes, Handle) {
  return enqueue(is_allocated(to, bytes), [=] { std::memcpy(host(to), from, bytes); });
}
Status cuMemcpyDtoHAsync_v2(void* to, Pointer from, Size bytes, Handle) {
  return enqueue(is_allocated(from, bytes), [=] { std::memcpy(to, host(from), bytes); });
}
Status cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, Size bytes, Handle) {
  return enqueue(is_allocated(to, bytes) && is_allocated(from, bytes),
                 [=] { std::memcpy(host(to), host(from), bytes); });
}
Status cuMemsetD8Async(Pointer to, unsigned char value, Size bytes, Handle) {
  return enqueue(is_allocated(to, bytes), [=] { std::memset(host(to), value, bytes); });
}

Status cuStreamCreate(Handle* stream, unsigned) { return give(stream, &token); }
Status cuStreamSynchronize(Handle) { return drain(); }
Status cuEventCreate(Handle* event, unsigned) { return give(event, &token); }
Status cuEventRecord(Handle, Handle) { return 0; }
Status cuEventSynchronize(Handle) { return drain(); }

Status cuStreamBeginCapture_v2(Handle, int) { return give(&capturing, new Work); }
Status cuStreamEndCapture(Handle, Handle* graph) {
  *graph = capturing;
  return give(&capturing, nullptr);
}
Status cuGraphInstantiateWithFlags(Handle* made, Handle graph, unsigned long long) {
  return give(made, new Work(*static_cast<Work*>(graph)));
}
Status cuGraphLaunch(Handle graph, Handle) {
  for (const auto& action : *static_cast<Work*>(graph)) queue.push_back(action);
  return 0;
}
Status cuGraphDestroy(Handle graph) {
  delete static_cast<Work*>(graph);
  return 0;
}
Status cuGraphExecDestroy(Handle graph) { return cuGraphDestroy(graph); }

Status cuModuleLoadData(Handle* module, const void* image) {
  if (std::memcmp(image, "\177ELF", 4) == 0) return give(module, new Module);
  if (std::strncmp(static_cast<const char*>(image), ".version ", 9) == 0) {
    const bool is_known = std::atof(static_cast<const char*>(image) + 9) <= 9.0;
    return is_known ? give(module, new Module) : unsupported_ptx;
  }
  emulated::ImageHeader header;
  std::memcpy(&header, image, sizeof header);
  if (header.mark != emulated::ImageHeader().mark) return invalid_image;
  const std::string path = emulated::scratch_path();
  std::ofstream(path, std::ios::binary)
      .write(static_cast<const char*>(image) + sizeof header, header.bytes);
  void* const library = dlopen(path.c_str(), RTLD_NOW);
  unlink(path.c_str());
  if (library == nullptr) return invalid_image;
  return give(module, new Module{library});
}
Status cuModuleUnload(Handle module) {
  delete static_cast<Module*>(module);
  return 0;
}
Status cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
  Module& module = *static_cast<Module*>(handle);
  Function& found = module.functions.emplace_back();
  if (module.library != nullptr) {
    void* const sizes = dlsym(module.library, (std::string("sizes_") + name).c_str());
    if (sizes == nullptr) return not_found;
    found.sizes = reinterpret_cast<const int* (*)()>(sizes)();
    found.run = reinterpret_cast<void (*)(void**)>(
        dlsym(module.library, (std::string("enter_") + name).c_str()));
  }
  return give(function, &found);
}
Status cuFuncGetAttribute(int* value, int which, Handle) {
  return give(value, which == function_threads ? emulated::most_threads : 0);
}
Status cuFuncSetAttribute(Handle function, int, int bytes) {
  int limit = 0;
  cuDeviceGetAttribute(&limit, block_shared_bytes, 0);
  return bytes > limit ? invalid_value
                       : give(&static_cast<Function*>(function)->shared_bytes, bytes);
}
Status cuLaunchKernelEx(const LaunchConfig* config, Handle handle, void** parameters, void**) {
  const auto* const function = static_cast<Function*>(handle);
  if (function->run == nullptr) return invalid_value;
  std::vector<std::array<Pointer, 4>> values;
  for (const int* size = function->sizes; *size != 0; ++size)
    std::memcpy(&values.emplace_back(), *parameters++, *size);
  const bool valid =
      config->grid[0] > 0 && static_cast<int>(config->shared_bytes) <= function->shared_bytes;
  return enqueue(valid, [function, values, config = *config]() mutable {
    std::vector<void*> places(values.size());
    for (Size i = 0; i < values.size(); ++i) places[i] = &values[i];
    emulated::run_blocks(function->run, places.data(), config.grid, config.block,
                         config.shared_bytes);
  });
}
}
