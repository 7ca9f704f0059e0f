// The inner loops that are built once for each instruction set. Everything else in src/cpu plans
// blocks and threads, and reaches vector code only through this table.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/types.h"
#include "cpu/chains.h"

namespace kiln::cpu {

// Rows of contiguous elements. With `step` 0, each row is instead one vector of equal lanes.
template <class T>
struct Strip {
  T* data;
  Index row_stride;
  Index step;
};

inline constexpr int max_tile_rows = 8;
inline constexpr int max_tile_vectors = 4;

// The commonest ends of a layer, applied in registers: an addend, which may be null, then bounds.
template <class T>
struct Finish {
  const T* addend;
  Index addend_stride;
  T low;
  T high;
};

// c = a b + addend, for a few rows and vectors. Row r of a is read at
// a[r][segments[s] + i * a_step], for each segment s and i < depth.
template <class T>
struct Tile {
  const T* const* a;
  const Index* segments;
  Index segment_count;
  Index depth;
  Index a_step;
  // Whole vectors are read from each row.
  const T* b;
  Index b_stride;
  // May be null, or c itself.
  const T* addend;
  Index addend_stride;
  T* c;
  Index c_stride;
  // Columns in the last vector, from 1 to the number of lanes.
  Index last_lanes;
  // Memory to fetch meanwhile, `ahead_step` bytes for each step along k.
  const char* ahead;
  Index ahead_step;
  const Finish<T>* finish = nullptr;
};

// One row of pooling windows. Window x reads image[x * step + offsets[i]], `channels` at a time.
struct PoolRow {
  const Index* offsets;
  Index window;
  Index step;
  Index positions;
  Index channels;
};

// The elementwise part of one recurrent step, for some rows and some of the units.
template <class T>
struct CellStep {
  struct Rows {
    T* data;
    Index stride;
  };
  Index rows;
  Index columns;
  // The distance between gates.
  Index units;
  // What this step and the next one save; graph/recurrent.h gives the layout.
  Rows saved;
  Rows next;
  // Backward only: the gradients of h, of c (LSTM) or r h (GRU), and of the gates' sums.
  Rows state;
  Rows carried;
  Rows sums;
};

template <class T>
struct Routines {
  using Apply = void (*)(const Strip<T>* registers, const Wiring& wiring, Index rows,
                         Index columns);
  // Combines `in` into `out`, whose rows may coincide and whose step 0 means one element a row.
  using Fold = void (*)(const Strip<T>& in, const Strip<T>& out, Index rows, Index columns);
  // `rows` and `columns` describe `to`; a stride is the distance between rows in memory.
  using Move = void (*)(const T* from, Index from_stride, T* to, Index to_stride, Index rows,
                        Index columns);
  using CellRoutine = void (*)(const CellStep<T>&);

  Index lanes;
  int tile_vectors;
  // By the tile's width in vectors, less one.
  std::array<int, max_tile_vectors> tile_rows;
  // By width in vectors and by rows, each less one.
  std::array<std::array<void (*)(const Tile<T>&), max_tile_rows>, max_tile_vectors> tile;
  // Chains of multiply-adds on registers, to measure the processor's peak. Returns their flops.
  double (*spin)(Index rounds, T* sink);

  std::array<Apply, chains.size()> apply;
  Fold fold_add, fold_max, fold_min;
  Move copy, transpose;
  // Fills each row with one element of `from`, writing up to a vector past its `columns`.
  Move spread;
  // Adds `count` elements from each of `rows` rows to to[offsets[row]].
  void (*add_rows)(const T* from, Index from_stride, T* to, const Index* offsets, Index rows,
                   Index count);
  // f32 only. Each of `count` results is two numbers rounded to bf16: two neighbours from `first`,
  // or if there is a `second`, one from each.
  void (*pair)(const T* first, const T* second, T* to, Index count);
  void (*uniform)(std::uint64_t key, Index first, T* to, Index count);
  // to[row * to_stride + j] = columns[j][row] for j < count, while fetching the columns that
  // follow, up to `available`. False if a result is not finite.
  bool (*interleave)(const double* const* columns, Index count, Index available, Index rows, T* to,
                     Index to_stride);

  // Without `winners`, pooling averages.
  void (*pool)(const PoolRow& row, const T* image, T* pooled, T* winners);
  void (*unpool)(const PoolRow& row, const T* gradient, const T* winners, T* image, bool add);

  CellRoutine lstm, lstm_grad, gru_gates, gru_state, gru_state_grad, gru_gates_grad;
};

struct InferenceRoutines;

struct InstructionSet {
  const char* name;
  Routines<float> f32;
  Routines<double> f64;
  const InferenceRoutines* inference;
  // With tiles that multiply the results of `pair`; null if the processor has no such instruction.
  const Routines<float>* paired = nullptr;

  template <class T>
  const Routines<T>& of() const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return f32;
    } else {
      return f64;
    }
  }
};

// Those this processor can run, slowest first.
std::vector<const InstructionSet*> supported_instruction_sets();
// The fastest of them that the environment variable KILN_ISA allows.
const InstructionSet& chosen_instruction_set();

}  // namespace kiln::cpu
