#include "core/error.h"
#include "core/shared_library.h"
#include "gpu/forks.h"
#include "gpu/opencl/api.h"
#include "gpu/opencl/opencl.h"

namespace kiln::gpu::opencl {
namespace {

Api loaded;

template <class List>
std::vector<Handle> listed(const List& list) {
  Count length = 0;
  if (list(0, nullptr, &length) != 0) return {};
  std::vector<Handle> handles(length);
  return list(length, handles.data(), nullptr) == 0 ? handles : std::vector<Handle>{};
}

Description describe(Handle device) {
  using Kind = Description::Kind;
  Description found{
      .model = text_of(device, device_name),
      .kind = number_of<Count>(device, unified_memory) != 0 ? Kind::integrated : Kind::discrete,
      .memory_bytes = number_of<Index>(device, memory_bytes)};
  if ((number_of<Flags>(device, device_type) & cpu_type) != 0) found.kind = Kind::software;
  std::string uuid(16, '\0');
  if (loaded.clGetDeviceInfo(device, device_uuid, uuid.size(), uuid.data(), nullptr) == 0)
    found.uuid = uuid;
  if (text_of(device, device_version) < "OpenCL 1.2") {
    found.problem =
        text("Its driver has ", text_of(device, device_version), ", and kiln needs 1.2.");
  } else {
    found.problem =
        shortfall(number_of<Index>(device, most_threads), number_of<Index>(device, local_bytes));
  }
  return found;
}

}  // namespace

const Api& api() { return loaded; }

void check(Status status, const char* doing) {
  if (status == no_memory_for_buffer || status == no_host_memory)
    fail(ErrorKind::memory, "OpenCL ran out of memory while ", doing, ".");
  if (status != 0)
    fail(ErrorKind::device, "OpenCL failed while ", doing, ", with status ", status, ".");
}

std::string text_of(Handle device, int property) {
  Size size = 0;
  loaded.clGetDeviceInfo(device, property, 0, nullptr, &size);
  std::vector<char> bytes(size + 1);
  loaded.clGetDeviceInfo(device, property, size, bytes.data(), nullptr);
  return bytes.data();
}

// The smallest tile of a product in f64 takes 35 KB.
bool has_doubles(Handle device) {
  return number_of<Index>(device, local_bytes) >= 40 << 10 &&
         text_of(device, device_extensions).find("cl_khr_fp64") != std::string::npos &&
         !is_switched_off("doubles");
}

Survey survey() {
  if (loaded.devices.empty()) {
    const SharedLibrary library(
        {"libOpenCL.so.1", "OpenCL.dll", "/System/Library/Frameworks/OpenCL.framework/OpenCL"});
#define KILN_FIND(name, ...) &&library.find(#name, loaded.name)
    if (!(library KILN_OPENCL(KILN_FIND)))
      return {{},
              "No OpenCL loader of version 1.2 was found. Install one (Debian's "
              "ocl-icd-libopencl1) and your GPU's driver."};
    watch_for_forks();
    for (Handle platform : listed(loaded.clGetPlatformIDs)) {
      const auto list = [&](auto... rest) {
        return loaded.clGetDeviceIDs(platform, gpu_type | cpu_type, rest...);
      };
      for (Handle device : listed(list)) loaded.devices.push_back(device);
    }
  }
  Survey found{{}, "No OpenCL driver shows a device. Install the one from your GPU's maker."};
  for (Handle device : loaded.devices) found.devices.push_back(describe(device));
  return found;
}

}  // namespace kiln::gpu::opencl
