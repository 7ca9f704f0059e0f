#include "core/error.h"
#include "gpu/cuda/api.h"
#include "gpu/cuda/cuda.h"

namespace kiln::gpu::cuda {

std::string compile(const std::string& source, int capability) {
  const Api& nvrtc = api();
  Handle made = nullptr;
  if (nvrtc.nvrtcCreateProgram(&made, source.c_str(), "kiln.cu", 0, nullptr, nullptr) != 0)
    fail(ErrorKind::memory, "NVRTC could not start.");
  const auto destroy = [&](Handle handle) { nvrtc.nvrtcDestroyProgram(&handle); };
  const std::unique_ptr<void, decltype(destroy)> program(made, destroy);
  const auto product = [&](auto get_size, auto get) {
    Size size = 0;
    get_size(made, &size);
    std::string bytes(size, '\0');
    get(made, bytes.data());
    return bytes;
  };
  const std::string architecture = text("--gpu-architecture=sm_", capability);
  std::vector options{architecture.c_str(), "--std=c++17", "--device-as-default-execution-space",
                      "--disable-warnings"};
  // From this release, NVRTC would keep a second copy of each kernel in the driver's cache.
  if (nvrtc.compiler_version >= 12090) options.insert(options.end(), {"--no-cache", "--minimal"});
  const Status status = nvrtc.nvrtcCompileProgram(made, count(options), options.data());
  if (status == 0) return product(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
  const bool installed_badly = status == unknown_option || status == builtins_missing;
  fail(installed_badly ? ErrorKind::device : ErrorKind::internal,
       "NVRTC could not compile a kernel: ",
       product(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).c_str());
}

}  // namespace kiln::gpu::cuda
