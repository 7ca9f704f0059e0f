// A binary is PTX, a zero byte, then machine code.
#include <cstdlib>

#include "core/error.h"
#include "gpu/cuda/api.h"
#include "kernels/backend.h"

namespace kiln::kernels {
namespace {

namespace cu = gpu::cuda;

// NVRTC has the functions of these headers built in, but not the files or their definitions.
constexpr std::array standard_headers{"cuda.h",  "cuda_runtime.h", "device_launch_parameters.h",
                                      "math.h",  "cmath",          "stdint.h",
                                      "cstdint", "stdio.h",        "cstdio",
                                      "float.h", "cfloat",         "stddef.h"};
constexpr const char* standard_definitions = R"(#ifndef KILN_STANDARD_DEFINITIONS
#define KILN_STANDARD_DEFINITIONS
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_PI 3.14159265358979323846
#define M_E 2.7182818284590452354
#define M_LN2 0.69314718055994530942
#define M_SQRT2 1.41421356237309504880
#define FLT_EPSILON 0x1p-23f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
#endif
)";

const cu::Api& enter_context(const gpu::Handles& handles) {
  cu::check(cu::api().cuCtxSetCurrent(handles.context), "starting");
  return cu::api();
}

class CudaEntry : public Entry {
 public:
  CudaEntry(Site site, cu::Handle function)
      : handles_(site.device.driver().handles()), function_(function) {
    const auto ask = [&](int which) {
      int value = 0;
      cu::check(cu::api().cuFuncGetAttribute(&value, which, function), "loading a kernel");
      return value;
    };
    // The extents are the same for every compute capability.
    limits = {
        .threads = ask(cu::function_threads),
        .threads_along = {1024, 1024, 64},
        .shared_bytes = site.device.driver().target().shared_bytes - ask(cu::function_fixed_bytes),
        .groups = {(Index{1} << 31) - 1, 65535, 65535},
        .array_bytes = site.device.limits().buffer_bytes};
    cu::check(cu::api().cuFuncSetAttribute(function, cu::function_shared_bytes,
                                           static_cast<int>(limits.shared_bytes)),
              "loading a kernel");
  }

  void launch(std::span<const Parameter> parameters, std::span<const Argument> arguments,
              const WorkSize& size) override {
    addresses_.resize(parameters.size());
    places_.resize(parameters.size());
    for (int i = 0; i < count(parameters); ++i) {
      places_[i] = const_cast<std::byte*>(arguments[i].value.data());
      if (parameters[i].kind != Parameter::Kind::array) continue;
      addresses_[i] = gpu::locate({arguments[i].buffer}).block;
      places_[i] = &addresses_[i];
    }
    cu::LaunchConfig config{{}, {}, static_cast<unsigned>(size.shared_bytes), handles_.queue,
                            {}, 0};
    for (int axis = 0; axis < 3; ++axis) {
      config.grid[axis] = ceil_div(size.global.at(axis), size.local.at(axis));
      config.block[axis] = size.local.at(axis);
    }
    cu::check(enter_context(handles_).cuLaunchKernelEx(&config, function_, places_.data(), nullptr),
              "launching");
  }

 private:
  gpu::Handles handles_;
  cu::Handle function_;
  std::vector<cu::Pointer> addresses_;
  std::vector<void*> places_;
};

class CudaBinary : public Binary {
 public:
  CudaBinary(Site site, std::string ptx, const std::string& image)
      : site_(site), handles_(site.device.driver().handles()), ptx_(std::move(ptx)) {
    const cu::Status status = enter_context(handles_).cuModuleLoadData(&module_, image.c_str());
    if (status == cu::unsupported_ptx) {
      const std::size_t at = std::min(ptx_.find(".version"), ptx_.size());
      const int driver = cu::api().driver_version;
      fail(ErrorKind::device, "The PTX declares `",
           ptx_.substr(at, ptx_.find_first_of("\r\n", at) - at),
           "`, which is newer than this driver, for CUDA ", driver / 1000, ".", driver % 1000 / 10,
           ", can load. Update the driver, or compile the kernel's source instead.");
    }
    cu::check(status, "loading a kernel");
  }
  ~CudaBinary() override {
    const cu::Api& api = cu::api();
    if (!gpu::forked() && api.cuCtxSetCurrent(handles_.context) == 0 &&
        api.cuStreamSynchronize(handles_.queue) == 0)
      api.cuModuleUnload(module_);
  }

  std::unique_ptr<Entry> entry(const std::string& name) override {
    cu::Handle function = nullptr;
    if (enter_context(handles_).cuModuleGetFunction(&function, module_, name.c_str()) != 0)
      return nullptr;
    auto found = std::make_unique<CudaEntry>(site_, function);
    found->parameter_bytes = ptx_parameter_bytes(ptx_, name);
    return found;
  }
  std::string ptx() const override { return ptx_; }

 private:
  Site site_;
  gpu::Handles handles_;
  std::string ptx_;
  cu::Handle module_ = nullptr;
};

std::string compile_cuda(Site site, const std::string& source, const BuildOptions& given) {
  const cu::Api& nvrtc = cu::api();
  std::array<const char*, standard_headers.size()> contents{};
  contents.fill(standard_definitions);
  cu::Handle made = nullptr;
  if (nvrtc.nvrtcCreateProgram(&made, source.c_str(), "source", count(contents), contents.data(),
                               standard_headers.data()) != 0)
    fail(ErrorKind::memory, "NVRTC could not start.");
  const auto destroy = [&](cu::Handle handle) { nvrtc.nvrtcDestroyProgram(&handle); };
  const std::unique_ptr<void, decltype(destroy)> program(made, destroy);
  const auto product = [&](auto get_size, auto get) {
    cu::Size size = 0;
    get_size(made, &size);
    std::string bytes(size, '\0');
    get(made, bytes.data());
    return bytes;
  };
  std::vector<std::string> options{
      text("--gpu-architecture=sm_", site.device.driver().handles().architecture), "--std=c++17",
      "--device-as-default-execution-space", "--disable-warnings"};
  // From this release, NVRTC would keep a second copy in the driver's cache.
  if (nvrtc.compiler_version >= 12090) options.emplace_back("--no-cache");
  if (!given.folder.empty()) options.push_back("--include-path=" + given.folder);
  for (const std::string& flag : given.flags) {
    // nvcc's levels are for host code. It also lets a flag's value be the next word.
    if (flag.size() == 3 && flag.starts_with("-O")) continue;
    if (!flag.starts_with('-')) options.back() += (options.back().size() == 2 ? "" : "=") + flag;
    if (flag.starts_with('-')) options.push_back(flag);
  }
  if (const char* const toolkit = std::getenv("CUDA_HOME"))
    options.push_back(text("--include-path=", toolkit, "/include"));
  std::vector<const char*> words(options.size());
  std::ranges::transform(options, words.begin(), &std::string::c_str);
  if (nvrtc.nvrtcCompileProgram(made, count(words), words.data()) != 0)
    fail_to_compile(product(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog));
  return text(product(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).c_str(), '\0',
              product(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN));
}

std::unique_ptr<Binary> load_cuda(Site site, const std::string& binary) {
  const std::size_t end = binary.find('\0');
  return std::make_unique<CudaBinary>(site, binary.substr(0, end), binary.substr(end + 1));
}

}  // namespace

const Backend cuda_backend{"cuda", compile_cuda, load_cuda};

std::unique_ptr<Binary> load_ptx(Site site, const std::string& ptx) {
  return std::make_unique<CudaBinary>(site, ptx, ptx);
}

}  // namespace kiln::kernels
