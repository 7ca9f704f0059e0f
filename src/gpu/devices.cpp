#include "gpu/devices.h"

#include <cmath>

#include "core/error.h"
#include "core/thread_pool.h"
#include "cpu/cpu_device.h"
#include "gpu/cuda/cuda.h"

namespace kiln {
namespace {

struct Backend {
  const char* name;
  gpu::Survey (*survey)();
  std::unique_ptr<gpu::Driver> (*open)(int index);
};
constexpr Backend backends[] = {{"cuda", gpu::cuda::survey, gpu::cuda::open}};

// Never destroyed, because cached programs refer to devices until the process ends.
std::map<std::string, gpu::GpuDevice*>& opened() {
  static auto* const devices = new std::map<std::string, gpu::GpuDevice*>;
  return *devices;
}

Device& open_device(const std::string& name) {
  if (!opened().contains(name)) {
    const std::size_t colon = name.find(':');
    const Backend& backend = *std::ranges::find(backends, name.substr(0, colon), &Backend::name);
    auto device =
        std::make_unique<gpu::GpuDevice>(name, backend.open(std::stoi(name.substr(colon + 1))));
    opened()[name] = device.release();
  }
  return *opened()[name];
}

// Null if there is none. Of two alike, the first.
const DeviceRecord* fastest_usable(const std::vector<DeviceRecord>& records) {
  const DeviceRecord* best = nullptr;
  for (const DeviceRecord& record : records) {
    const gpu::Description& found = record.description;
    if (found.problem.empty() &&
        (best == nullptr || found.peak_gflops > best->description.peak_gflops))
      best = &record;
  }
  return best;
}

}  // namespace

std::vector<DeviceRecord> list_gpus() {
  std::vector<DeviceRecord> records;
  for (const Backend& backend : backends) {
    const gpu::Survey found = backend.survey();
    for (int i = 0; i < count(found.devices); ++i)
      records.push_back({text(backend.name, ":", i), found.devices[i]});
    if (found.devices.empty()) records.push_back({backend.name, {"", 0, 0, found.problem}});
  }
  return records;
}

std::vector<gpu::GpuDevice*> open_gpus() {
  std::vector<gpu::GpuDevice*> devices;
  for (const auto& [name, device] : opened()) devices.push_back(device);
  return devices;
}

Device& find_device(const std::string& name) {
  if (name == "cpu") return cpu_device();
  if (const auto found = opened().find(name); found != opened().end()) return *found->second;
  const std::string backend = name.substr(0, name.find(':'));
  std::vector<DeviceRecord> records = list_gpus();
  std::erase_if(records, [&](const DeviceRecord& record) {
    return name != "gpu" && !record.name.starts_with(backend);
  });
  if (records.empty())
    fail(ErrorKind::device, "This version of kiln has no back end for \"", name, "\".");
  const int devices = count(records);
  if (name != backend && records[0].name != backend)
    std::erase_if(records, [&](const DeviceRecord& record) { return record.name != name; });
  if (records.empty()) {
    fail(ErrorKind::device, "There is no device \"", name, "\": ", backend, " has ", devices,
         ", numbered from 0.");
  }
  if (const DeviceRecord* best = fastest_usable(records)) return open_device(best->name);
  fail(ErrorKind::device, "The device \"", name, "\" can't be used. ",
       records[0].description.problem);
}

std::string public_name(const Device& device) {
  return &device == &cpu_device() ? "cpu" : device.name();
}

Device& quickest_device(const Workload& workload) {
  // In seconds, from the rates that docs/performance.md reports.
  constexpr double starting = 2;
  const double threads = thread_count();
  const double on_cpu =
      workload.flops / (60e9 * std::pow(threads, 0.75)) + workload.submissions * 10e-6;
  const double overheads = starting + workload.submissions * 20e-6 + workload.bytes / 10e9;
  if (on_cpu < overheads) return cpu_device();
  const std::vector<DeviceRecord> records = list_gpus();
  const DeviceRecord* best = fastest_usable(records);
  if (best == nullptr ||
      on_cpu < overheads + workload.flops / (0.25e9 * best->description.peak_gflops))
    return cpu_device();
  return open_device(best->name);
}

}  // namespace kiln
