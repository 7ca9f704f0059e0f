// A configuration header, for the top of an OpenCL program. The statistics library needs none.
// @provides: INLINE, R_UNUSED, GLOBAL_ID

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline
#define R_UNUSED(x) (void)(x)
#define GLOBAL_ID ((long)get_global_id(0))
