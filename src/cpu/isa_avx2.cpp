#if defined(__x86_64__)
#define KILN_ISA_NAMESPACE avx2
#define KILN_ISA_NAME "avx2"
#define KILN_TARGET "avx2,fma"
#define KILN_VECTOR_BYTES 32
#define KILN_REGISTERS 16
#include "cpu/kernels/build.h"
#endif
