// The CUDA back end: NVIDIA's driver, with kernels compiled by NVRTC.
#pragma once

#include "gpu/driver.h"

namespace kiln::gpu::cuda {

std::string dialect(const KernelParts& kernel, const Target& target);

Survey survey();
// For a device that the survey lists with no problem.
std::unique_ptr<Driver> open(int index);
// The same with a context of its own.
std::unique_ptr<Driver> open_apart(int index);

// Machine code for a device of this compute capability, as 10 * major + minor.
std::string compile(const std::string& source, int capability);

}  // namespace kiln::gpu::cuda
