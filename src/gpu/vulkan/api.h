// What kiln uses of Vulkan and shaderc, so that building needs none of their headers.
// tests/drivers/declarations.cpp checks each name here against those. Pointers must have 64 bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::gpu::vulkan {

using Status = std::int32_t;
using Handle = void*;
using Size = std::size_t;
using Count = std::uint32_t;
using Bytes = std::uint64_t;
using Names = const char* const*;

// clang-format off
#define KILN_VULKAN_CONSTANTS(X)                                                                  \
  X(version_1_2,           0x402000, VK_API_VERSION_1_2)                                          \
  X(no_host_memory,        -1,       VK_ERROR_OUT_OF_HOST_MEMORY)                                 \
  X(no_device_memory,      -2,       VK_ERROR_OUT_OF_DEVICE_MEMORY)                               \
  X(device_lost,           -4,       VK_ERROR_DEVICE_LOST)                                        \
  X(too_many_objects,      -10,      VK_ERROR_TOO_MANY_OBJECTS)                                   \
  X(list_portable_devices, 1,        VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR)            \
  X(discrete_gpu,          2,        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)                        \
  X(cpu_device,            4,        VK_PHYSICAL_DEVICE_TYPE_CPU)                                 \
  X(compute_queue,         2,        VK_QUEUE_COMPUTE_BIT)                                        \
  X(compute_stage,         0x20,     VK_SHADER_STAGE_COMPUTE_BIT)                                 \
  X(subgroup_shuffle,      0x10,     VK_SUBGROUP_FEATURE_SHUFFLE_BIT)                             \
  X(subgroup_vote,         2,        VK_SUBGROUP_FEATURE_VOTE_BIT)                                \
  X(f16_component,         0,        VK_COMPONENT_TYPE_FLOAT16_KHR)                               \
  X(f32_component,         1,        VK_COMPONENT_TYPE_FLOAT32_KHR)                               \
  X(subgroup_scope,        3,        VK_SCOPE_SUBGROUP_KHR)                                       \
  X(full_subgroups,        2,        VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT)  \
  X(int64_feature,         40,       offsetof(VkPhysicalDeviceFeatures, shaderInt64) / 4)         \
  X(doubles_feature,       39,       offsetof(VkPhysicalDeviceFeatures, shaderFloat64) / 4)       \
  X(storage_descriptor,    7,        VK_DESCRIPTOR_TYPE_STORAGE_BUFFER)                           \
  X(device_local,          1,        VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)                         \
  X(host_coherent,         6,        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |                        \
                                     VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)                        \
  X(host_cached,           8,        VK_MEMORY_PROPERTY_HOST_CACHED_BIT)                          \
  X(addressed_memory,      2,        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)                       \
  X(buffer_uses,           0x20023,  VK_BUFFER_USAGE_TRANSFER_SRC_BIT |                           \
    VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |                       \
    VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT)                                                    \
  X(working_stages,        0x1800,   VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT |                       \
                                     VK_PIPELINE_STAGE_TRANSFER_BIT)                              \
  X(computing,             0x800,    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)                        \
  X(shader_writes,         0x40,     VK_ACCESS_SHADER_WRITE_BIT)                                  \
  X(shader_reads,          0x20,     VK_ACCESS_SHADER_READ_BIT)                                   \
  X(host_stage,            0x4000,   VK_PIPELINE_STAGE_HOST_BIT)                                  \
  X(working_writes,        0x1040,   VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)   \
  X(working_reads,         0x820,    VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)     \
  X(host_reads,            0x2000,   VK_ACCESS_HOST_READ_BIT)                                     \
  X(compute_pipeline,      1,        VK_PIPELINE_BIND_POINT_COMPUTE)                              \
  X(simultaneous_use,      4,        VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)                \
  X(signalled,             1,        VK_FENCE_CREATE_SIGNALED_BIT)                                \
  X(compute_shader,        2,        shaderc_compute_shader)                                      \
  X(vulkan_environment,    0,        shaderc_target_env_vulkan)

// Each row is a structure that starts with its type and a link to another: our name, Vulkan's, the
// type's number and name, then its fields.
#define KILN_VULKAN_STRUCTURES(X)                                                                 \
  X(Application, VkApplicationInfo, 0, APPLICATION_INFO,                                          \
    const char* name{}; Count version{}; const char* engine{}; Count engine_version{};            \
    Count api_version{};)                                                                         \
  X(NewInstance, VkInstanceCreateInfo, 1, INSTANCE_CREATE_INFO,                                   \
    Count flags{}; const Application* application{}; Count layer_count{}; Names layers{};         \
    Count extension_count{}; Names extensions{};)                                                 \
  X(NewQueue, VkDeviceQueueCreateInfo, 2, DEVICE_QUEUE_CREATE_INFO,                               \
    Count flags{}; Count family{}; Count count{}; const float* priorities{};)                     \
  X(NewDevice, VkDeviceCreateInfo, 3, DEVICE_CREATE_INFO,                                         \
    Count flags{}; Count queue_count{}; const NewQueue* queues{}; Count layer_count{};            \
    Names layers{}; Count extension_count{}; Names extensions{}; const void* features{};)         \
  X(Submission, VkSubmitInfo, 4, SUBMIT_INFO,                                                     \
    Count wait_count{}; const Handle* waits{}; const Count* stages{}; Count count{};              \
    const Handle* commands{}; Count signal_count{}; const Handle* signals{};)                     \
  X(NewMemory, VkMemoryAllocateInfo, 5, MEMORY_ALLOCATE_INFO, Bytes bytes{}; Count kind{};)       \
  X(NewFence, VkFenceCreateInfo, 8, FENCE_CREATE_INFO, Count flags{};)                            \
  X(NewBuffer, VkBufferCreateInfo, 12, BUFFER_CREATE_INFO,                                        \
    Count flags{}; Bytes bytes{}; Count uses{}; Count sharing{}; Count family_count{};            \
    const Count* families{};)                                                                     \
  X(NewShader, VkShaderModuleCreateInfo, 16, SHADER_MODULE_CREATE_INFO,                           \
    Count flags{}; Size bytes{}; const Count* code{};)                                            \
  X(NewCache, VkPipelineCacheCreateInfo, 17, PIPELINE_CACHE_CREATE_INFO,                          \
    Count flags{}; Size bytes{}; const void* data{};)                                             \
  X(ShaderStage, VkPipelineShaderStageCreateInfo, 18, PIPELINE_SHADER_STAGE_CREATE_INFO,          \
    Count flags{}; Count stage{}; Handle shader{}; const char* name{}; const void* constants{};)  \
  X(NewPipeline, VkComputePipelineCreateInfo, 29, COMPUTE_PIPELINE_CREATE_INFO,                   \
    Count flags{}; ShaderStage stage{}; Handle layout{}; Handle base{}; Status base_index{};)     \
  X(NewLayout, VkPipelineLayoutCreateInfo, 30, PIPELINE_LAYOUT_CREATE_INFO,                       \
    Count flags{}; Count set_count{}; const Handle* sets{}; Count range_count{};                  \
    const PushRange* ranges{};)                                                                   \
  X(NewSetLayout, VkDescriptorSetLayoutCreateInfo, 32, DESCRIPTOR_SET_LAYOUT_CREATE_INFO,         \
    Count flags{}; Count count{}; const SetBinding* bindings{};)                                  \
  X(NewSetPool, VkDescriptorPoolCreateInfo, 33, DESCRIPTOR_POOL_CREATE_INFO,                      \
    Count flags{}; Count sets{}; Count size_count{}; const PoolSize* sizes{};)                    \
  X(NewSets, VkDescriptorSetAllocateInfo, 34, DESCRIPTOR_SET_ALLOCATE_INFO,                       \
    Handle pool{}; Count count{}; const Handle* layouts{};)                                       \
  X(SetWrite, VkWriteDescriptorSet, 35, WRITE_DESCRIPTOR_SET,                                     \
    Handle set{}; Count binding{}; Count element{}; Count count{}; Count kind{};                  \
    const void* images{}; const BufferRange* buffers{}; const void* texels{};)                    \
  X(NewPool, VkCommandPoolCreateInfo, 39, COMMAND_POOL_CREATE_INFO,                               \
    Count flags{}; Count family{};)                                                               \
  X(NewCommands, VkCommandBufferAllocateInfo, 40, COMMAND_BUFFER_ALLOCATE_INFO,                   \
    Handle pool{}; Count level{}; Count count{};)                                                 \
  X(Beginning, VkCommandBufferBeginInfo, 42, COMMAND_BUFFER_BEGIN_INFO,                           \
    Count flags{}; const void* inheritance{};)                                                    \
  X(Barrier, VkMemoryBarrier, 46, MEMORY_BARRIER, Count before{}; Count after{};)                 \
  X(LaterProperties, VkPhysicalDeviceVulkan11Properties, 50,                                      \
    PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,                                                        \
    char uuid[16]{}; Count unused[8]{}; Count subgroup{}; Count subgroup_stages{};                \
    Count subgroup_operations{}; Count also_unused[6]{}; Bytes largest_allocation{};)             \
  X(Features, VkPhysicalDeviceFeatures2, 1000059000, PHYSICAL_DEVICE_FEATURES_2, Count has[55]{};) \
  X(Properties, VkPhysicalDeviceProperties2, 1000059001, PHYSICAL_DEVICE_PROPERTIES_2,            \
    Count api_version{}; Count driver_version{}; Count vendor{}; Count id{}; Count kind{};        \
    char name[256]{}; char cache_uuid[16]{}; Count unused[8]{}; Count bound_bytes{};              \
    Count pushed_bytes{};                                                                         \
    Count more_unused[45]{}; Count shared_bytes{};                                                \
    Count grid[3]{}; Count threads{}; Count threads_along[3]{}; Bytes also_unused[35]{};)         \
  X(MemoryProperties, VkPhysicalDeviceMemoryProperties2, 1000059006,                              \
    PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,                                                          \
    Count kind_count{}; MemoryKind kinds[32]{}; Count heap_count{}; Heap heaps[16]{};)            \
  X(MemoryFlags, VkMemoryAllocateFlagsInfo, 1000060000, MEMORY_ALLOCATE_FLAGS_INFO,               \
    Count flags{}; Count devices{};)                                                              \
  X(HalfFeatures, VkPhysicalDeviceShaderFloat16Int8Features, 1000082000,                          \
    PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES, Count f16{}; Count i8{};)                       \
  X(MatrixShape, VkCooperativeMatrixPropertiesKHR, 1000506001, COOPERATIVE_MATRIX_PROPERTIES_KHR, \
    Count extents[3]{}; Count types[4]{}; Count saturates{}; Count scope{};)                      \
  X(MatrixFeatures, VkPhysicalDeviceCooperativeMatrixFeaturesKHR, 1000506000,                     \
    PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, Count matrices{}; Count unused{};)           \
  X(ModelFeatures, VkPhysicalDeviceVulkanMemoryModelFeatures, 1000211000,                         \
    PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,                                                 \
    Count model{}; Count device_scope{}; Count unused{};)                                         \
  X(SubgroupFeatures, VkPhysicalDeviceSubgroupSizeControlFeatures, 1000225002,                    \
    PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES, Count unused{}; Count full{};)                \
  X(FloatControls, VkPhysicalDeviceFloatControlsProperties, 1000197000,                           \
    PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES,                                                    \
    Count unused[3]{}; Count keeps_nan{}; Count also_unused[13]{};)                               \
  X(DotFeatures, VkPhysicalDeviceShaderIntegerDotProductFeatures, 1000280000,                     \
    PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, Count dots{};)                           \
  X(NvidiaCores, VkPhysicalDeviceShaderSMBuiltinsPropertiesNV, 1000154001,                        \
    PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV, Count processors{}; Count warps{};)         \
  X(AmdCores, VkPhysicalDeviceShaderCorePropertiesAMD, 1000185000,                                \
    PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD,                                                   \
    Count engines{}; Count arrays{}; Count units{}; Count simds{}; Count wavefronts{};            \
    Count unused[9]{};)                                                                           \
  X(SubgroupSizes, VkPhysicalDeviceSubgroupSizeControlProperties, 1000225000,                     \
    PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES,                                             \
    Count least{}; Count most{}; Count unused[2]{};)                                              \
  X(Budget, VkPhysicalDeviceMemoryBudgetPropertiesEXT, 1000237000,                                \
    PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT, Bytes allowed[16]{}; Bytes used[16]{};)         \
  X(AddressQuery, VkBufferDeviceAddressInfo, 1000244001, BUFFER_DEVICE_ADDRESS_INFO,              \
    Handle buffer{};)                                                                             \
  X(AddressFeatures, VkPhysicalDeviceBufferDeviceAddressFeatures, 1000257000,                     \
    PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES, Count addresses{}; Count unused[2]{};)

struct PushRange { Count stages; Count offset; Count bytes; };
struct SetBinding { Count binding; Count kind; Count count; Count stages; const void* samplers; };
struct PoolSize { Count kind; Count count; };
struct BufferRange { Handle buffer; Bytes offset; Bytes bytes; };
struct MemoryKind { Count flags; Count heap; };
struct Heap { Bytes bytes; Count flags; };
struct QueueFamily { Count flags; Count unused[5]; };
struct Extension { char name[256]; Count version; };
struct Needs { Bytes bytes; Bytes alignment; Count kinds; };
struct Region { Bytes from; Bytes to; Bytes bytes; };

#define KILN_ROW(name, theirs, number, their_number, ...) \
  struct name { Count type = number; void* next = nullptr; __VA_ARGS__ };
KILN_VULKAN_STRUCTURES(KILN_ROW)
#undef KILN_ROW

// Each row is a function, its result, then its parameters.
#define KILN_VULKAN(X)                                                                            \
  X(vkEnumerateInstanceExtensionProperties, Status, const char*, Count*, Extension*)              \
  X(vkCreateInstance, Status, const NewInstance*, void*, Handle*)                                 \
  X(vkGetInstanceProcAddr, void*, Handle, const char*)                                            \
  X(vkEnumeratePhysicalDevices, Status, Handle, Count*, Handle*)                                  \
  X(vkEnumerateDeviceExtensionProperties, Status, Handle, const char*, Count*, Extension*)        \
  X(vkGetPhysicalDeviceProperties2, void, Handle, Properties*)                                    \
  X(vkGetPhysicalDeviceFeatures2, void, Handle, Features*)                                        \
  X(vkGetPhysicalDeviceMemoryProperties2, void, Handle, MemoryProperties*)                        \
  X(vkGetPhysicalDeviceQueueFamilyProperties, void, Handle, Count*, QueueFamily*)                 \
  X(vkCreateDevice, Status, Handle, const NewDevice*, void*, Handle*)                             \
  X(vkGetDeviceQueue, void, Handle, Count, Count, Handle*)                                        \
  X(vkCreateBuffer, Status, Handle, const NewBuffer*, void*, Handle*)                             \
  X(vkDestroyBuffer, void, Handle, Handle, void*)                                                 \
  X(vkGetBufferMemoryRequirements, void, Handle, Handle, Needs*)                                  \
  X(vkAllocateMemory, Status, Handle, const NewMemory*, void*, Handle*)                           \
  X(vkFreeMemory, void, Handle, Handle, void*)                                                    \
  X(vkBindBufferMemory, Status, Handle, Handle, Handle, Bytes)                                    \
  X(vkMapMemory, Status, Handle, Handle, Bytes, Bytes, Count, void**)                             \
  X(vkGetBufferDeviceAddress, Bytes, Handle, const AddressQuery*)                                 \
  X(vkCreateShaderModule, Status, Handle, const NewShader*, void*, Handle*)                       \
  X(vkDestroyShaderModule, void, Handle, Handle, void*)                                           \
  X(vkCreatePipelineCache, Status, Handle, const NewCache*, void*, Handle*)                       \
  X(vkGetPipelineCacheData, Status, Handle, Handle, Size*, void*)                                 \
  X(vkDestroyPipelineCache, void, Handle, Handle, void*)                                          \
  X(vkCreatePipelineLayout, Status, Handle, const NewLayout*, void*, Handle*)                     \
  X(vkCreateComputePipelines, Status, Handle, Handle, Count, const NewPipeline*, void*, Handle*)  \
  X(vkDestroyPipeline, void, Handle, Handle, void*)                                               \
  X(vkDestroyPipelineLayout, void, Handle, Handle, void*)                                         \
  X(vkCreateDescriptorSetLayout, Status, Handle, const NewSetLayout*, void*, Handle*)             \
  X(vkDestroyDescriptorSetLayout, void, Handle, Handle, void*)                                    \
  X(vkCreateDescriptorPool, Status, Handle, const NewSetPool*, void*, Handle*)                    \
  X(vkResetDescriptorPool, Status, Handle, Handle, Count)                                         \
  X(vkDestroyDescriptorPool, void, Handle, Handle, void*)                                         \
  X(vkAllocateDescriptorSets, Status, Handle, const NewSets*, Handle*)                            \
  X(vkUpdateDescriptorSets, void, Handle, Count, const SetWrite*, Count, const void*)             \
  X(vkCmdBindDescriptorSets, void, Handle, Count, Handle, Count, Count, const Handle*, Count,     \
    const Count*)                                                                                 \
  X(vkCreateCommandPool, Status, Handle, const NewPool*, void*, Handle*)                          \
  X(vkAllocateCommandBuffers, Status, Handle, const NewCommands*, Handle*)                        \
  X(vkFreeCommandBuffers, void, Handle, Handle, Count, const Handle*)                             \
  X(vkBeginCommandBuffer, Status, Handle, const Beginning*)                                       \
  X(vkEndCommandBuffer, Status, Handle)                                                           \
  X(vkCmdCopyBuffer, void, Handle, Handle, Handle, Count, const Region*)                          \
  X(vkCmdFillBuffer, void, Handle, Handle, Bytes, Bytes, Count)                                   \
  X(vkCmdUpdateBuffer, void, Handle, Handle, Bytes, Bytes, const void*)                           \
  X(vkCmdPipelineBarrier, void, Handle, Count, Count, Count, Count, const Barrier*, Count,        \
    const void*, Count, const void*)                                                              \
  X(vkCmdBindPipeline, void, Handle, Count, Handle)                                               \
  X(vkCmdPushConstants, void, Handle, Handle, Count, Count, Count, const void*)                   \
  X(vkCmdDispatch, void, Handle, Count, Count, Count)                                             \
  X(vkCreateFence, Status, Handle, const NewFence*, void*, Handle*)                               \
  X(vkResetFences, Status, Handle, Count, const Handle*)                                          \
  X(vkWaitForFences, Status, Handle, Count, const Handle*, Count, Bytes)                          \
  X(vkQueueSubmit, Status, Handle, Count, const Submission*, Handle)                              \
  X(vkQueueWaitIdle, Status, Handle)

#define KILN_SHADERC(X)                                                                           \
  X(shaderc_compiler_initialize, Handle, void)                                                    \
  X(shaderc_compile_options_initialize, Handle, void)                                             \
  X(shaderc_compile_options_set_target_env, void, Handle, Count, Count)                           \
  X(shaderc_compile_into_spv, Handle, Handle, const char*, Size, Count, const char*, const char*, \
    Handle)                                                                                       \
  X(shaderc_result_get_compilation_status, Status, Handle)                                        \
  X(shaderc_result_get_error_message, const char*, Handle)                                        \
  X(shaderc_result_get_length, Size, Handle)                                                      \
  X(shaderc_result_get_bytes, const char*, Handle)                                                \
  X(shaderc_result_release, void, Handle)
// clang-format on

#define KILN_ROW(name, value, theirs) inline constexpr int name = value;
KILN_VULKAN_CONSTANTS(KILN_ROW)
#undef KILN_ROW

#define KILN_ROW(name, result, ...) result (*name)(__VA_ARGS__) = nullptr;
struct Api {
  KILN_VULKAN(KILN_ROW)
  KILN_SHADERC(KILN_ROW)
};
#undef KILN_ROW

// Filled by the survey.
const Api& api();

// Throws a device or memory error unless the call succeeded.
void check(Status status, const char* doing);

}  // namespace kiln::gpu::vulkan
