#pragma once

namespace kiln {

// The costly steps of factorisations, on column-major matrices in host memory. Each works in place,
// and means what its LAPACK namesake does.
class Solver {
 public:
  virtual ~Solver() = default;
  // dpotrf on the upper triangle, and dgetrf. Each returns LAPACK's `info`.
  virtual int cholesky(double* a, int n) = 0;
  virtual int lu(double* a, int n, int* pivots) = 0;
  // dgetrs, and dtrsm with an upper triangle.
  virtual void solve(const double* lu, const int* pivots, int n, double* b, int columns) = 0;
  virtual void back_solve(const double* r, bool transposed, int n, double* b, int columns) = 0;
};

}  // namespace kiln
