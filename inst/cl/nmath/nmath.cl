// What lets the library compile as OpenCL C and as CUDA C++, and its constants.
// @provides: NM_FUNCTION, ML_NAN, ML_POSINF, ML_NEGINF, ISNAN, R_FINITE, M_LN_SQRT_2PI
// @includes: nmath

#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define NM_FUNCTION
typedef ulong nm_u64;
#define ML_POSINF ((double)INFINITY)
#define ML_NAN ((double)NAN)
#else
#define NM_FUNCTION static __device__
typedef unsigned long long nm_u64;
#define ML_POSINF ((double)__int_as_float(0x7f800000))
#define ML_NAN ((double)__int_as_float(0x7fc00000))
#endif

// For large functions with many callers, which would take long to compile if each had a copy.
#define NM_SHARED NM_FUNCTION __attribute__((noinline))

#define ML_NEGINF (-ML_POSINF)
#define ISNAN(x) ((x) != (x))
#define R_FINITE(x) (fabs(x) < ML_POSINF)

#define M_LN_SQRT_2PI 0.918938533204672741780
#define NM_PI 3.14159265358979323846
#define NM_LN2 0.693147180559945309417
#define NM_SQRT2 1.41421356237309504880
#define NM_EPSILON 0x1p-52
// The least double that has all its digits.
#define NM_TINY 0x1p-1022
