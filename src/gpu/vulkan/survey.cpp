#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/shared_library.h"
#include "gpu/forks.h"
#include "gpu/vulkan/physical.h"
#include "gpu/vulkan/vulkan.h"

namespace kiln::gpu::vulkan {
namespace {

Api loaded;
Handle instance = nullptr;
std::vector<Physical> physicals;

template <class T, class List, class... Arguments>
std::vector<T> listed(List list, Arguments... arguments) {
  Count length = 0;
  list(arguments..., &length, nullptr);
  std::vector<T> found(length);
  list(arguments..., &length, found.data());
  found.resize(length);
  return found;
}

std::set<std::string> names_of(const std::vector<Extension>& extensions) {
  std::set<std::string> names;
  for (const Extension& extension : extensions) {
    if (!is_switched_off(extension.name)) names.insert(extension.name);
  }
  return names;
}

#define KILN_FIND(name, ...) &&library.find(#name, loaded.name)

std::string load_compiler() {
  std::vector<std::string> files{"libshaderc.so.1", "libshaderc_shared.so.1", "shaderc_shared.dll",
                                 "libshaderc_shared.1.dylib"};
  if (const char* const sdk = std::getenv("VULKAN_SDK")) {
    for (const std::string& file : std::vector(files))
      files.insert(files.begin(), text(sdk, file.ends_with("dll") ? "/bin/" : "/lib/", file));
  }
  const SharedLibrary library(files);
  if (library KILN_SHADERC(KILN_FIND)) return "";
  return "shaderc, which compiles Vulkan's kernels, could not be loaded. Install it (the Vulkan "
         "SDK, or conda-forge's shaderc), and set VULKAN_SDK to its folder.";
}

std::string find_devices() {
  const SharedLibrary library({"libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib"});
  if (!(library KILN_VULKAN(KILN_FIND)))
    return "No Vulkan loader of version 1.2 was found. Install one (Debian's libvulkan1) and your "
           "GPU's driver.";
  const Application application{.name = "kiln", .api_version = version_1_2};
  // MoltenVK is listed only for those who ask.
  const char* const portable = "VK_KHR_portability_enumeration";
  const auto asks = static_cast<Count>(
      names_of(listed<Extension>(loaded.vkEnumerateInstanceExtensionProperties, nullptr))
          .count(portable));
  const NewInstance wanted{.flags = asks * list_portable_devices,
                           .application = &application,
                           .extension_count = asks,
                           .extensions = &portable};
  if (loaded.vkCreateInstance(&wanted, nullptr, &instance) == 0) {
    watch_for_forks();
    for (Handle handle : listed<Handle>(loaded.vkEnumeratePhysicalDevices, instance))
      physicals.emplace_back(handle);
  }
  return "No Vulkan driver shows a device. Install your GPU's (Debian's mesa-vulkan-drivers, or "
         "its maker's).";
}

MatrixShape usable_matrix(Handle device) {
  MatrixNeeds needs;
  Features features{.next = &needs.first};
  loaded.vkGetPhysicalDeviceFeatures2(device, &features);
  const auto list = reinterpret_cast<Status (*)(Handle, Count*, MatrixShape*)>(
      loaded.vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr || !needs.met()) return {};
  for (const MatrixShape& shape : listed<MatrixShape>(list, device)) {
    constexpr std::array<Count, 4> types{f16_component, f16_component, f32_component,
                                         f32_component};
    if (shape.scope == subgroup_scope && std::ranges::equal(shape.types, types) &&
        std::ranges::all_of(shape.extents, [](Count n) { return n == 8 || n == 16; }))
      return shape;
  }
  return {};
}

Description describe(const Physical& device) {
  using Kind = Description::Kind;
  const Properties& properties = device.properties;
  Description found{
      .model = properties.name,
      .kind = properties.kind == discrete_gpu
                  ? Kind::discrete
                  : (properties.kind == cpu_device ? Kind::software : Kind::integrated),
      .uuid = {device.later.uuid, sizeof device.later.uuid},
      .memory_bytes = device.memory_figures(0).total,
      .problem = shortfall(std::min(properties.threads, properties.threads_along[0]),
                           properties.shared_bytes)};
  if (!device.has_addresses || device.floats.keeps_nan == 0 || device.queue_family < 0)
    found.problem =
        "kiln needs Vulkan 1.2 with bufferDeviceAddress, shaderInt64 and "
        "shaderSignedZeroInfNanPreserveFloat32. Update the driver, or use \"opencl\".";
  if (found.problem.empty()) found.problem = load_compiler();
  return found;
}

}  // namespace

const Api& api() { return loaded; }
const Physical& physical(int index) { return physicals.at(index); }

void check(Status status, const char* doing) {
  if (status == no_host_memory || status == no_device_memory)
    fail(ErrorKind::memory, "Vulkan ran out of memory while ", doing, ".");
  if (status == device_lost)
    fail(ErrorKind::device, "The Vulkan device was lost while ", doing,
         ". Restart R to use it again.");
  if (status != 0)
    fail(ErrorKind::device, "Vulkan failed while ", doing, ", with status ", status, ".");
}

Physical::Physical(Handle handle)
    : handle(handle),
      extensions(names_of(
          listed<Extension>(loaded.vkEnumerateDeviceExtensionProperties, handle, nullptr))) {
  loaded.vkGetPhysicalDeviceProperties2(handle, &properties);
  loaded.vkGetPhysicalDeviceMemoryProperties2(handle, &memory);
  if (properties.api_version < version_1_2) return;
  const auto ask = [&](auto& more) {
    Properties with_more{.next = &more};
    loaded.vkGetPhysicalDeviceProperties2(handle, &with_more);
  };
  ask(later);
  ask(floats);
  if (extensions.contains("VK_EXT_subgroup_size_control")) ask(subgroups);
  if (extensions.contains("VK_NV_shader_sm_builtins")) ask(nvidia);
  if (extensions.contains("VK_AMD_shader_core_properties")) ask(amd);
  if (std::ranges::all_of(MatrixNeeds::extensions,
                          [&](const char* name) { return extensions.contains(name); }))
    matrix = usable_matrix(handle);
  HalfFeatures halves;
  AddressFeatures addresses{.next = &halves};
  Features features{.next = &addresses};
  loaded.vkGetPhysicalDeviceFeatures2(handle, &features);
  has_f16 = halves.f16 != 0;
  has_doubles = features.has[doubles_feature] != 0;
  has_addresses = addresses.addresses != 0 && features.has[int64_feature] != 0;
  const auto families =
      listed<QueueFamily>(loaded.vkGetPhysicalDeviceQueueFamilyProperties, handle);
  for (int i = count(families) - 1; i >= 0; --i) {
    if ((families[i].flags & compute_queue) != 0) queue_family = i;
  }
}

int Physical::memory_kind(Count flags, Count allowed) const {
  for (Count kind = 0; kind < memory.kind_count; ++kind) {
    if ((allowed >> kind & 1) != 0 && (memory.kinds[kind].flags & flags) == flags)
      return static_cast<int>(kind);
  }
  return -1;
}

MemoryFigures Physical::memory_figures(Index in_use) const {
  const Count heap = memory.kinds[memory_kind(device_local)].heap;
  const auto total = static_cast<Index>(memory.heaps[heap].bytes);
  // Shaders may count a buffer's bytes in 31 bits.
  MemoryFigures figures{
      total - in_use, total,
      static_cast<Index>(std::min<Bytes>(later.largest_allocation, (1U << 31) - 512))};
  if (extensions.contains("VK_EXT_memory_budget")) {
    Budget budget;
    MemoryProperties with_budget{.next = &budget};
    loaded.vkGetPhysicalDeviceMemoryProperties2(handle, &with_budget);
    figures.free = static_cast<Index>(budget.allowed[heap] - budget.used[heap]);
  }
  return figures;
}

Survey survey() {
  static const std::string without_devices = find_devices();
  Survey found{{}, without_devices};
  for (const Physical& device : physicals) found.devices.push_back(describe(device));
  return found;
}

}  // namespace kiln::gpu::vulkan
