// The vector type, and the few operations that the compiler's vector syntax can't express.
#pragma once

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <class T>
inline constexpr int lanes = KILN_VECTOR_BYTES / sizeof(T);

template <class T, int count>
struct VectorOf {
  // NOLINTBEGIN(modernize-use-using): GCC drops the attributes from a dependent alias.
  typedef T Type __attribute__((vector_size(count * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(count * sizeof(T)), aligned(sizeof(T))));
  // NOLINTEND(modernize-use-using)
};
template <class T>
using Vec = typename VectorOf<T, lanes<T>>::Type;
template <class T>
using Integer = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
using Bits = Vec<Integer<Lane<V>>>;
template <class V>
inline constexpr bool is_single = sizeof(Lane<V>) == 4;

// Subtracting zero, unlike adding it, keeps the sign of a zero and so costs nothing.
template <class V>
KILN_INLINE V splat(Lane<V> x) {
  return x - V{};
}

// For the bits of floats, which may overflow in lanes whose results are not used.
template <class B>
KILN_INLINE B wrapping_difference(B a, B b) {
  using Unsigned = Vec<std::make_unsigned_t<Lane<B>>>;
  return (B)((Unsigned)a - (Unsigned)b);
}

template <class V, int... lane>
KILN_INLINE V numbered(std::integer_sequence<int, lane...>) {
  return V{static_cast<Lane<V>>(lane)...};
}
template <class V>
using LaneList = std::make_integer_sequence<int, sizeof(V) / sizeof(Lane<V>)>;
template <class V>
KILN_INLINE V lane_numbers() {
  return numbered<V>(LaneList<V>());
}

// Lane i of the result is lane Order::source(i, lanes) of a followed by b.
template <class Order, class V, int... lane>
KILN_INLINE V shuffled(V a, V b, std::integer_sequence<int, lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Order::source(lane, sizeof...(lane))...);
#else
  return __builtin_shuffle(a, b, Bits<V>{Order::source(lane, sizeof...(lane))...});
#endif
}
template <class Order, class V>
KILN_INLINE V shuffle(V a, V b) {
  return shuffled<Order>(a, b, LaneList<V>());
}

// Alternates the lanes of a and b, from their first or their second halves.
template <int half>
struct Zip {
  static constexpr int source(int lane, int count) {
    return half * count / 2 + lane / 2 + lane % 2 * count;
  }
};

template <class T>
KILN_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, lanes<T>>::Unaligned*>(from);
}
template <class T>
KILN_INLINE void store(T* to, Vec<T> x) {
  *reinterpret_cast<typename VectorOf<T, lanes<T>>::Unaligned*>(to) = x;
}

// These touch only the first `count` elements, count >= 1. Other lanes load as zero.
template <class T>
KILN_INLINE Vec<T> load(const T* from, Index count) {
  if (count >= lanes<T>) return load(from);
#if KILN_VECTOR_BYTES == 64
  const auto mask = static_cast<__mmask16>((1U << (count * sizeof(T) / 4)) - 1);
  return (Vec<T>)_mm512_maskz_loadu_ps(mask, from);
#elif KILN_VECTOR_BYTES == 32
  const auto mask = lane_numbers<Bits<Vec<T>>>() < static_cast<Integer<T>>(count);
  return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), (__m256i)mask);
#else
  Vec<T> x{};
  KILN_UNROLL
  for (int i = 0; i < lanes<T> - 1; ++i) {
    if (i < count) x[i] = from[i];
  }
  return x;
#endif
}

template <class T>
KILN_INLINE void store(T* to, Vec<T> x, Index count) {
  if (count >= lanes<T>) return store(to, x);
#if KILN_VECTOR_BYTES == 64
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << (count * sizeof(T) / 4)) - 1), (__m512)x);
#else
  // AVX2's masked store is very slow on AMD processors.
  KILN_UNROLL
  for (int i = 0; i < lanes<T> - 1; ++i) {
    if (i < count) to[i] = x[i];
  }
#endif
}

// Picks the intrinsic for this width and type.
#if KILN_VECTOR_BYTES == 64
#define KILN_X86(name, type) _mm512_##name##_##type
#elif KILN_VECTOR_BYTES == 32
#define KILN_X86(name, type) _mm256_##name##_##type
#else
#define KILN_X86(name, type) _mm_##name##_##type
#endif
#define KILN_BY_TYPE(single, twice, ...) \
  if constexpr (is_single<V>) {          \
    return single(__VA_ARGS__);          \
  } else {                               \
    return twice(__VA_ARGS__);           \
  }

template <class V>
KILN_INLINE V fused_madd(V a, V b, V c) {
#if KILN_VECTOR_BYTES > 16
  KILN_BY_TYPE(KILN_X86(fmadd, ps), KILN_X86(fmadd, pd), a, b, c)
#elif defined(__aarch64__)
  KILN_BY_TYPE(vfmaq_f32, vfmaq_f64, c, a, b)
#else
  return a * b + c;
#endif
}

template <class V>
KILN_INLINE V square_root(V x) {
#if KILN_VECTOR_BYTES == 64
  KILN_BY_TYPE(_mm512_maskz_sqrt_ps, _mm512_maskz_sqrt_pd, -1, x)
#elif defined(__x86_64__)
  KILN_BY_TYPE(KILN_X86(sqrt, ps), KILN_X86(sqrt, pd), x)
#elif defined(__aarch64__)
  KILN_BY_TYPE(vsqrtq_f32, vsqrtq_f64, x)
#else
  for (int i = 0; i < lanes<Lane<V>>; ++i) x[i] = std::sqrt(x[i]);
  return x;
#endif
}

template <class V>
KILN_INLINE bool any_above(V x, Lane<V> limit) {
#if KILN_VECTOR_BYTES == 64
  KILN_BY_TYPE(0 != _mm512_cmp_ps_mask, 0 != _mm512_cmp_pd_mask, x, splat<V>(limit), _CMP_GT_OQ)
#elif defined(__x86_64__)
  KILN_BY_TYPE(0 != KILN_X86(movemask, ps), 0 != KILN_X86(movemask, pd), (V)(x > limit))
#else
  bool found = false;
  for (int i = 0; i < lanes<Lane<V>>; ++i) found = found || x[i] > limit;
  return found;
#endif
}

// A NaN passes through.
template <class V>
KILN_INLINE V clamp(V x, Lane<V> low, Lane<V> high) {
#if KILN_VECTOR_BYTES == 64
  if constexpr (is_single<V>) {
    return _mm512_maskz_min_ps(-1, splat<V>(high), _mm512_maskz_max_ps(-1, splat<V>(low), x));
  }
#elif defined(__x86_64__)
  if constexpr (is_single<V>) {
    return KILN_X86(min, ps)(splat<V>(high), KILN_X86(max, ps)(splat<V>(low), x));
  }
#endif
  x = x < low ? splat<V>(low) : x;
  return x > high ? splat<V>(high) : x;
}

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
