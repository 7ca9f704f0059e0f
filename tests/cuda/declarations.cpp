// Compiles only if gpu/cuda/api.h agrees with NVIDIA's headers. See tools/test-nvrtc.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cusolverDn.h>
#include <nvrtc.h>

#include <type_traits>

#include "gpu/cuda/api.h"

namespace ours = kiln::gpu::cuda;

namespace {

// Whether a call passes the two types alike. Our `void*` stands for a pointer to anything.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return alike<Target, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class... Ours, class Result, class... Theirs>
constexpr bool same_call(ours::Status (*)(Ours...), Result (*)(Theirs...)) {
  return alike<ours::Status, Result>() && (alike<Ours, Theirs>() && ...);
}

static_assert(!alike<int*, std::size_t*>() && !alike<ours::Handle, CUdeviceptr>());

#define KILN_ROW(name, ...) static_assert(same_call(ours::Api().name, decltype (&::name)()));
KILN_CUDA_VERSION(KILN_ROW)
KILN_CUDA_DRIVER(KILN_ROW)
KILN_CUDA_NVRTC(KILN_ROW)
KILN_CUDA_BLAS_LT(KILN_ROW)
KILN_CUDA_BLAS(KILN_ROW)
KILN_CUDA_SOLVER(KILN_ROW)
#undef KILN_ROW

#define KILN_ROW(name, value, theirs) static_assert(ours::name == static_cast<int>(theirs));
KILN_CUDA_CONSTANTS(KILN_ROW)
#undef KILN_ROW

#define KILN_FIELD(type, field, their_type, their_field) \
  static_assert(offsetof(ours::type, field) == offsetof(their_type, their_field));
KILN_FIELD(LaunchAttribute, value, CUlaunchAttribute, value)
KILN_FIELD(LaunchConfig, block, CUlaunchConfig, blockDimX)
KILN_FIELD(LaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes)
KILN_FIELD(LaunchConfig, stream, CUlaunchConfig, hStream)
KILN_FIELD(LaunchConfig, attributes, CUlaunchConfig, attrs)
KILN_FIELD(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs)
KILN_FIELD(Heuristic, workspace_bytes, cublasLtMatmulHeuristicResult_t, workspaceSize)
KILN_FIELD(Heuristic, state, cublasLtMatmulHeuristicResult_t, state)
static_assert(alike<ours::LaunchAttribute, CUlaunchAttribute>());

}  // namespace
