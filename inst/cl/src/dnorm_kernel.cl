__kernel void dnorm_kernel(__global double* density, __global const double* x, double mean,
                           double sd, int give_log) {
  const size_t i = get_global_id(0);
  density[i] = dnorm(x[i], mean, sd, give_log);
}
