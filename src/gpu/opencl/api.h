// What kiln uses of OpenCL, so that building needs none of its headers.
// tests/drivers/declarations.cpp checks each name here against those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace kiln::gpu::opencl {

using Status = std::int32_t;
using Handle = void*;
using Size = std::size_t;
using Count = std::uint32_t;
using Flags = std::uint64_t;

// clang-format off
#define KILN_OPENCL_CONSTANTS(X)                                    \
  X(no_memory_for_buffer, -4,     CL_MEM_OBJECT_ALLOCATION_FAILURE) \
  X(no_host_memory,       -6,     CL_OUT_OF_HOST_MEMORY)            \
  X(wrong_build_options,  -43,    CL_INVALID_BUILD_OPTIONS)         \
  X(gpu_type,             4,      CL_DEVICE_TYPE_GPU)               \
  X(cpu_type,             2,      CL_DEVICE_TYPE_CPU)               \
  X(device_type,          0x1000, CL_DEVICE_TYPE)                   \
  X(compute_units,        0x1002, CL_DEVICE_MAX_COMPUTE_UNITS)      \
  X(most_threads,         0x1004, CL_DEVICE_MAX_WORK_GROUP_SIZE)    \
  X(largest_buffer,       0x1010, CL_DEVICE_MAX_MEM_ALLOC_SIZE)     \
  X(parameter_bytes,      0x1017, CL_DEVICE_MAX_PARAMETER_SIZE)     \
  X(memory_bytes,         0x101F, CL_DEVICE_GLOBAL_MEM_SIZE)        \
  X(local_bytes,          0x1023, CL_DEVICE_LOCAL_MEM_SIZE)         \
  X(device_name,          0x102B, CL_DEVICE_NAME)                   \
  X(driver_version,       0x102D, CL_DRIVER_VERSION)                \
  X(device_version,       0x102F, CL_DEVICE_VERSION)                \
  X(device_extensions,    0x1030, CL_DEVICE_EXTENSIONS)             \
  X(unified_memory,       0x1035, CL_DEVICE_HOST_UNIFIED_MEMORY)    \
  X(device_uuid,          0x106A, CL_DEVICE_UUID_KHR)               \
  X(threads_along,        0x1005, CL_DEVICE_MAX_WORK_ITEM_SIZES)    \
  X(device_vendor,        0x102C, CL_DEVICE_VENDOR)                 \
  X(device_platform,      0x1031, CL_DEVICE_PLATFORM)               \
  X(platform_name,        0x0902, CL_PLATFORM_NAME)                 \
  X(platform_vendor,      0x0903, CL_PLATFORM_VENDOR)               \
  X(kernel_parameters,    0x1191, CL_KERNEL_NUM_ARGS)               \
  X(kernel_threads,       0x11B0, CL_KERNEL_WORK_GROUP_SIZE)        \
  X(kernel_group,         0x11B1, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)\
  X(kernel_local_bytes,   0x11B2, CL_KERNEL_LOCAL_MEM_SIZE)         \
  X(read_and_write,       1,      CL_MEM_READ_WRITE)                \
  X(host_reachable,       16,     CL_MEM_ALLOC_HOST_PTR)            \
  X(map_both_ways,        3,      CL_MAP_READ | CL_MAP_WRITE)       \
  X(binary_sizes,         0x1165, CL_PROGRAM_BINARY_SIZES)          \
  X(binaries,             0x1166, CL_PROGRAM_BINARIES)              \
  X(build_log,            0x1183, CL_PROGRAM_BUILD_LOG)

// Each row is a function, its result, then its parameters.
#define KILN_OPENCL(X)                                                                           \
  X(clGetPlatformIDs, Status, Count, Handle*, Count*)                                            \
  X(clGetDeviceIDs, Status, Handle, Flags, Count, Handle*, Count*)                               \
  X(clGetDeviceInfo, Status, Handle, Count, Size, void*, Size*)                                  \
  X(clGetPlatformInfo, Status, Handle, Count, Size, void*, Size*)                                \
  X(clGetKernelInfo, Status, Handle, Count, Size, void*, Size*)                                  \
  X(clGetKernelWorkGroupInfo, Status, Handle, Handle, Count, Size, void*, Size*)                 \
  X(clCreateContext, Handle, const void*, Count, const Handle*, void*, void*, Status*)           \
  X(clCreateCommandQueue, Handle, Handle, Handle, Flags, Status*)                                \
  X(clCreateBuffer, Handle, Handle, Flags, Size, void*, Status*)                                 \
  X(clReleaseMemObject, Status, Handle)                                                          \
  X(clEnqueueMapBuffer, void*, Handle, Handle, Count, Flags, Size, Size, Count, const Handle*,   \
    Handle*, Status*)                                                                            \
  X(clEnqueueWriteBuffer, Status, Handle, Handle, Count, Size, Size, const void*, Count,         \
    const Handle*, Handle*)                                                                      \
  X(clEnqueueReadBuffer, Status, Handle, Handle, Count, Size, Size, void*, Count, const Handle*, \
    Handle*)                                                                                     \
  X(clEnqueueCopyBuffer, Status, Handle, Handle, Handle, Size, Size, Size, Count, const Handle*, \
    Handle*)                                                                                     \
  X(clEnqueueFillBuffer, Status, Handle, Handle, const void*, Size, Size, Size, Count,           \
    const Handle*, Handle*)                                                                      \
  X(clEnqueueMarkerWithWaitList, Status, Handle, Count, const Handle*, Handle*)                  \
  X(clWaitForEvents, Status, Count, const Handle*)                                               \
  X(clReleaseEvent, Status, Handle)                                                              \
  X(clFlush, Status, Handle)                                                                     \
  X(clFinish, Status, Handle)                                                                    \
  X(clCreateProgramWithSource, Handle, Handle, Count, const char**, const Size*, Status*)        \
  X(clCreateProgramWithBinary, Handle, Handle, Count, const Handle*, const Size*, const char**,  \
    Status*, Status*)                                                                            \
  X(clBuildProgram, Status, Handle, Count, const Handle*, const char*, void*, void*)             \
  X(clGetProgramInfo, Status, Handle, Count, Size, void*, Size*)                                 \
  X(clGetProgramBuildInfo, Status, Handle, Handle, Count, Size, void*, Size*)                    \
  X(clReleaseProgram, Status, Handle)                                                            \
  X(clCreateKernel, Handle, Handle, const char*, Status*)                                        \
  X(clSetKernelArg, Status, Handle, Count, Size, const void*)                                    \
  X(clReleaseKernel, Status, Handle)                                                             \
  X(clEnqueueNDRangeKernel, Status, Handle, Handle, Count, const Size*, const Size*,             \
    const Size*, Count, const Handle*, Handle*)
// clang-format on

#define KILN_ROW(name, value, theirs) inline constexpr int name = value;
KILN_OPENCL_CONSTANTS(KILN_ROW)
#undef KILN_ROW

#define KILN_ROW(name, result, ...) result (*name)(__VA_ARGS__) = nullptr;
struct Api {
  KILN_OPENCL(KILN_ROW)
  // Of every platform, in the order of the survey.
  std::vector<Handle> devices;
};
#undef KILN_ROW

// Filled by the survey.
const Api& api();

// Throws a device or memory error unless the call succeeded.
void check(Status status, const char* doing);

// A device's property; 0 or empty if it has none.
template <class T>
T number_of(Handle device, int property) {
  T value = 0;
  api().clGetDeviceInfo(device, property, sizeof value, &value, nullptr);
  return value;
}
std::string text_of(Handle device, int property);
bool has_doubles(Handle device);

}  // namespace kiln::gpu::opencl
