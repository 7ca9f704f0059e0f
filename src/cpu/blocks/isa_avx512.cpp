#if defined(__x86_64__)
#define KILN_ISA_NAMESPACE avx512
#define KILN_TARGET "avx2,fma,f16c,avx512f,avx512dq,avx512vl,avx512bw"
#define KILN_VECTOR_BYTES 64
#include "cpu/blocks/build.h"
#endif
