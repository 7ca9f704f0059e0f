// Builds the routines for the instruction set that the including file describes, as
// cpu/kernels/build.h does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/blocks/routines.h"
#include "graph/elementwise.h"
#include "quant/half.h"

#include "cpu/kernels/target_begin.h"

#include "cpu/blocks/attend.h"
#include "cpu/blocks/dots.h"

#include "cpu/kernels/target_end.h"

namespace kiln::cpu::KILN_ISA_NAMESPACE {

template <class Layout>
constexpr BlockRoutines::ForBlocks routines_for() {
  constexpr quant::Format format = Layout::format;
  constexpr int safe = safe_words(format);
  BlockRoutines::ForBlocks found{unpack_panel<Layout>, block_tile<safe, format.group, tile_tokens>,
                                 block_tile<safe, format.group, 1>, nullptr};
  constexpr std::array<std::string_view, 6> usual{"q4_0", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_xs"};
  if constexpr (KILN_VECTOR_BYTES > 16 && std::ranges::count(usual, format.name) > 0)
    found.direct = direct_product<Layout>;
  return found;
}

constexpr BlockRoutines list_block_routines() {
  BlockRoutines table{block_lanes, round_units, {}, {}, {attend<1>, attend<2>}};
#define KILN_LAYOUT(name, ...) \
  table.blocks[layouts::name::format.code] = routines_for<layouts::name>();
#include "quant/layouts.h"
#undef KILN_LAYOUT
  const auto add = [&]<int code>() { table.floats[code] = {widen_floats<code>, dot_floats<code>}; };
  add.operator()<quant::types::f32.code>();
  add.operator()<quant::types::f16.code>();
  add.operator()<quant::types::bf16.code>();
  return table;
}

extern const BlockRoutines block_routines;
// NOLINTNEXTLINE(misc-definitions-in-headers)
constinit const BlockRoutines block_routines = list_block_routines();

}  // namespace kiln::cpu::KILN_ISA_NAMESPACE
