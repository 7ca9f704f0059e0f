// Entry points for finding devices, and for their memory and cache.
#include "gpu/devices.h"
#include "gpu/forks.h"
#include "gpu/kernel_cache.h"
#include "gpu/vulkan/physical.h"
#include "gpu/vulkan/vulkan.h"
#include "kernels/program.h"
#include "r/bridge.h"

using namespace kiln;
using namespace cpp11::literals;

[[cpp11::register]] void cpp_set_kernel_cache(std::string folder) {
  gpu::kernel_cache() = gpu::KernelCache(std::u8string(folder.begin(), folder.end()));
}

[[cpp11::register]] cpp11::list cpp_list_gpus() {
  return r::guarded([]() -> cpp11::list {
    cpp11::writable::list rows;
    constexpr std::array kinds{"discrete", "integrated", "software"};
    for (const auto& [name, found, aliases] : list_gpus()) {
      std::string others;
      for (const std::string& alias : aliases) others += (others.empty() ? "" : ", ") + alias;
      rows.push_back(cpp11::writable::list({"device"_nm = name, "description"_nm = found.model,
                                            "kind"_nm = kinds.at(static_cast<int>(found.kind)),
                                            "memory"_nm = static_cast<double>(found.memory_bytes),
                                            "gflops"_nm = found.peak_gflops, "also"_nm = others,
                                            "problem"_nm = found.problem}));
    }
    return rows;
  });
}

[[cpp11::register]] cpp11::list cpp_vulkan_devices() {
  namespace vk = gpu::vulkan;
  return r::guarded([]() -> cpp11::list {
    cpp11::writable::list rows;
    if (gpu::forked()) return rows;
    for (const gpu::Description& found : vk::survey().devices) {
      const vk::Physical& device = vk::physical(static_cast<int>(rows.size()));
      const gpu::MemoryFigures memory = device.memory_figures(0);
      const Index subgroup = device.later.subgroup;
      const vk::Count* const matrix = device.matrix.extents;
      rows.push_back(cpp11::writable::list(
          {"name"_nm = found.model,
           "usable_gpu"_nm =
               found.problem.empty() && found.kind != gpu::Description::Kind::software,
           "free"_nm = static_cast<double>(memory.free),
           "total"_nm = static_cast<double>(memory.total),
           "extensions"_nm =
               std::vector<std::string>(device.extensions.begin(), device.extensions.end()),
           "vendor"_nm = r::integers({device.properties.vendor}), "f16"_nm = device.has_f16,
           "matrix"_nm = r::integers({matrix[0], matrix[1], matrix[2]}),
           "subgroup"_nm = r::integers({subgroup}),
           "subgroups"_nm = r::integers(device.subgroups.least > 0
                                            ? Shape{device.subgroups.least, device.subgroups.most}
                                            : Shape{subgroup, subgroup}),
           "shuffles"_nm = device.subgroups_can(vk::subgroup_shuffle),
           "votes"_nm = device.subgroups_can(vk::subgroup_vote),
           "wavefronts"_nm = r::integers({device.amd.wavefronts}),
           "pushed_bytes"_nm = r::integers({device.properties.pushed_bytes})}));
    }
    return rows;
  });
}

// The exact name of the device that `name` stands for.
[[cpp11::register]] std::string cpp_find_device(std::string name) {
  return r::guarded([&] { return public_name(find_device(name)); });
}

[[cpp11::register]] std::string cpp_quickest_device(double flops, double submissions, double bytes,
                                                    bool doubles) {
  return r::guarded([&] {
    return public_name(quickest_device({flops, submissions, bytes, doubles}));
  });
}

// `release` is the device whose cached memory goes back, "all" or "none".
[[cpp11::register]] cpp11::list cpp_gpu_memory(std::string release) {
  return r::guarded([&]() -> cpp11::list {
    cpp11::writable::list rows;
    std::vector<gpu::GpuDevice*> devices = open_gpus();
    const int engines = count(devices);
    std::ranges::copy(kernels::Context::devices_apart(), std::back_inserter(devices));
    for (gpu::GpuDevice* device : devices) {
      gpu::MemoryPool& pool = device->pool();
      const Index peak = pool.peak_bytes();
      if (release == "all" || release == device->name()) pool.release_cached();
      const gpu::MemoryFigures memory = device->memory();
      const auto real = [](Index number) { return static_cast<double>(number); };
      rows.push_back(cpp11::writable::list(
          {"device"_nm = device->name() + (rows.size() < engines ? "" : " kernels"),
           "used"_nm = real(pool.used_bytes()), "cached"_nm = real(pool.cached_bytes()),
           "peak"_nm = real(peak), "free"_nm = real(memory.free), "total"_nm = real(memory.total),
           "launches"_nm = real(device->launch_count())}));
    }
    return rows;
  });
}
