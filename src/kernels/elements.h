// The numbers that kernels take, and their passage to and from a device.
#pragma once

#include <optional>

#include "gpu/gpu_device.h"

namespace kiln::kernels {

enum class Element : std::uint8_t { f64, f32, i64, u64, i32, u32, i16, u16, i8, u8 };

Index size_of(Element element);
// As OpenCL C spells it.
const char* name_of(Element element);
std::optional<Element> element_named(std::string_view name);
std::optional<Element> element_with(Index bytes, bool is_float, bool is_signed);
inline bool is_float(Element element) { return element <= Element::f32; }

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
