// Compiles only if each back end's api.h agrees with its maker's headers. See tools/test-drivers.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cusolverDn.h>
#include <nvrtc.h>
#include <shaderc/shaderc.h>
#include <vulkan/vulkan_core.h>

#include <type_traits>

#include "gpu/cuda/api.h"
#include "gpu/opencl/api.h"
#include "gpu/vulkan/api.h"

namespace {

// Whether a call passes the two types alike. Our `void*` stands for a pointer to anything.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_same_v<Ours, Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return alike<Target, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class Result, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_call(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
  return alike<Result, TheirResult>() && (alike<Ours, Theirs>() && ...);
}

static_assert(!alike<int*, std::size_t*>() && !alike<void*, CUdeviceptr>());

#define KILN_CALL(name, ...) \
  static_assert(same_call(decltype(ours::Api::name)(), decltype (&::name)()));
#define KILN_CONSTANT(name, value, theirs) static_assert(ours::name == static_cast<int>(theirs));
#define KILN_FIELD(type, field, their_type, their_field) \
  static_assert(offsetof(ours::type, field) == offsetof(their_type, their_field));

namespace cuda {
namespace ours = kiln::gpu::cuda;
KILN_CUDA_VERSION(KILN_CALL)
KILN_CUDA_DRIVER(KILN_CALL)
static_assert(same_call(decltype(ours::Api::cuCtxCreate_v2)(), PFN_cuCtxCreate_v3020()));
KILN_CUDA_NVRTC(KILN_CALL)
KILN_CUDA_BLAS_LT(KILN_CALL)
KILN_CUDA_BLAS(KILN_CALL)
KILN_CUDA_SOLVER(KILN_CALL)
KILN_CUDA_CONSTANTS(KILN_CONSTANT)
KILN_FIELD(LaunchAttribute, value, CUlaunchAttribute, value)
KILN_FIELD(LaunchConfig, block, CUlaunchConfig, blockDimX)
KILN_FIELD(LaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes)
KILN_FIELD(LaunchConfig, stream, CUlaunchConfig, hStream)
KILN_FIELD(LaunchConfig, attributes, CUlaunchConfig, attrs)
KILN_FIELD(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs)
KILN_FIELD(Heuristic, workspace_bytes, cublasLtMatmulHeuristicResult_t, workspaceSize)
KILN_FIELD(Heuristic, state, cublasLtMatmulHeuristicResult_t, state)
static_assert(alike<ours::LaunchAttribute, CUlaunchAttribute>());
}  // namespace cuda

namespace opencl {
namespace ours = kiln::gpu::opencl;
KILN_OPENCL(KILN_CALL)
KILN_OPENCL_CONSTANTS(KILN_CONSTANT)
}  // namespace opencl

namespace vulkan {
namespace ours = kiln::gpu::vulkan;
KILN_VULKAN(KILN_CALL)
KILN_SHADERC(KILN_CALL)
KILN_VULKAN_CONSTANTS(KILN_CONSTANT)
#define KILN_STRUCTURE(name, theirs, number, their_number, ...) \
  static_assert(sizeof(ours::name) == sizeof(theirs) && number == VK_STRUCTURE_TYPE_##their_number);
KILN_VULKAN_STRUCTURES(KILN_STRUCTURE)
KILN_FIELD(Properties, name, VkPhysicalDeviceProperties2, properties.deviceName)
KILN_FIELD(Properties, bound_bytes, VkPhysicalDeviceProperties2,
           properties.limits.maxStorageBufferRange)
KILN_FIELD(Properties, pushed_bytes, VkPhysicalDeviceProperties2,
           properties.limits.maxPushConstantsSize)
KILN_FIELD(Properties, shared_bytes, VkPhysicalDeviceProperties2,
           properties.limits.maxComputeSharedMemorySize)
KILN_FIELD(Properties, threads, VkPhysicalDeviceProperties2,
           properties.limits.maxComputeWorkGroupInvocations)
KILN_FIELD(LaterProperties, subgroup, VkPhysicalDeviceVulkan11Properties, subgroupSize)
KILN_FIELD(LaterProperties, largest_allocation, VkPhysicalDeviceVulkan11Properties,
           maxMemoryAllocationSize)
KILN_FIELD(MemoryProperties, heaps, VkPhysicalDeviceMemoryProperties2, memoryProperties.memoryHeaps)
KILN_FIELD(AmdCores, wavefronts, VkPhysicalDeviceShaderCorePropertiesAMD, wavefrontsPerSimd)
KILN_FIELD(FloatControls, keeps_nan, VkPhysicalDeviceFloatControlsProperties,
           shaderSignedZeroInfNanPreserveFloat32)
KILN_FIELD(MatrixShape, types, VkCooperativeMatrixPropertiesKHR, AType)
}  // namespace vulkan

}  // namespace
