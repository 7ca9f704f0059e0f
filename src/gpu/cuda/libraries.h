// cuBLASLt for large products and cuSOLVER for factorisations, each where it is installed.
#pragma once

#include "gpu/cuda/api.h"
#include "gpu/driver.h"

namespace kiln::gpu::cuda {

void check_library(Status status, const char* library);

template <class T>
T* as_pointer(Location location) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<T*>(location.block + location.offset);
}

class Products {
 public:
  explicit Products(Handle stream) : stream_(stream) {}
  static bool wanted(const TensorType& a, const TensorType& b);
  LibraryCall call_for(const KernelSpec& spec);

 private:
  Handle stream_;
  Handle library_ = nullptr;
  Pointer workspace_ = 0;
};

// Null without cuSOLVER.
std::unique_ptr<Solver> make_solver(Device& device, Handle stream);

}  // namespace kiln::gpu::cuda
