// The OpenCL back end, for version 1.2 and later.
#pragma once

#include "gpu/driver.h"

namespace kiln::gpu::opencl {

std::string dialect(const KernelParts& kernel, const Target& target);

Survey survey();
// For a device that the survey lists with no problem.
std::unique_ptr<Driver> open(int index);

}  // namespace kiln::gpu::opencl
