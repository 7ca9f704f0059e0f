#pragma once

// Defines functions for the host, and keeps their text under `name` for generated kernels. They may
// use only what C and GLSL have in common, and the C library's mathematics.
#define KILN_SHARED_SOURCE(name, ...) \
  __VA_ARGS__                         \
  inline constexpr const char* name = #__VA_ARGS__;

// The text of some code, with its macros expanded.
#define KILN_TEXT_OF(...) KILN_QUOTED(__VA_ARGS__)
#define KILN_QUOTED(...) #__VA_ARGS__
