// What kiln uses of NVIDIA's interfaces, so that building needs none of their headers.
// tests/drivers/declarations.cpp checks each name here against those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "gpu/forks.h"

namespace kiln::gpu::cuda {

using Status = int;
using Handle = void*;
using Pointer = unsigned long long;
using Size = std::size_t;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Heuristic {
  std::uint64_t algorithm[8];
  Size workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

// clang-format off
#define KILN_CUDA_CONSTANTS(X)                                                                 \
  X(out_of_memory,           2,  CUDA_ERROR_OUT_OF_MEMORY)                                     \
  X(processor_count,         16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                     \
  X(clock_kilohertz,         13, CU_DEVICE_ATTRIBUTE_CLOCK_RATE)                               \
  X(capability_major,        75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                 \
  X(capability_minor,        76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)                 \
  X(processor_shared_bytes,  81, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)     \
  X(block_shared_bytes,      97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)        \
  X(function_shared_bytes,   8,  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)              \
  X(function_threads,        0,  CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                      \
  X(function_fixed_bytes,    1,  CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                          \
  X(unsupported_ptx,         222, CUDA_ERROR_UNSUPPORTED_PTX_VERSION)                          \
  X(non_blocking_stream,     1,  CU_STREAM_NON_BLOCKING)                                       \
  X(untimed_event,           2,  CU_EVENT_DISABLE_TIMING)                                      \
  X(relaxed_capture,         2,  CU_STREAM_CAPTURE_MODE_RELAXED)                               \
  X(overlapping_launch,      6,  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)        \
  X(unknown_option,          5,  NVRTC_ERROR_INVALID_OPTION)                                   \
  X(builtins_missing,        7,  NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)                        \
  X(real_f32,                0,  CUDA_R_32F)                                                   \
  X(real_f64,                1,  CUDA_R_64F)                                                   \
  X(compute_f32,             68, CUBLAS_COMPUTE_32F)                                           \
  X(compute_f64,             70, CUBLAS_COMPUTE_64F)                                           \
  X(compute_tf32,            77, CUBLAS_COMPUTE_32F_FAST_TF32)                                 \
  X(transpose_first,         3,  CUBLASLT_MATMUL_DESC_TRANSA)                                  \
  X(transpose_second,        4,  CUBLASLT_MATMUL_DESC_TRANSB)                                  \
  X(most_workspace,          1,  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)                     \
  X(first_alignment,         5,  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES)                   \
  X(second_alignment,        6,  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES)                   \
  X(as_stored,               0,  CUBLAS_OP_N)                                                  \
  X(as_transposed,           1,  CUBLAS_OP_T)                                                  \
  X(upper_triangle,          1,  CUBLAS_FILL_MODE_UPPER)                                       \
  X(left_side,               0,  CUBLAS_SIDE_LEFT)                                             \
  X(stored_diagonal,         0,  CUBLAS_DIAG_NON_UNIT)

// Each row is a function that returns a Status, then its parameters.
#define KILN_CUDA_DRIVER(X)                                                                    \
  X(cuInit, unsigned)                                                                          \
  X(cuGetErrorString, Status, const char**)                                                    \
  X(cuDeviceGetCount, int*)                                                                    \
  X(cuDeviceGet, int*, int)                                                                    \
  X(cuDeviceGetName, char*, int, int)                                                          \
  X(cuDeviceGetUuid_v2, void*, int)                                                            \
  X(cuDeviceGetAttribute, int*, int, int)                                                      \
  X(cuDeviceTotalMem_v2, Size*, int)                                                           \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                    \
  X(cuCtxSetCurrent, Handle)                                                                   \
  X(cuMemGetInfo_v2, Size*, Size*)                                                             \
  X(cuMemAlloc_v2, Pointer*, Size)                                                             \
  X(cuMemFree_v2, Pointer)                                                                     \
  X(cuMemAllocHost_v2, void**, Size)                                                           \
  X(cuMemcpyHtoDAsync_v2, Pointer, const void*, Size, Handle)                                  \
  X(cuMemcpyDtoHAsync_v2, void*, Pointer, Size, Handle)                                        \
  X(cuMemcpyDtoDAsync_v2, Pointer, Pointer, Size, Handle)                                      \
  X(cuMemsetD8Async, Pointer, unsigned char, Size, Handle)                                     \
  X(cuStreamCreate, Handle*, unsigned)                                                         \
  X(cuStreamSynchronize, Handle)                                                               \
  X(cuStreamBeginCapture_v2, Handle, int)                                                      \
  X(cuStreamEndCapture, Handle, Handle*)                                                       \
  X(cuEventCreate, Handle*, unsigned)                                                          \
  X(cuEventRecord, Handle, Handle)                                                             \
  X(cuEventSynchronize, Handle)                                                                \
  X(cuModuleLoadData, Handle*, const void*)                                                    \
  X(cuModuleUnload, Handle)                                                                    \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                         \
  X(cuFuncGetAttribute, int*, int, Handle)                                                     \
  X(cuFuncSetAttribute, Handle, int, int)                                                      \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                             \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                          \
  X(cuGraphLaunch, Handle, Handle)                                                             \
  X(cuGraphDestroy, Handle)                                                                    \
  X(cuGraphExecDestroy, Handle)

// Every driver has it, but the headers of CUDA 13 keep only its type.
#define KILN_CUDA_CONTEXTS(X) X(cuCtxCreate_v2, Handle*, unsigned, int)

// Asked before the rest, which an old driver may lack.
#define KILN_CUDA_VERSION(X) X(cuDriverGetVersion, int*)

#define KILN_CUDA_NVRTC(X)                                                                     \
  X(nvrtcVersion, int*, int*)                                                                  \
  X(nvrtcGetNumSupportedArchs, int*)                                                           \
  X(nvrtcGetSupportedArchs, int*)                                                              \
  X(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*,            \
    const char* const*)                                                                        \
  X(nvrtcCompileProgram, Handle, int, const char* const*)                                      \
  X(nvrtcGetProgramLogSize, Handle, Size*)                                                     \
  X(nvrtcGetProgramLog, Handle, char*)                                                         \
  X(nvrtcGetCUBINSize, Handle, Size*)                                                          \
  X(nvrtcGetCUBIN, Handle, char*)                                                              \
  X(nvrtcGetPTXSize, Handle, Size*)                                                            \
  X(nvrtcGetPTX, Handle, char*)                                                                \
  X(nvrtcDestroyProgram, Handle*)

#define KILN_CUDA_BLAS_LT(X)                                                                   \
  X(cublasLtCreate, Handle*)                                                                   \
  X(cublasLtMatmulDescCreate, Handle*, int, int)                                               \
  X(cublasLtMatmulDescSetAttribute, Handle, int, const void*, Size)                            \
  X(cublasLtMatmulDescDestroy, Handle)                                                         \
  X(cublasLtMatrixLayoutCreate, Handle*, int, std::uint64_t, std::uint64_t, std::int64_t)      \
  X(cublasLtMatrixLayoutDestroy, Handle)                                                       \
  X(cublasLtMatmulPreferenceCreate, Handle*)                                                   \
  X(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, Size)                      \
  X(cublasLtMatmulPreferenceDestroy, Handle)                                                   \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle,    \
    int, Heuristic*, int*)                                                                     \
  X(cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle,     \
    const void*, const void*, Handle, void*, Handle, const void*, void*, Size, Handle)

#define KILN_CUDA_BLAS(X)                                                                      \
  X(cublasCreate_v2, Handle*)                                                                  \
  X(cublasSetStream_v2, Handle, Handle)                                                        \
  X(cublasDtrsm_v2, Handle, int, int, int, int, int, int, const double*, const double*, int,   \
    double*, int)

#define KILN_CUDA_SOLVER(X)                                                                    \
  X(cusolverDnCreate, Handle*)                                                                 \
  X(cusolverDnSetStream, Handle, Handle)                                                       \
  X(cusolverDnDpotrf_bufferSize, Handle, int, int, double*, int, int*)                         \
  X(cusolverDnDpotrf, Handle, int, int, double*, int, double*, int, int*)                      \
  X(cusolverDnDgetrf_bufferSize, Handle, int, int, double*, int, int*)                         \
  X(cusolverDnDgetrf, Handle, int, int, double*, int, double*, int*, int*)                     \
  X(cusolverDnDgetrs, Handle, int, int, int, const double*, int, const int*, double*, int, int*)
// clang-format on

#define KILN_ROW(name, value, theirs) inline constexpr int name = value;
KILN_CUDA_CONSTANTS(KILN_ROW)
#undef KILN_ROW

#define KILN_ROW(name, ...) Status (*name)(__VA_ARGS__) = nullptr;
struct Api {
  KILN_CUDA_VERSION(KILN_ROW)
  KILN_CUDA_DRIVER(KILN_ROW)
  KILN_CUDA_CONTEXTS(KILN_ROW)
  KILN_CUDA_NVRTC(KILN_ROW)
  KILN_CUDA_BLAS_LT(KILN_ROW)
  KILN_CUDA_BLAS(KILN_ROW)
  KILN_CUDA_SOLVER(KILN_ROW)

  // As 1000 * major + 10 * minor.
  int driver_version = 0;
  int compiler_version = 0;
};
#undef KILN_ROW

// Null where a library has not been loaded.
const Api& api();

// Each loads what it names, and says what is missing and how to get it; empty if nothing is.
std::string load_driver();
std::string load_compiler();
// These need the compiler, whose release they share.
bool load_blas_lt();
bool load_solver();

// Throws a device or memory error unless the driver's call succeeded.
void check(Status status, const char* doing);

}  // namespace kiln::gpu::cuda
