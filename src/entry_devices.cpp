// Entry points for finding devices, and for their memory and cache.
#include "gpu/devices.h"
#include "gpu/kernel_cache.h"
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

[[cpp11::register]] cpp11::list cpp_gpu_memory(bool release) {
  return r::guarded([&]() -> cpp11::list {
    cpp11::writable::list rows;
    for (gpu::GpuDevice* device : open_gpus()) {
      gpu::MemoryPool& pool = device->pool();
      const Index peak = pool.peak_bytes();
      if (release) pool.release_cached();
      const gpu::MemoryFigures memory = device->memory();
      const auto real = [](Index number) { return static_cast<double>(number); };
      rows.push_back(
          cpp11::writable::list({"device"_nm = device->name(), "used"_nm = real(pool.used_bytes()),
                                 "cached"_nm = real(pool.cached_bytes()), "peak"_nm = real(peak),
                                 "free"_nm = real(memory.free), "total"_nm = real(memory.total),
                                 "launches"_nm = real(device->launch_count())}));
    }
    return rows;
  });
}
