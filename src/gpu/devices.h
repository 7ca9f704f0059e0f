// Finds devices by the names that users give them.
#pragma once

#include "gpu/gpu_device.h"

namespace kiln {

struct DeviceRecord {
  // As in "cuda:0". A back end with no device has a record under its own name.
  std::string name;
  gpu::Description description;
  // Its names in slower back ends.
  std::vector<std::string> aliases{};
};

// Loads and starts each back end's driver. A device that several can use is listed once.
std::vector<DeviceRecord> list_gpus();
// Those that have been used.
std::vector<gpu::GpuDevice*> open_gpus();

// What a job asks of a device.
struct Workload {
  double flops;
  // Times that the host submits work, and bytes that it sends or receives.
  double submissions;
  double bytes;
  bool doubles = false;
};

// For "cpu", "gpu", a back end such as "cuda", or one of its devices such as "cuda:1". Throws a
// device error that says what is missing.
Device& find_device(const std::string& name);
// The name of the GPU that it would give, which is not opened.
std::string exact_gpu_name(const std::string& name);

// The name by which find_device() gives this very device.
std::string public_name(const Device& device);

// A GPU if one would finish sooner, compilation included; otherwise the CPU. The estimate uses no
// timing and no cache, so that a seed repeats, and starts no driver for a small job.
Device& quickest_device(const Workload& workload);

}  // namespace kiln
