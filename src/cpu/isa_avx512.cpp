#if defined(__x86_64__)
#define KILN_ISA_NAMESPACE avx512
#define KILN_ISA_NAME "avx512"
#define KILN_TARGET "avx2,fma,avx512f,avx512dq,avx512vl,avx512bw"
#define KILN_VECTOR_BYTES 64
#define KILN_REGISTERS 32
#include "cpu/kernels/build.h"

namespace kiln::cpu::avx512 {

constexpr Routines<float> paired_routines = routines<float, Terms::bf16>();
extern const InstructionSet with_bf16;
constinit const InstructionSet with_bf16{KILN_ISA_NAME, routines<float>(), routines<double>(),
                                         &inference, &paired_routines};

}  // namespace kiln::cpu::avx512
#endif
