// @library_deps: nmath
// @calls_nmath: pgamma
// @depends_nmath: gamma
// @calls_opencl_builtin: get_global_id
// @all_depends_nmath_count: 9
// @all_depends_nmath: nmath, dpq, gammafn, special, bd0, normal, incomplete, incomplete_gamma, gamma
__kernel void pgamma_kernel(__global double* p, __global const double* q, double shape,
                            double scale, int lower_tail, int log_p) {
  const size_t i = get_global_id(0);
  p[i] = pgamma(q[i], shape, scale, lower_tail, log_p);
}
