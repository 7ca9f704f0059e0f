// The thread's floating-point control word.
#pragma once

#include <cstdint>

namespace kiln {

#if defined(__x86_64__)
inline constexpr std::uint64_t flush_denormals_bits = 0x8040;  // MXCSR's FTZ and DAZ
inline std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
inline constexpr std::uint64_t flush_denormals_bits = 1 << 24;  // FPCR's FZ
inline std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
inline constexpr std::uint64_t flush_denormals_bits = 0;
inline std::uint64_t float_mode() { return 0; }
inline void set_float_mode(std::uint64_t) {}
#endif

class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(std::uint64_t mode) : saved_(float_mode()) { set_float_mode(mode); }
  ~ScopedFloatMode() { set_float_mode(saved_); }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace kiln
