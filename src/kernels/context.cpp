#include "gpu/cuda/cuda.h"
#include "gpu/devices.h"
#include "gpu/forks.h"
#include "gpu/opencl/opencl.h"
#include "gpu/vulkan/vulkan.h"
#include "kernels/program.h"

namespace kiln::kernels {
namespace {

const Backend& backend_for(Language language) {
  return language == Language::opencl
             ? opencl_backend
             : (language == Language::cuda ? cuda_backend : vulkan_backend);
}

int number_in(const std::string& name) { return std::stoi(name.substr(name.find(':') + 1)); }

// By device. Like the engine's devices they are never destroyed, as buffers refer to them.
using Contexts = std::map<std::string, Context*>;
Contexts& contexts_apart() {
  static auto* const contexts = new Contexts;
  return *contexts;
}

}  // namespace

Context::Context(Language language, gpu::GpuDevice& device, bool is_apart)
    : language_(language), device_(device), index_(number_in(device.name())), is_apart_(is_apart) {}

Context& Context::apart(Language language, const std::string& name) {
  gpu::refuse_forks();
  const std::string backend = backend_for(language).name;
  if (!name.empty() && name != "gpu" && !name.starts_with(backend))
    fail(ErrorKind::device, "A kernel in this language runs on \"", backend, "\", not on \"", name,
         "\".");
  const std::string exact = exact_gpu_name(name.starts_with(backend) ? name : backend);
  Context*& context = contexts_apart()[exact];
  if (context == nullptr || context->lost_) {
    const auto open =
        language == Language::opencl
            ? gpu::opencl::open
            : (language == Language::cuda ? gpu::cuda::open_apart : gpu::vulkan::open);
    context = new Context(language, *new gpu::GpuDevice(exact, open(number_in(exact))), true);
  }
  return *context;
}

Context& Context::with_tensors() {
  static auto* const contexts = new Contexts;
  Context*& context = (*contexts)[device_.name()];
  if (context == nullptr)
    context =
        new Context(language_, static_cast<gpu::GpuDevice&>(find_device(device_.name())), false);
  return *context;
}

std::vector<gpu::GpuDevice*> Context::devices_apart() {
  std::vector<gpu::GpuDevice*> devices;
  for (const auto& [name, context] : contexts_apart()) {
    if (context != nullptr && !context->lost_) devices.push_back(&context->device_);
  }
  return devices;
}

void Context::trim() const {
  if (is_apart_ && device_.pool().cached_bytes() > device_.limits().memory_bytes / 16)
    device_.pool().release_cached();
}

const Backend& Context::backend() const { return backend_for(language_); }

void Context::enter() const {
  gpu::refuse_forks();
  if (lost_)
    fail(ErrorKind::device, "This context on ", device_.name(), " was lost when a kernel faulted. ",
         is_apart_ ? "Make a new one." : "Restart R to use tensors there again.");
}

void Context::examine(const std::string& kernel, const Error& error) {
  if (error.kind() != ErrorKind::device || lost_ || gpu::forked()) return;
  try {
    const std::unique_ptr<Buffer> word = device_.allocate(4);
    std::int32_t value = 0;
    device_.read({word.get()}, &value, sizeof value);
  } catch (const Error&) {
    lost_ = true;
    fail(ErrorKind::device, "The kernel `", kernel, "` faulted, most likely by reaching beyond an ",
         "array, and its context is lost. ", error.what());
  }
}

}  // namespace kiln::kernels
