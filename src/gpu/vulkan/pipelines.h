// From GLSL to pipelines. A binary is SPIR-V, then the driver's own cache of its code.
#pragma once

#include <string>

#include "gpu/vulkan/api.h"

namespace kiln::gpu::vulkan {

class Pipelines {
 public:
  explicit Pipelines(Handle device);
  // The one that all share.
  Handle layout() const { return layout_; }

  // Several threads may call this at once.
  std::string compile(const std::string& source) const;
  Handle load(const std::string& binary) const;

 private:
  // `cached` may be empty, and is replaced.
  Handle create(std::string_view code, std::string& cached) const;

  Handle device_;
  Handle layout_ = nullptr;
  Handle compiler_;
  Handle options_;
};

}  // namespace kiln::gpu::vulkan
