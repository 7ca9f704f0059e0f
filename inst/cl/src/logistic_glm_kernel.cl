// @library_deps: nmath
// @calls_nmath: lbeta, plogis
// @depends_nmath: lbeta, logistic
// @calls_opencl_builtin: get_global_id, get_global_size
// @all_depends_nmath_count: 5
// @all_depends_nmath: nmath, dpq, gammafn, lbeta, logistic
// The log-likelihood of a binomial GLM with the logit link, and its gradient. `X` is an R matrix of
// n rows and p columns, and `y` counts the successes in `trials`.

double linear_predictor(__global const double* X, __global const double* coefficients, long row,
                        long n, int p) {
  double eta = 0;
  for (int j = 0; j < p; ++j) eta += X[row + j * n] * coefficients[j];
  return eta;
}

// One work item for each row.
__kernel void logistic_glm(__global double* log_likelihood, __global double* residual,
                           __global const double* coefficients, __global const double* X,
                           __global const double* y, __global const double* trials, long n, int p) {
  const long i = get_global_id(0);
  if (i >= n) return;
  const double eta = linear_predictor(X, coefficients, i, n, p);
  log_likelihood[i] = y[i] * plogis(eta, 0.0, 1.0, 1, 1) +
                      (trials[i] - y[i]) * plogis(eta, 0.0, 1.0, 0, 1) - log1p(trials[i]) -
                      lbeta(y[i] + 1, trials[i] - y[i] + 1);
  residual[i] = y[i] - trials[i] * plogis(eta, 0.0, 1.0, 1, 0);
}

// It runs with the same work size. Each work item takes whole coefficients, so no sum is shared.
__kernel void logistic_glm_gradient(__global double* grad_coefficients,
                                    __global const double* grad_log_likelihood,
                                    __global const double* residual, __global const double* X,
                                    long n, int p) {
  for (long j = get_global_id(0); j < p; j += get_global_size(0)) {
    double sum = 0;
    for (long i = 0; i < n; ++i) sum += grad_log_likelihood[i] * residual[i] * X[i + j * n];
    grad_coefficients[j] = sum;
  }
}
