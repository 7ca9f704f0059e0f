// The types of number that kernels take.
#pragma once

#include <optional>
#include <string_view>

#include "core/types.h"

namespace kiln::kernels {

enum class Element : std::uint8_t { f64, f32, i64, u64, i32, u32, i16, u16, i8, u8 };

Index size_of(Element element);
// As OpenCL C spells it.
const char* name_of(Element element);
std::optional<Element> element_named(std::string_view name);
std::optional<Element> element_with(Index bytes, bool is_float, bool is_signed);
inline bool is_float(Element element) { return element <= Element::f32; }

}  // namespace kiln::kernels
