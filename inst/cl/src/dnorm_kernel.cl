// @library_deps: nmath
// @calls_nmath: dnorm
// @depends_nmath: normal
// @calls_opencl_builtin: get_global_id
// @all_depends_nmath_count: 4
// @all_depends_nmath: nmath, dpq, special, normal
__kernel void dnorm_kernel(__global double* density, __global const double* x, double mean,
                           double sd, int give_log) {
  const size_t i = get_global_id(0);
  density[i] = dnorm(x[i], mean, sd, give_log);
}
