#if defined(__x86_64__)
#define KILN_ISA_NAMESPACE avx512
#define KILN_ISA_NAME "avx512"
#define KILN_TARGET "avx2,fma,avx512f,avx512dq,avx512vl,avx512bw"
#define KILN_VECTOR_BYTES 64
#define KILN_REGISTERS 32
#include "cpu/kernels/build.h"
#endif
