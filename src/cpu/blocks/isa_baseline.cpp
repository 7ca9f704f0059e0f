// What every processor of the architecture has: SSE2 on x86-64 and NEON on AArch64.
#define KILN_ISA_NAMESPACE baseline
#define KILN_VECTOR_BYTES 16
#include "cpu/blocks/build.h"
