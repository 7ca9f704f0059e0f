#include "gpu/cuda/libraries.h"

namespace kiln::gpu::cuda {
namespace {

// An array on the device for the length of one call.
template <class T>
class Copy {
 public:
  Copy(Device& device, Index length, const T* from = nullptr)
      : device_(device),
        bytes_(length * static_cast<Index>(sizeof(T))),
        buffer_(device.allocate(bytes_)) {
    if (from != nullptr) device.write({buffer_.get()}, from, bytes_);
  }
  T* data() const { return as_pointer<T>(locate({buffer_.get()})); }
  void read(T* to) const { device_.read({buffer_.get()}, to, bytes_); }

 private:
  Device& device_;
  Index bytes_;
  std::unique_ptr<Buffer> buffer_;
};

void check_solver(Status status) { check_library(status, "cuSOLVER"); }

class CudaSolver : public Solver {
 public:
  CudaSolver(Device& device, Handle stream) : device_(device), info_(device, 1) {
    check_solver(api().cusolverDnCreate(&solver_));
    check_solver(api().cusolverDnSetStream(solver_, stream));
    check_library(api().cublasCreate_v2(&blas_), "cuBLAS");
    check_library(api().cublasSetStream_v2(blas_, stream), "cuBLAS");
  }

  int cholesky(double* a, int n) override {
    const Copy matrix(device_, Index{n} * n, a);
    int size = 0;
    check_solver(
        api().cusolverDnDpotrf_bufferSize(solver_, upper_triangle, n, matrix.data(), n, &size));
    const Copy<double> work(device_, size);
    check_solver(api().cusolverDnDpotrf(solver_, upper_triangle, n, matrix.data(), n, work.data(),
                                        size, info_.data()));
    matrix.read(a);
    return info();
  }

  int lu(double* a, int n, int* pivots) override {
    const Copy matrix(device_, Index{n} * n, a);
    const Copy<int> swaps(device_, n);
    int size = 0;
    check_solver(api().cusolverDnDgetrf_bufferSize(solver_, n, n, matrix.data(), n, &size));
    const Copy<double> work(device_, size);
    check_solver(api().cusolverDnDgetrf(solver_, n, n, matrix.data(), n, work.data(), swaps.data(),
                                        info_.data()));
    matrix.read(a);
    swaps.read(pivots);
    return info();
  }

  void solve(const double* lu, const int* pivots, int n, double* b, int columns) override {
    const Copy matrix(device_, Index{n} * n, lu);
    const Copy swaps(device_, n, pivots);
    const Copy sides(device_, Index{n} * columns, b);
    check_solver(api().cusolverDnDgetrs(solver_, as_stored, n, columns, matrix.data(), n,
                                        swaps.data(), sides.data(), n, info_.data()));
    sides.read(b);
  }

  void back_solve(const double* r, bool transposed, int n, double* b, int columns) override {
    const Copy matrix(device_, Index{n} * n, r);
    const Copy sides(device_, Index{n} * columns, b);
    const double one = 1;
    check_library(api().cublasDtrsm_v2(blas_, left_side, upper_triangle,
                                       transposed ? as_transposed : as_stored, stored_diagonal, n,
                                       columns, &one, matrix.data(), n, sides.data(), n),
                  "cuBLAS");
    sides.read(b);
  }

 private:
  int info() const {
    int value = 0;
    info_.read(&value);
    return value;
  }

  Device& device_;
  Copy<int> info_;
  Handle solver_ = nullptr;
  Handle blas_ = nullptr;
};

}  // namespace

std::unique_ptr<Solver> make_solver(Device& device, Handle stream) {
  return load_solver() ? std::make_unique<CudaSolver>(device, stream) : nullptr;
}

}  // namespace kiln::gpu::cuda
