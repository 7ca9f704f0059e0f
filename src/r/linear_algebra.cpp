// Gradients follow Giles (2008), and Murray (2016) for the Cholesky factor. Values here are in R's
// terms: times(a, b) is R's a %*% b.
#include "r/linear_algebra.h"

#define USE_FC_LEN_T
#define R_NO_REMAP
#define STRICT_R_HEADERS
#include <Rconfig.h>
// Rconfig.h must come first.
#include <R_ext/BLAS.h>
#include <R_ext/Lapack.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/operation.h"

namespace kiln::r {
namespace {

using tensor::dim_text;
using tensor::Numbers;
using Memory = void* const*;

Value times(Value a, Value b) { return matmul(b, a); }
Value t(Value x) { return swap_last_axes(x); }
double* as_doubles(void* data) { return static_cast<double*>(data); }

class Lapack : public Solver {
 public:
  int cholesky(double* a, int n) override {
    int info = 0;
    F77_CALL(dpotrf)("U", &n, a, &n, &info FCONE);
    return info;
  }
  int lu(double* a, int n, int* pivots) override {
    int info = 0;
    F77_CALL(dgetrf)(&n, &n, a, &n, pivots, &info);
    return info;
  }
  void solve(const double* lu, const int* pivots, int n, double* b, int columns) override {
    int info = 0;
    F77_CALL(dgetrs)("N", &n, &columns, lu, &n, pivots, b, &n, &info FCONE);
  }
  void back_solve(const double* r, bool transposed, int n, double* b, int columns) override {
    const double one = 1;
    F77_CALL(dtrsm)
    ("L", "U", transposed ? "T" : "N", "N", &n, &columns, &one, r, &n, b,
     &n FCONE FCONE FCONE FCONE);
  }
};

// The device's solver, or else R's.
Solver& either(Solver* solver) {
  static Lapack lapack;
  return solver == nullptr ? lapack : *solver;
}

int order_of(Value a) {
  if (a.rank() != 2 || a.extent(0) != a.extent(1) || a.extent(0) == 0) {
    fail(ErrorKind::shape, "The matrix must be square, not ", dim_text(a.shape()), ".");
  }
  return static_cast<int>(a.extent(0));
}

int right_hand_sides(Value a, Value b) {
  if (b.rank() != 2 || b.extent(1) != order_of(a)) {
    fail(ErrorKind::shape, "Can't solve ", dim_text(a.shape()), " for ", dim_text(b.shape()), ".");
  }
  return static_cast<int>(b.extent(0));
}

// Column number less row number, which is positive above the diagonal.
Value above_diagonal(Value a) {
  const Value numbers = iota(*a.graph, a.dtype(), order_of(a));
  return reshape(numbers, {a.extent(0), 1}) - numbers;
}
Value identity_like(Value a) { return equal(above_diagonal(a), 0); }
Value upper_part(Value a) { return gate(a, above_diagonal(a) + 1); }

Value back_solve(Value r, Value b, bool transposed) {
  const int n = order_of(r);
  const int columns = right_hand_sides(r, b);
  const auto run = [=](Memory m, Solver* solver) {
    for (Index i = 0; i < n; ++i) {
      if (as_doubles(m[0])[i * (n + 1)] == 0)
        fail(ErrorKind::value, "The triangular matrix is singular: its diagonal has a zero at ",
             i + 1, ".");
    }
    std::copy_n(as_doubles(m[1]), Index{n} * columns, as_doubles(m[2]));
    either(solver).back_solve(as_doubles(m[0]), transposed, n, as_doubles(m[2]), columns);
  };
  const auto gradients = [=](const Values& in, Value x, Value g) {
    const Value for_b = back_solve(in[0], g, !transposed);
    return Values{-upper_part(transposed ? times(x, t(for_b)) : times(for_b, t(x))), for_b};
  };
  return foreign({run, gradients}, {r, b}, b.type());
}

// As in R, only the upper triangle is read, so the gradient is zero below it.
Value cholesky(Value a) {
  const int n = order_of(a);
  const auto run = [=](Memory m, Solver* solver) {
    double* const r = as_doubles(m[1]);
    std::copy_n(as_doubles(m[0]), Index{n} * n, r);
    const int info = either(solver).cholesky(r, n);
    for (Index j = 0; j < n; ++j) std::fill(r + j * n + j + 1, r + (j + 1) * n, 0);
    if (info != 0)
      fail(ErrorKind::value,
           "The matrix is not positive definite, from its leading minor of order ", info, " on.");
  };
  const auto gradients = [](const Values&, Value r, Value g) {
    const auto halved_upper = [&](Value x) { return upper_part(x) * (1 - identity_like(r) * 0.5); };
    const Value inner = halved_upper(times(g, t(r)));
    const Value s = back_solve(r, t(back_solve(r, inner, false)), false);
    return Values{halved_upper(s + t(s))};
  };
  return foreign({run, gradients}, {a}, a.type());
}

struct Factored {
  Factored(const double* a, int n, Solver* solver) : lu(a, a + Index{n} * n), pivots(n) {
    zero_pivot = either(solver).lu(lu.data(), n, pivots.data());
  }
  std::vector<double> lu;
  std::vector<int> pivots;
  int zero_pivot = 0;
};

void require_regular(const double* a, Factored& factored, int n) {
  std::vector<double> work(Index{4} * n);
  std::vector<int> integer_work(n);
  const double norm = F77_CALL(dlange)("1", &n, &n, a, &n, work.data() FCONE);
  if (!std::isfinite(norm)) return;
  double reciprocal = 0;
  int info = 0;
  if (factored.zero_pivot == 0) {
    F77_CALL(dgecon)
    ("1", &n, factored.lu.data(), &n, &norm, &reciprocal, work.data(), integer_work.data(),
     &info FCONE);
  }
  if (reciprocal < std::numeric_limits<double>::epsilon()) {
    fail(ErrorKind::value, "The matrix is singular: its reciprocal condition number is ",
         reciprocal, ".");
  }
}

Value solved(Value a, Value b) {
  const int n = order_of(a);
  const int columns = right_hand_sides(a, b);
  const auto run = [=](Memory m, Solver* solver) {
    Factored factored(as_doubles(m[0]), n, solver);
    require_regular(as_doubles(m[0]), factored, n);
    std::copy_n(as_doubles(m[1]), Index{n} * columns, as_doubles(m[2]));
    either(solver).solve(factored.lu.data(), factored.pivots.data(), n, as_doubles(m[2]), columns);
  };
  const auto gradients = [](const Values& in, Value x, Value g) {
    const Value for_b = solved(t(in[0]), g);
    return Values{-times(for_b, t(x)), for_b};
  };
  return foreign({run, gradients}, {a, b}, b.type());
}

// The logarithm of the determinant's size, then its sign.
Value determinant(Value a) {
  const int n = order_of(a);
  const auto run = [=](Memory m, Solver* solver) {
    const Factored factored(as_doubles(m[0]), n, solver);
    double* const out = as_doubles(m[1]);
    out[0] = 0;
    out[1] = 1;
    for (Index i = 0; i < n; ++i) {
      const double pivot = factored.lu[i * (n + 1)];
      out[0] += std::log(std::fabs(pivot));
      if (factored.zero_pivot == 0 && (pivot < 0) != (factored.pivots[i] != i + 1))
        out[1] = -out[1];
    }
  };
  const auto gradients = [](const Values& in, Value, Value g) {
    return Values{solved(t(in[0]), identity_like(in[0])) * slice(g, 1, 0, 1)};
  };
  return foreign({run, gradients}, {a}, {DType::f64, {1, 2}});
}

void define_in_doubles(const char* name, int operands,
                       Value (*build)(const Values&, const Numbers&)) {
  tensor::define(name, operands, tensor::Operation::general, [build](Values x, const Numbers& p) {
    for (Value& operand : x) operand = cast(operand, DType::f64);
    return build(x, p);
  });
}

}  // namespace

void register_linear_algebra() {
  using In = const Values&;
  define_in_doubles("chol", 1, [](In x, const Numbers&) { return cholesky(x[0]); });
  define_in_doubles("solve", 2, [](In x, const Numbers&) { return solved(x[0], x[1]); });
  define_in_doubles("inverse", 1,
                    [](In x, const Numbers&) { return solved(x[0], identity_like(x[0])); });
  define_in_doubles("determinant", 1, [](In x, const Numbers&) { return determinant(x[0]); });
  define_in_doubles("backsolve", 2, [](In x, const Numbers& p) {
    return back_solve(x[0], x[1], tensor::parameter(p, 0) != 0);
  });
}

}  // namespace kiln::r
