// Text with `$name` blanks, from which kernels are printed. Only the engine's own numbers and names
// fill them, never a user's text.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/types.h"

namespace kiln::gpu {

// A piece of source. Sizes become unsigned literals.
struct Text : std::string {
  Text() = default;
  Text(std::string text) : std::string(std::move(text)) {}
  Text(const char* text) : std::string(text) {}
  Text(Index number) : std::string(std::to_string(number) + "u") {}
};

using Blanks = std::map<std::string, Text, std::less<>>;

std::string fill(std::string_view pattern, const Blanks& blanks);

const char* type_name(DType dtype);
std::string literal(double number, DType dtype);

// A loop of `variable` from 0 to below `count`, to be unrolled.
std::string unrolled(const std::string& variable, Index count, const std::string& body);

}  // namespace kiln::gpu
