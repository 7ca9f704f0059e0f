#include "gpu/devices.h"

#include <cmath>
#include <cstdlib>
#include <optional>

#include "core/error.h"
#include "core/thread_pool.h"
#include "cpu/cpu_device.h"
#include "gpu/cuda/cuda.h"
#include "gpu/forks.h"
#include "gpu/opencl/opencl.h"
#include "gpu/vulkan/vulkan.h"

namespace kiln {
namespace {

struct Backend {
  const char* name;
  gpu::Survey (*survey)();
  std::unique_ptr<gpu::Driver> (*open)(int index);
};
// Fastest first.
constexpr Backend backends[] = {{"cuda", gpu::cuda::survey, gpu::cuda::open},
                                {"vulkan", gpu::vulkan::survey, gpu::vulkan::open},
                                {"opencl", gpu::opencl::survey, gpu::opencl::open}};
using Kind = gpu::Description::Kind;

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

std::vector<DeviceRecord> records_of(const Backend& backend) {
  const gpu::Survey found = gpu::forked() ? gpu::Survey{{}, gpu::fork_advice} : backend.survey();
  if (found.devices.empty()) return {{backend.name, {.problem = found.problem}}};
  std::vector<DeviceRecord> records;
  for (const gpu::Description& each : found.devices)
    records.push_back({text(backend.name, ":", records.size()), each});
  return records;
}

// A process's number among those that an MPI launcher started on this machine.
unsigned long local_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* const number = std::getenv(name)) return std::strtoul(number, nullptr, 10);
  }
  return 0;
}

// Of several alike, each rank takes its own.
std::optional<DeviceRecord> fastest_usable(std::vector<DeviceRecord> records) {
  std::erase_if(records,
                [](const DeviceRecord& record) { return !record.description.problem.empty(); });
  if (records.empty()) return std::nullopt;
  const auto slowness = [](const DeviceRecord& record) {
    return std::pair(record.description.kind, -record.description.peak_gflops);
  };
  const auto least = slowness(std::ranges::min(records, {}, slowness));
  std::erase_if(records, [&](const DeviceRecord& record) { return slowness(record) != least; });
  return records[local_rank() % records.size()];
}

// A discrete GPU ends the search, so that no more drivers start. `problems` says why there is none.
std::optional<DeviceRecord> best_gpu(std::string& problems) {
  std::optional<DeviceRecord> best;
  for (const Backend& backend : backends) {
    std::vector<DeviceRecord> records = records_of(backend);
    const std::string& problem = records[0].description.problem;
    if (problems.find(problem) == std::string::npos) problems += " " + problem;
    std::erase_if(records, [&](const DeviceRecord& record) {
      if (record.description.kind == Kind::software)
        problems += text(" \"", record.name, "\" is a software driver, and is used only by name.");
      return record.description.kind == Kind::software;
    });
    std::optional<DeviceRecord> found = fastest_usable(records);
    if (found && found->description.kind == Kind::discrete) return found;
    if (!best) best = found;
  }
  return best;
}

}  // namespace

std::vector<DeviceRecord> list_gpus() {
  std::vector<DeviceRecord> records;
  for (const Backend& backend : backends) {
    const int earlier = count(records);
    for (const DeviceRecord& record : records_of(backend)) {
      const gpu::Description& found = record.description;
      const auto same =
          std::find_if(records.begin(), records.begin() + earlier, [&](const DeviceRecord& other) {
            return !found.uuid.empty() && other.description.uuid == found.uuid &&
                   found.problem.empty() && other.description.problem.empty();
          });
      if (same == records.begin() + earlier) {
        records.push_back(record);
      } else {
        same->aliases.push_back(record.name);
      }
    }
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
  if (const auto found = opened().find(name); found != opened().end() && !gpu::forked())
    return *found->second;
  return open_device(exact_gpu_name(name));
}

std::string exact_gpu_name(const std::string& name) {
  // Surveys take a while, and what they find does not change.
  static std::map<std::string, std::string> resolved;
  if (resolved.contains(name) && !gpu::forked()) return resolved[name];
  std::string problems;
  std::optional<DeviceRecord> best;
  if (name == "gpu") {
    best = best_gpu(problems);
  } else {
    const Backend* backend =
        std::ranges::find(backends, name.substr(0, name.find(':')), &Backend::name);
    if (backend == std::end(backends))
      fail(ErrorKind::device, "There is no back end for \"", name, "\".");
    std::vector<DeviceRecord> records = records_of(*backend);
    const int devices = count(records);
    if (name != backend->name && records[0].name != backend->name)
      std::erase_if(records, [&](const DeviceRecord& record) { return record.name != name; });
    if (records.empty())
      fail(ErrorKind::device, "There is no device \"", name, "\": ", backend->name, " has ",
           devices, ", numbered from 0.");
    best = fastest_usable(records);
    problems = " " + records[0].description.problem;
  }
  if (!best) fail(ErrorKind::device, "The device \"", name, "\" can't be used.", problems);
  return resolved[name] = best->name;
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
  std::string problems;
  const std::optional<DeviceRecord> best = best_gpu(problems);
  if (!best) return cpu_device();
  // Where the driver gives no peak, that of a modest GPU of its kind.
  const gpu::Description& found = best->description;
  const double modest = found.kind == Kind::discrete ? 4000 : 500;
  const double gflops =
      (found.peak_gflops > 0 ? found.peak_gflops : modest) / (workload.doubles ? 16 : 1);
  if (on_cpu < overheads + workload.flops / (0.25e9 * gflops)) return cpu_device();
  Device& device = open_device(best->name);
  return !workload.doubles || device.limits().computes_in(DType::f64) ? device : cpu_device();
}

}  // namespace kiln
