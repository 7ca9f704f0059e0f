// CUDA C++'s built-in names for a host compiler. The emulator puts this before each kernel.
#pragma once

namespace emulated {
struct Coordinates {
  unsigned x, y, z;
};
extern Coordinates block;
extern Coordinates thread;
extern Coordinates grid_size;
extern Coordinates block_size;
// Ruins the current context, as a bad address would.
void fault();
void meet_block();
// Gives this thread's bytes to its warp, and returns all 32 threads' slots of 32 bytes.
const char* meet_warp(const void* mine, int bytes);

template <class T>
T& next_parameter(void**& parameters) {
  return *static_cast<T*>(*parameters++);
}
template <class... Parameters>
void call(void (*kernel)(Parameters...), void** parameters) {
  // Braces fix the order of evaluation.
  struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  } const call{kernel, next_parameter<Parameters>(parameters)...};
}
template <class... Parameters>
const int* sizes_of(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)..., 0};  // NOLINT(bugprone-sizeof-expression)
  return sizes;
}
}  // namespace emulated

#ifdef EMULATED_KERNEL
#define EMULATED_ENTRY(name)                                          \
  extern "C" void enter_##name(void** p) { emulated::call(name, p); } \
  extern "C" const int* sizes_##name() { return emulated::sizes_of(name); }
#define gridDim emulated::grid_size
#define blockDim emulated::block_size
#define __trap emulated::fault
#define __device__
#define blockIdx emulated::block
#define threadIdx emulated::thread
#define __syncthreads emulated::meet_block
#define __threadfence()
#define __global__
#define __shared__
#define __align__(n) __attribute__((aligned(n)))
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define FROM_HALF(bits) (float)__builtin_bit_cast(_Float16, (unsigned short)(bits))
#define TO_HALF HALF_BITS
#define __popc __builtin_popcount

#define UNARY(name)                                             \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
// clang-format off
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(sin)
UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh)
UNARY(acosh) UNARY(atanh) UNARY(tgamma) UNARY(lgamma) UNARY(erfc) UNARY(floor) UNARY(round)
UNARY(nearbyint) UNARY(erf) UNARY(rint)
inline double pow(double x, double y) { return __builtin_pow(x, y); }
// clang-format on
inline double fmax(double x, double y) { return __builtin_fmax(x, y); }
inline double fmin(double x, double y) { return __builtin_fmin(x, y); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline double fmod(double x, double y) { return __builtin_fmod(x, y); }

inline void atomicOr(int* to, int bits) { *to |= bits; }
inline unsigned atomicInc(unsigned* to, unsigned most) {
  const unsigned old = *to;
  *to = old >= most ? 0 : old + 1;
  return old;
}
template <class T>
T __shfl_xor_sync(unsigned, T x, int mask) {
  return *(const T*)(emulated::meet_warp(&x, sizeof x) + ((threadIdx.x % 32) ^ mask) * 32);
}

// mma.sync, with the fragments that the PTX manual gives.
inline unsigned rounded(float x, int dropped) {
  return (__builtin_bit_cast(unsigned, x) + (1U << (dropped - 1))) >> dropped << dropped;
}
#define OPERAND_tf32(x) rounded(x, 13)
#define OPERAND_bf16(x, y) (rounded(x, 16) >> 16 | rounded(y, 16))
#define HALF_BITS(x) (unsigned)__builtin_bit_cast(unsigned short, (_Float16)(x))
#define OPERAND_f16(x, y) (HALF_BITS(x) | HALF_BITS(y) << 16)
inline void multiply(int packed, bool f16, float* c, const unsigned* a, const unsigned* b) {
  const unsigned mine[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const auto* all = (const unsigned(*)[8])emulated::meet_warp(mine, sizeof mine);
  const auto part = [=](unsigned bits, int half) {
    if (f16) return (float)__builtin_bit_cast(_Float16, (unsigned short)(bits >> 16 * half));
    return __builtin_bit_cast(float,
                              packed == 1 ? bits : (half == 0 ? bits << 16 : bits >> 16 << 16));
  };
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8 * packed; ++k) {
      const int word = k / packed;
      c[i] += part(all[lane / 4 * 4 + word % 4][i / 2 + word / 4 * 2], k % packed) *
              part(all[(lane % 4 * 2 + i % 2) * 4 + word % 4][4 + word / 4], k % packed);
    }
  }
}
#define OPERAND_f64(x) (double)(x)
inline void multiply(double* c, const double* a, const double* b) {
  double left[32][4];
  __builtin_memcpy(left, emulated::meet_warp(a, 32), sizeof left);
  const auto* right = (const double(*)[4])emulated::meet_warp(b, 16);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k)
      c[i] += left[lane / 4 * 4 + k % 4][i / 2 + k / 4 * 2] *
              right[(lane % 4 * 2 + i % 2) * 4 + k % 4][k / 4];
  }
}
#define MULTIPLY_f64(c, i, a, j, b, k) multiply(c + i, a + j, b + k)
#define MULTIPLY_tf32(c, i, a, j, b, k) multiply(1, false, c + i, a + j, b + k)
#define MULTIPLY_bf16(c, i, a, j, b, k) multiply(2, false, c + i, a + j, b + k)
#define MULTIPLY_f16(c, i, a, j, b, k) multiply(2, true, c + i, a + j, b + k)
#endif
