// What every processor of the architecture has: SSE2 on x86-64 and NEON on AArch64.
#define KILN_ISA_NAMESPACE baseline
#define KILN_VECTOR_BYTES 16
#if defined(__x86_64__)
#define KILN_ISA_NAME "sse2"
#define KILN_REGISTERS 16
#elif defined(__aarch64__)
#define KILN_ISA_NAME "neon"
#define KILN_REGISTERS 32
#else
#define KILN_ISA_NAME "generic"
#define KILN_REGISTERS 16
#endif
#include "cpu/kernels/build.h"
