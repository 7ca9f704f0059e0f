#include <bit>
#include <limits>

#include "core/error.h"
#include "gpu/forks.h"
#include "gpu/opencl/api.h"
#include "kernels/backend.h"

namespace kiln::kernels {
namespace {

namespace cl = gpu::opencl;

class OpenclEntry : public Entry {
 public:
  OpenclEntry(Site site, cl::Handle kernel)
      : queue_(site.device.driver().handles().queue), kernel_(kernel) {
    cl::Handle device = cl::api().devices.at(site.index);
    const auto ask = [&](int property, auto& value) {
      cl::api().clGetKernelWorkGroupInfo(kernel, device, property, sizeof value, &value, nullptr);
    };
    Index own_bytes = 0;
    ask(cl::kernel_threads, limits.threads);
    ask(cl::kernel_group, limits.required);
    ask(cl::kernel_local_bytes, own_bytes);
    std::array<Index, 16> along{};
    cl::api().clGetDeviceInfo(device, cl::threads_along, sizeof along, along.data(), nullptr);
    limits.threads_along = {along[0], along[1], along[2]};
    // NVIDIA's driver gives 256 for every kernel, and runs larger groups all the same.
    if (cl::text_of(device, cl::device_vendor).starts_with("NVIDIA"))
      limits.threads = cl::number_of<Index>(device, cl::most_threads);
    limits.shared_bytes = cl::number_of<Index>(device, cl::local_bytes) - own_bytes;
    limits.groups.fill(std::numeric_limits<std::uint32_t>::max());
    limits.array_bytes = site.device.limits().buffer_bytes;
    cl::Count parameters = 0;
    cl::api().clGetKernelInfo(kernel, cl::kernel_parameters, sizeof parameters, &parameters,
                              nullptr);
    parameter_bytes.emplace(parameters);
  }
  ~OpenclEntry() override {
    if (!gpu::forked()) cl::api().clReleaseKernel(kernel_);
  }

  void launch(std::span<const Parameter> parameters, std::span<const Argument> arguments,
              const WorkSize& size) override {
    const cl::Api& api = cl::api();
    for (int i = 0; i < count(parameters); ++i) {
      const Parameter& parameter = parameters[i];
      cl::Status status = 0;
      if (parameter.kind == Parameter::Kind::array) {
        const std::uint64_t buffer = gpu::locate({arguments[i].buffer}).block;
        status = api.clSetKernelArg(kernel_, i, sizeof buffer, &buffer);
      } else if (parameter.kind == Parameter::Kind::local) {
        status = api.clSetKernelArg(kernel_, i, arguments[i].bytes, nullptr);
      } else {
        status = api.clSetKernelArg(kernel_, i, parameter.lanes * size_of(parameter.element),
                                    arguments[i].value.data());
      }
      if (status != 0)
        fail(ErrorKind::type, "OpenCL refused ", parameter.label, ", with status ", status, ".");
    }
    using Sizes = std::array<cl::Size, 3>;
    const auto global = std::bit_cast<Sizes>(size.global);
    const auto local = std::bit_cast<Sizes>(size.local);
    const cl::Status status =
        api.clEnqueueNDRangeKernel(queue_, kernel_, size.axes, nullptr, global.data(),
                                   local[0] == 0 ? nullptr : local.data(), 0, nullptr, nullptr);
    if (status != 0 && local[0] != 0 && api.clFinish(queue_) == 0)
      fail(ErrorKind::argument, "OpenCL refused the launch, with status ", status,
           ". Try a smaller work group.");
    cl::check(status, "launching");
    cl::check(api.clFlush(queue_), "launching");
  }

 private:
  cl::Handle queue_;
  cl::Handle kernel_;
};

class OpenclBinary : public Binary {
 public:
  OpenclBinary(Site site, cl::Handle program) : site_(site), program_(program) {}
  ~OpenclBinary() override {
    if (program_ != nullptr && !gpu::forked()) cl::api().clReleaseProgram(program_);
  }

  void build(const std::string& options) {
    const cl::Api& api = cl::api();
    cl::Handle device = api.devices.at(site_.index);
    if (program_ == nullptr) fail(ErrorKind::device, "OpenCL could not make a program.");
    const cl::Status status =
        api.clBuildProgram(program_, 1, &device, options.c_str(), nullptr, nullptr);
    if (status == 0) return;
    if (status == cl::wrong_build_options)
      fail(ErrorKind::argument, "OpenCL refused the compiler options `", options, "`.");
    cl::Size size = 0;
    api.clGetProgramBuildInfo(program_, device, cl::build_log, 0, nullptr, &size);
    std::string log(size, '\0');
    api.clGetProgramBuildInfo(program_, device, cl::build_log, size, log.data(), nullptr);
    fail_to_compile(log);
  }

  std::string bytes() const {
    cl::Size size = 0;
    cl::check(cl::api().clGetProgramInfo(program_, cl::binary_sizes, sizeof size, &size, nullptr),
              "compiling");
    std::string binary(size, '\0');
    char* to = binary.data();
    cl::check(cl::api().clGetProgramInfo(program_, cl::binaries, sizeof to, &to, nullptr),
              "compiling");
    return binary;
  }

  std::unique_ptr<Entry> entry(const std::string& name) override {
    cl::Handle kernel = cl::api().clCreateKernel(program_, name.c_str(), nullptr);
    return kernel == nullptr ? nullptr : std::make_unique<OpenclEntry>(site_, kernel);
  }

 private:
  Site site_;
  cl::Handle program_;
};

std::string compile_opencl(Site site, const std::string& source, const BuildOptions& options) {
  const std::string& folder = options.folder;
  // Options are one string, in which a quotation mark can't be escaped.
  if (folder.find('"') != std::string::npos)
    fail(ErrorKind::file, "OpenCL can't include files from '", folder, "'. Rename that folder.");
  const char* const quote = folder.find(' ') == std::string::npos ? "" : "\"";
  const char* start = source.c_str();
  OpenclBinary program(
      site, cl::api().clCreateProgramWithSource(site.device.driver().handles().context, 1, &start,
                                                nullptr, nullptr));
  std::string flags = folder.empty() ? "-w" : text("-w -I ", quote, folder, quote);
  for (const std::string& flag : options.flags) flags.append(" ").append(flag);
  program.build(flags);
  return program.bytes();
}

std::unique_ptr<Binary> load_opencl(Site site, const std::string& binary) {
  const char* start = binary.data();
  const cl::Size size = binary.size();
  auto program = std::make_unique<OpenclBinary>(
      site, cl::api().clCreateProgramWithBinary(site.device.driver().handles().context, 1,
                                                &cl::api().devices.at(site.index), &size, &start,
                                                nullptr, nullptr));
  program->build("-w");
  return program;
}

}  // namespace

const Backend opencl_backend{"opencl", compile_opencl, load_opencl};

}  // namespace kiln::kernels
