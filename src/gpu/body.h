// The fused elementwise body of a node, for runs of `width` elements.
#pragma once

#include "gpu/stage.h"

namespace kiln::gpu {

// A map reads only its operands, and a reduction's first result goes to the array `value`. Any
// other op has put its own result in `value`, which a node with no body stores as it is.
class Body {
 public:
  // Holds `runs` runs at once, so that all their loads can come before the first store.
  Body(const KernelSpec& spec, Context& context, Index width, Index runs = 1);

  std::string declare() const;
  std::string load(const Position& position, const std::string& run = "0u") const;
  std::string finish(const Position& position, const std::string& run = "0u") const;
  std::string whole(const Position& position) const {
    return declare() + load(position) + finish(position);
  }

 private:
  const KernelSpec& spec_;
  Context& context_;
  Index width_;
  Index runs_;
  DType dtype_;
};

// The definitions of the functions that a kernel calls.
std::string function_definitions(const Resources& resources);

}  // namespace kiln::gpu
