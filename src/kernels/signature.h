// What a kernel takes, as read from OpenCL C, CUDA C++, PTX or SPIR-V.
#pragma once

#include <array>
#include <span>

#include "kernels/elements.h"

namespace kiln::kernels {

enum class Language : std::uint8_t { opencl, cuda, glsl };
Language language_of(std::string_view source);

using Extents = std::array<Index, 3>;

struct Parameter {
  // A local array is memory that a work group shares.
  enum class Kind : std::uint8_t { scalar, array, local };
  std::string name{};
  // For messages, as in "`x` (const float*)".
  std::string label{};
  Kind kind = Kind::scalar;
  Element element = Element::f64;
  // The elements in a vector type such as float4.
  int lanes = 1;
  bool written = false;
  // A type that only the compiler can tell, or empty.
  std::string alias{};
  // In GLSL, an array's binding or a scalar's offset among the push constants.
  int place = 0;
  // The elements that an array's declaration gives it.
  Index least_length = 0;
};

struct Signature {
  std::string name{};
  std::vector<Parameter> parameters{};
  // Why it can't be called, or empty.
  std::string problem{};
  // The byte at which its declaration starts.
  std::size_t start = 0;
  // Whether the compiler would change its name.
  bool mangled = false;
  bool has_body = true;
  // The size of a work group in GLSL.
  Extents group{};
};

struct Outline {
  // Conditional code may give a name several.
  std::vector<Signature> kernels;
  bool includes_files = false;
};
// `flags` are the compiler's, which may define macros.
Outline outline_of(std::string_view source, Language language,
                   std::span<const std::string> flags = {});

// The bytes of each parameter, which is all that PTX tells; nothing if it has no such kernel.
std::optional<std::vector<Index>> ptx_parameter_bytes(std::string_view ptx, std::string_view name);

Signature spirv_signature(std::span<const std::uint32_t> words);

}  // namespace kiln::kernels
