// Numbers on their way to a kernel's arrays and back.
#pragma once

#include "gpu/gpu_device.h"
#include "kernels/elements.h"

namespace kiln::kernels {

// Host memory of f64, f32, i64, i32 or u8. As in R, the least i32 or i64 is a missing value.
struct HostArray {
  Element element;
  void* data;
  Index length;
};

// Each throws a value error, naming `what`, for a number that an integer type can't hold exactly.
void convert(const HostArray& from, Element element, std::byte* to, const std::string& what);
void upload(const HostArray& from, Element element, gpu::GpuDevice& device, Address to,
            const std::string& what);
// To the same type, to f64, or from a narrower integer to i32.
void download(gpu::GpuDevice& device, Address from, Element element, const HostArray& to,
              const std::string& what);

}  // namespace kiln::kernels
