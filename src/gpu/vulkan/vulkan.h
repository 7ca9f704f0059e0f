// The Vulkan back end, for version 1.2 and later, with kernels compiled by shaderc.
#pragma once

#include "gpu/driver.h"

namespace kiln::gpu::vulkan {

// Kernels reach buffers by address, so no descriptor limits them. Up to this many addresses are
// push constants. For more, the one push constant is the address of a table.
inline constexpr int pushed_parameters = 16;
// The least that a device allows along one axis of a dispatch.
inline constexpr Index grid_width = 65535;

std::string dialect(const KernelParts& kernel, const Target& target);
// The C library's functions, which GLSL lacks or lets be rough.
extern const char* const mathematics;

// The VkBuffer.
void* buffer_at(Location location);

Survey survey();
// For a device that the survey lists with no problem.
std::unique_ptr<Driver> open(int index);

}  // namespace kiln::gpu::vulkan
