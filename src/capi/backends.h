// The devices, back ends and schedulers behind C's pointers.
#pragma once

#include "capi/objects.h"

struct ggml_backend_device : kiln::capi::Handle<ggml_backend_device> {
  // As kiln writes it, and as ggml does: "cuda:0" and "CUDA0".
  std::string name;
  std::string label;
  std::string description;
  enum ggml_backend_dev_type type = GGML_BACKEND_DEVICE_TYPE_CPU;
  kiln::Index memory_bytes = 0;

  kiln::Device& open() const;
  bool is_host() const { return type == GGML_BACKEND_DEVICE_TYPE_CPU; }
};

struct ggml_backend : kiln::capi::Handle<ggml_backend> {
  ggml_backend_device* device = nullptr;
  int threads = 0;
};

struct ggml_backend_sched : kiln::capi::Handle<ggml_backend_sched> {
  std::vector<ggml_backend*> backends;
  kiln::context::Placement placement;
  int splits = 0;
  int copies = 0;

  int threads() const;
};

namespace kiln::capi {

inline ggml_backend& backend_of(const ggml_backend* backend) {
  return ggml_backend::live(backend, "backend");
}
inline ggml_backend_device& device_of(const ggml_backend_device* device) {
  return ggml_backend_device::live(device, "device");
}
inline ggml_backend_sched& scheduler_of(const ggml_backend_sched* sched) {
  return ggml_backend_sched::live(sched, "sched");
}

}  // namespace kiln::capi
