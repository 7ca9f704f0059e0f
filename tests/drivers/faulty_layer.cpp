// A Vulkan layer that loses the device, or has no memory, while the variable VULKAN_FAULT says so.
#include <vulkan/vk_layer.h>

#include <cstdlib>
#include <string_view>

namespace {

PFN_vkGetInstanceProcAddr next_for_instance = nullptr;
PFN_vkGetDeviceProcAddr next_for_device = nullptr;
PFN_vkQueueSubmit next_submit = nullptr;
PFN_vkAllocateMemory next_allocate = nullptr;

bool has_fault(std::string_view name) {
  const char* const fault = std::getenv("VULKAN_FAULT");
  return fault != nullptr && fault == name;
}

// Takes this layer's link off the loader's list.
template <class Info>
auto* take_link(const void* chain, VkStructureType type) {
  auto* info = static_cast<Info*>(const_cast<void*>(chain));
  while (info->sType != type || info->function != VK_LAYER_LINK_INFO)
    info = static_cast<Info*>(const_cast<void*>(info->pNext));
  auto* const link = info->u.pLayerInfo;
  info->u.pLayerInfo = link->pNext;
  return link;
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkInstance* made) {
  next_for_instance = take_link<VkLayerInstanceCreateInfo>(
                          info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
                          ->pfnNextGetInstanceProcAddr;
  return reinterpret_cast<PFN_vkCreateInstance>(next_for_instance(nullptr, "vkCreateInstance"))(
      info, allocator, made);
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* made) {
  const auto* const link =
      take_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  next_for_device = link->pfnNextGetDeviceProcAddr;
  const VkResult result = reinterpret_cast<PFN_vkCreateDevice>(
      link->pfnNextGetInstanceProcAddr(nullptr, "vkCreateDevice"))(physical, info, allocator, made);
  next_submit = reinterpret_cast<PFN_vkQueueSubmit>(next_for_device(*made, "vkQueueSubmit"));
  next_allocate =
      reinterpret_cast<PFN_vkAllocateMemory>(next_for_device(*made, "vkAllocateMemory"));
  return result;
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  const VkResult result = next_submit(queue, count, work, fence);
  return has_fault("lost") ? VK_ERROR_DEVICE_LOST : result;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* allocator, VkDeviceMemory* made) {
  return has_fault("full") ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                           : next_allocate(device, info, allocator, made);
}

}  // namespace

extern "C" PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char* pName) {
  const std::string_view name = pName;
  if (name == "vkQueueSubmit") return reinterpret_cast<PFN_vkVoidFunction>(submit);
  if (name == "vkAllocateMemory") return reinterpret_cast<PFN_vkVoidFunction>(allocate);
  return next_for_device(device, pName);
}

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* pName) {
  const std::string_view name = pName;
  if (name == "vkCreateInstance") return reinterpret_cast<PFN_vkVoidFunction>(create_instance);
  if (name == "vkCreateDevice") return reinterpret_cast<PFN_vkVoidFunction>(create_device);
  return next_for_instance == nullptr ? nullptr : next_for_instance(instance, pName);
}
