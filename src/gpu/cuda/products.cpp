#include <numeric>

#include "core/error.h"
#include "gpu/cuda/libraries.h"

namespace kiln::gpu::cuda {
namespace {

constexpr Size workspace_bytes = 8 << 20;

using Owned = std::shared_ptr<void>;

template <class Create, class... Arguments>
Owned created(Create create, Status (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check_library(create(&handle, arguments...), "cuBLASLt");
  return {handle, [destroy](Handle made) {
            if (!forked()) destroy(made);
          }};
}

// The library's matrices are column-major, so it reads each of ours as its transpose.
struct Matrix {
  Owned layout;
  std::int32_t operation;
  std::uint32_t alignment;

  Matrix(const Operand& operand, int type) {
    const Layout& l = operand.layout;
    const int along = l.strides[1] == 1 ? 1 : 0;
    layout = created(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy, type,
                     l.shape[along], l.shape[1 - along], l.strides[1 - along]);
    operation = along == 1 ? as_stored : as_transposed;
    alignment = std::gcd(l.offset * size_of(operand.dtype), Index{256});
  }
};

}  // namespace

void check_library(Status status, const char* library) {
  if (status != 0) fail(ErrorKind::device, library, " failed with status ", status, ".");
}

bool Products::wanted(const TensorType& a, const TensorType& b) {
  const Index m = a.shape[0];
  const Index k = a.shape[1];
  const Index n = b.shape[1];
  return std::min({m, k, n}) >= 128 && m * k >= (Index{1} << 29) / n && load_blas_lt();
}

LibraryCall Products::call_for(const KernelSpec& spec) {
  const Api& lt = api();
  if (library_ == nullptr) check_library(lt.cublasLtCreate(&library_), "cuBLASLt");
  if (workspace_ == 0) check(lt.cuMemAlloc_v2(&workspace_, workspace_bytes), "starting cuBLASLt");
  const bool wide = spec.outputs[0].dtype == DType::f64;
  const int type = wide ? real_f64 : real_f32;
  // TF32 keeps as many digits as the 16-bit types, and needs no converted copy of the operands.
  const int compute =
      wide ? compute_f64 : (spec.precision == Precision::f32 ? compute_f32 : compute_tf32);
  const Matrix first(spec.inputs[1], type);
  const Matrix second(spec.inputs[0], type);
  const Matrix result(spec.outputs[0], type);
  const Owned product =
      created(lt.cublasLtMatmulDescCreate, lt.cublasLtMatmulDescDestroy, compute, type);
  const Owned wishes =
      created(lt.cublasLtMatmulPreferenceCreate, lt.cublasLtMatmulPreferenceDestroy);
  const auto set = [](auto setter, const Owned& object, int attribute, auto value) {
    check_library(setter(object.get(), attribute, &value, sizeof value), "cuBLASLt");
  };
  set(lt.cublasLtMatmulDescSetAttribute, product, transpose_first, first.operation);
  set(lt.cublasLtMatmulDescSetAttribute, product, transpose_second, second.operation);
  set(lt.cublasLtMatmulPreferenceSetAttribute, wishes, most_workspace, workspace_bytes);
  set(lt.cublasLtMatmulPreferenceSetAttribute, wishes, first_alignment, first.alignment);
  set(lt.cublasLtMatmulPreferenceSetAttribute, wishes, second_alignment, second.alignment);
  Heuristic choice{};
  int found = 0;
  check_library(lt.cublasLtMatmulAlgoGetHeuristic(
                    library_, product.get(), first.layout.get(), second.layout.get(),
                    result.layout.get(), result.layout.get(), wishes.get(), 1, &choice, &found),
                "cuBLASLt");
  if (found == 0) fail(ErrorKind::device, "cuBLASLt has no kernel for a product.");
  return [=, this](std::span<const Location> at) {
    const std::array narrow_factors{1.0F, 0.0F};
    const std::array wide_factors{1.0, 0.0};
    const auto factor = [&](int i) {
      return wide ? static_cast<const void*>(&wide_factors[i]) : &narrow_factors[i];
    };
    check_library(
        api().cublasLtMatmul(library_, product.get(), factor(0), as_pointer<void>(at[1]),
                             first.layout.get(), as_pointer<void>(at[0]), second.layout.get(),
                             factor(1), as_pointer<void>(at[2]), result.layout.get(),
                             as_pointer<void>(at[2]), result.layout.get(), choice.algorithm,
                             as_pointer<void>({workspace_}), workspace_bytes, stream_),
        "cuBLASLt");
  };
}

}  // namespace kiln::gpu::cuda
