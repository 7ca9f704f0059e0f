// Prints the kernel for one launch.
#pragma once

#include "gpu/stage.h"

namespace kiln::gpu {

struct Generated {
  std::string source;
  Index blocks;
  // The first parameters: each is one of the launch's bindings, from some byte on.
  struct Bound {
    int binding;
    Index offset;
  };
  std::vector<Bound> bound;
  Resources resources;
};

Generated generate(std::span<const KernelSpec> specs, const Target& target);

}  // namespace kiln::gpu
