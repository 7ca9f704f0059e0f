// CUDA C++ for the names in target.h. Instructions are those of NVIDIA's PTX manual.
#include "gpu/cuda/cuda.h"
#include "gpu/source.h"

namespace kiln::gpu::cuda {
namespace {

constexpr const char* basics = R"(typedef unsigned u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define BLOCK blockIdx.x
#define THREAD threadIdx.x
#define AS(type, x) ((type)(x))
#define PRAGMA(words) _Pragma(#words)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(n) PRAGMA(unroll n)
#define BARRIER __syncthreads()
#define EXCHANGE(x, mask) __shfl_xor_sync(0xffffffffu, x, mask)
#define SET_BITS(shared, i, bits) atomicOr(&shared[i], (i32)(bits))
#define COUNT_BITS(x) __popc(x)
#define BITS_OF __float_as_uint
#define FROM_BITS __uint_as_float
extern __shared__ __align__(128) char shared_memory[];
// With bytes counted in 32 bits, the constant part of an index becomes part of the instruction.
template <class T, u32 at> struct Shared {
  T* operator+(u32 i) const { return (T*)(shared_memory + (at + i * (u32)sizeof(T))); }
  T& operator[](u32 i) const { return *(*this + i); }
};

template <int n, class T> struct alignas(n * sizeof(T) < 16 ? n * sizeof(T) : 16) Run { T x[n]; };
template <int n, class T> __forceinline__ void load(T* to, const T* from) {
  const Run<n, T> run = *(const Run<n, T>*)from;
  UNROLL for (int i = 0; i < n; ++i) to[i] = run.x[i];
}
template <int n, class T> __forceinline__ void store(const T* from, T* to) {
  Run<n, T> run;
  UNROLL for (int i = 0; i < n; ++i) run.x[i] = from[i];
  *(Run<n, T>*)to = run;
}
#define LOAD(n, array, i, memory, at) load<n>(array + (i), memory + (at))
#define STORE(n, array, i, memory, at) store<n>(array + (i), memory + (at))
)";

constexpr const char* fetches =
    R"(template <int n, class T> __forceinline__ void fetch(T* to, const T* from, bool valid) {
#ifndef __CUDA_ARCH__
  *(Run<n, T>*)to = valid ? *(const Run<n, T>*)from : Run<n, T>{};
#else
  const u32 near = (u32)__cvta_generic_to_shared(to);
  const u32 bytes = valid ? n * sizeof(T) : 0;
  if (n * sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(near), "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(near), "l"(from), "r"(bytes),
                 "n"(n * sizeof(T)));
  }
#endif
}
#define FETCH(n, shared, i, memory, at, valid) \
  fetch<n>(shared + (i), memory + (valid ? at : 0), valid)
#if __CUDA_ARCH__ >= 800
#define FETCHES_END asm volatile("cp.async.commit_group;" ::: "memory")
#define FETCHES_WAIT(n) asm volatile("cp.async.wait_group %0;" ::"n"(n) : "memory")
#define FORESEE(element) asm volatile("prefetch.global.L2 [%0];" ::"l"(&element))
#else
#define FORESEE(element)
#define FETCHES_END
#define FETCHES_WAIT(n)
#endif
)";

// atomicInc() wraps to zero at the last block, which leaves the counter ready for the next launch.
constexpr const char* tickets =
    R"(__forceinline__ bool last_of(u32 blocks, i32* counter, i32* last) {
  BARRIER;
  if (THREAD == 0) {
    __threadfence();
    *last = atomicInc((u32*)counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  BARRIER;
  const bool answer = *last != 0;
  BARRIER;
  return answer;
}
#define LAST_OF(n, counter, i, shared) last_of(n, counter + (i), shared + 0)
)";

constexpr const char* narrow_numbers = R"(#ifdef __CUDA_ARCH__
__forceinline__ float FROM_HALF(u32 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
  return x;
}
__forceinline__ u32 TO_HALF(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif
__forceinline__ i32 DOT_BYTES(i32 a, i32 b, i32 c) {
#if __CUDA_ARCH__ >= 610
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
#else
  for (int i = 0; i < 32; i += 8) c += (signed char)(a >> i) * (signed char)(b >> i);
#endif
  return c;
}
)";

constexpr const char* matrix_units = R"(#if __CUDA_ARCH__ >= 800
__forceinline__ u32 OPERAND_tf32(float x) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return bits;
}
#define OPERAND(type)                                                          \
  __forceinline__ u32 OPERAND_##type(float x, float y) {                       \
    u32 bits;                                                                 \
    asm("cvt.rn." #type "x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y));  \
    return bits;                                                              \
  }
OPERAND(bf16) OPERAND(f16)
#define OPERAND_f64(x) AS(double, x)
#define MULTIPLY(form, C, A, c, i, a, j, b, k)                                                \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "              \
      "{%0, %1, %2, %3};"                                                                     \
      : C(c[i]), C(c[i + 1]), C(c[i + 2]), C(c[i + 3])                                        \
      : A(a[j]), A(a[j + 1]), A(a[j + 2]), A(a[j + 3]), A(b[k]), A(b[k + 1]))
#define MULTIPLY_tf32(...) MULTIPLY("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", "r", __VA_ARGS__)
#define MULTIPLY_bf16(...) MULTIPLY("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", "r", __VA_ARGS__)
#define MULTIPLY_f16(...) MULTIPLY("m16n8k16.row.col.f32.f16.f16.f32", "+f", "r", __VA_ARGS__)
#define MULTIPLY_f64(...) MULTIPLY("m16n8k8.row.col.f64.f64.f64.f64", "+d", "d", __VA_ARGS__)
#endif
)";

}  // namespace

// A kernel may be launched while the one before it still runs, and waits for that one here.
std::string dialect(const KernelParts& kernel, const Target& /*target*/) {
  std::string list;
  for (const auto& [name, dtype, written] : kernel.parameters)
    list += text(list.empty() ? "" : ", ", written ? "" : "const ", type_name(dtype), "* ", name);
  std::string shared;
  for (const SharedArray& array : kernel.shared)
    shared += text("const Shared<", type_name(array.dtype), ", ", array.offset, "> ", array.name,
                   "{};\n");
  return text(basics, kernel.uses("FETCH") ? fetches : "", kernel.uses("LAST_OF") ? tickets : "",
              kernel.uses("_HALF") || kernel.uses("DOT_BYTES") ? narrow_numbers : "",
              kernel.uses("MULTIPLY") ? matrix_units : "", kernel.functions,
              "extern \"C\" __global__ void __launch_bounds__(", block_threads, ", ",
              kernel.resident_blocks, ") run(", list, R"() {
#if __CUDA_ARCH__ >= 900
asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
)",
              shared, kernel.body, "}\n");
}

}  // namespace kiln::gpu::cuda
