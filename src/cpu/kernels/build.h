// Builds the routines for the instruction set that the including file describes. Outside headers
// come before the target changes, so no function shared with other files gets newer instructions.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/random.h"
#include "cpu/inference_routines.h"
#include "graph/recurrent.h"

#include "cpu/kernels/target_begin.h"

#include "cpu/kernels/cells.h"
#include "cpu/kernels/channels.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/movement.h"
#include "cpu/kernels/pooling.h"
#include "cpu/kernels/tile.h"
#include "cpu/kernels/winograd.h"

#include "cpu/kernels/target_end.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

using TileShapes = std::make_integer_sequence<int, max_tile_rows * max_tile_vectors>;

template <Terms terms, class T, int... shape>
constexpr void list_tiles(Routines<T>& table, std::integer_sequence<int, shape...>) {
  const auto list = [&]<int vectors, int rows>() {
    table.tile_rows[vectors - 1] = rows_for(vectors);
    if constexpr (vectors <= tile_vectors && rows <= rows_for(vectors)) {
      table.tile[vectors - 1][rows - 1] = multiply_tile<T, rows, vectors, terms>;
    }
  };
  (list.template operator()<shape / max_tile_rows + 1, shape % max_tile_rows + 1>(), ...);
}

template <class T, Terms terms = Terms::floats>
constexpr Routines<T> routines() {
  Routines<T> table{};
  table.lanes = lanes<T>;
  table.tile_vectors = tile_vectors;
  list_tiles<terms>(table, TileShapes());
  table.spin = spin<T>;
  [&]<std::size_t... chain>(std::index_sequence<chain...>) {
    table.apply = {apply_chain<T, chain>...};
  }
  (std::make_index_sequence<chains.size()>());
  table.fold_add = fold<T, Fn::add>;
  table.fold_max = fold<T, Fn::max>;
  table.fold_min = fold<T, Fn::min>;
  table.copy = copy_rows<T>;
  table.transpose = transpose_rows<T>;
  table.spread = spread<T>;
  table.add_rows = add_rows<T>;
  if constexpr (std::is_same_v<T, float>) table.pair = pair;
  table.uniform = fill_uniform<T>;
  table.interleave = interleave<T>;
  table.pool = pool<T>;
  table.unpool = unpool<T>;
  table.lstm = each_unit<T, Lstm>;
  table.lstm_grad = each_unit<T, LstmGrad>;
  table.gru_gates = each_unit<T, GruGates>;
  table.gru_state = each_unit<T, GruState>;
  table.gru_state_grad = each_unit<T, GruStateGrad>;
  table.gru_gates_grad = each_unit<T, GruGatesGrad>;
  return table;
}

template <int... form>
constexpr InferenceRoutines inference_routines(std::integer_sequence<int, form...>) {
  Routines<float> integers{};
  list_tiles<Terms::integers>(integers, TileShapes());
  return {over_channels<Fn::madd>,
          over_channels<Fn::add>,
          over_channels<Fn::max>,
          {{{transform<form, Stage::to_points>, transform<form, Stage::from_points>,
             transform<form, Stage::finish>}...}},
          pair_integers,
          integers.tile};
}
inline constexpr InferenceRoutines inference =
    inference_routines(std::make_integer_sequence<int, winograd_forms.size()>());

// A constant, so that loading the library runs none of this set's instructions.
extern const InstructionSet instruction_set;
// NOLINTNEXTLINE(misc-definitions-in-headers)
constinit const InstructionSet instruction_set{KILN_ISA_NAME, routines<float>(), routines<double>(),
                                               &inference};

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
