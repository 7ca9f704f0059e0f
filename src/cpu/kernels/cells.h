// The elementwise parts of LSTM and GRU steps, forward and backward.
#pragma once

#include "cpu/kernels/math.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

// One vector of units in one row. Each array is a run of blocks, `units` apart.
template <class T>
struct Units {
  Index units;
  Index count;
  T* saved;
  T* next;
  T* state;
  T* carried;
  T* sums;

  KILN_INLINE Vec<T> get(const T* array, int block = 0) const {
    return load(array + block * units, count);
  }
  KILN_INLINE void put(T* array, int block, Vec<T> x) const {
    store(array + block * units, x, count);
  }
};

template <class T, class Step>
void each_unit(const CellStep<T>& shared) {
  const CellStep<T> step = shared;
  for (Index row = 0; row < step.rows; ++row) {
    for (Index unit = 0; unit < step.columns; unit += lanes<T>) {
      Units<T> at{step.units,
                  lanes<T>,
                  step.saved.data + row * step.saved.stride + unit,
                  step.next.data + row * step.next.stride + unit,
                  step.state.data + row * step.state.stride + unit,
                  step.carried.data + row * step.carried.stride + unit,
                  step.sums.data + row * step.sums.stride + unit};
      if (step.columns - unit >= lanes<T>) {
        Step::run(at);
      } else {
        at.count = step.columns - unit;
        Step::run(at);
      }
    }
  }
}

// Saved blocks: i f g o c h.
struct Lstm {
  template <class T>
  KILN_INLINE static void run(const Units<T>& u) {
    const auto i = vector_sigmoid(u.get(u.saved, 0));
    const auto f = vector_sigmoid(u.get(u.saved, 1));
    const auto g = vector_tanh(u.get(u.saved, 2));
    const auto o = vector_sigmoid(u.get(u.saved, 3));
    const auto c = fused_madd(i, g, f * u.get(u.saved, 4));
    u.put(u.saved, 0, i);
    u.put(u.saved, 1, f);
    u.put(u.saved, 2, g);
    u.put(u.saved, 3, o);
    u.put(u.next, 4, c);
    u.put(u.next, 5, o * vector_tanh(c));
  }
};

struct LstmGrad {
  template <class T>
  KILN_INLINE static void run(const Units<T>& u) {
    const auto i = u.get(u.saved, 0);
    const auto f = u.get(u.saved, 1);
    const auto g = u.get(u.saved, 2);
    const auto o = u.get(u.saved, 3);
    const auto c = u.get(u.saved, 4);
    const auto shown = vector_tanh(u.get(u.next, 4));
    const auto dh = u.get(u.state);
    const auto dc = fused_madd(dh * o, 1 - shown * shown, u.get(u.carried));
    u.put(u.sums, 0, dc * g * (i * (1 - i)));
    u.put(u.sums, 1, dc * c * (f * (1 - f)));
    u.put(u.sums, 2, dc * i * (1 - g * g));
    u.put(u.sums, 3, dh * shown * (o * (1 - o)));
    u.put(u.carried, 0, dc * f);
  }
};

// Saved blocks: z r n rh h.
struct GruGates {
  template <class T>
  KILN_INLINE static void run(const Units<T>& u) {
    const auto z = vector_sigmoid(u.get(u.saved, 0));
    const auto r = vector_sigmoid(u.get(u.saved, 1));
    u.put(u.saved, 3, r * u.get(u.saved, 4));
    u.put(u.saved, 0, z);
    u.put(u.saved, 1, r);
  }
};

struct GruState {
  template <class T>
  KILN_INLINE static void run(const Units<T>& u) {
    const auto h = u.get(u.saved, 4);
    const auto n = vector_tanh(u.get(u.saved, 2));
    u.put(u.next, 4, fused_madd(u.get(u.saved, 0), n - h, h));
    u.put(u.saved, 2, n);
  }
};

struct GruStateGrad {
  template <class T>
  KILN_INLINE static void run(const Units<T>& u) {
    const auto z = u.get(u.saved, 0);
    const auto n = u.get(u.saved, 2);
    const auto dh = u.get(u.state);
    u.put(u.sums, 0, dh * (n - u.get(u.saved, 4)) * (z * (1 - z)));
    u.put(u.sums, 2, dh * z * (1 - n * n));
    u.put(u.state, 0, dh * (1 - z));
  }
};

struct GruGatesGrad {
  template <class T>
  KILN_INLINE static void run(const Units<T>& u) {
    const auto r = u.get(u.saved, 1);
    const auto reset = u.get(u.carried);
    const auto dh = fused_madd(reset, r, u.get(u.state));
    u.put(u.sums, 1, reset * u.get(u.saved, 4) * (r * (1 - r)));
    u.put(u.state, 0, dh);
  }
};

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
