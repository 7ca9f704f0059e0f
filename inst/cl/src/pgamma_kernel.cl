__kernel void pgamma_kernel(__global double* p, __global const double* q, double shape,
                            double scale, int lower_tail, int log_p) {
  const size_t i = get_global_id(0);
  p[i] = pgamma(q[i], shape, scale, lower_tail, log_p);
}
