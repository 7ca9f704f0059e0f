#if defined(__x86_64__)
#define KILN_ISA_NAMESPACE avx2
#define KILN_TARGET "avx2,fma,f16c"
#define KILN_VECTOR_BYTES 32
#include "cpu/blocks/build.h"
#endif
