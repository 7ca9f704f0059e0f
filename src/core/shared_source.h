#pragma once

// Defines functions for the host, and keeps their text under `name` for generated kernels. They may
// use only the C library's mathematics.
#define KILN_SHARED_SOURCE(name, ...) \
  __VA_ARGS__                         \
  inline constexpr const char* name = #__VA_ARGS__;
