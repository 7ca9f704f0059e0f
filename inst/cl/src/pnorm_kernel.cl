// @library_deps: nmath
// @calls_nmath: pnorm
// @depends_nmath: normal
// @calls_opencl_builtin: get_global_id
// @all_depends_nmath_count: 4
// @all_depends_nmath: nmath, dpq, special, normal
__kernel void pnorm_kernel(__global double* p, __global const double* q, double mean, double sd,
                           int lower_tail, int log_p) {
  const size_t i = get_global_id(0);
  p[i] = pnorm(q[i], mean, sd, lower_tail, log_p);
}
