// Each block owns a tile of the table and adds the updates that fall in it, in their order. Atomic
// additions would be quicker, but would not repeat.
#include "gpu/body.h"

namespace kiln::gpu {

Stage scatter_stage(const KernelSpec& spec, const Target& target) {
  const Shape& shape = spec.outputs[0].layout.shape;
  const Index length = spec.inputs[1].layout.shape[0];
  const Index columns = std::min(shape[1], block_threads);
  const Index across = ceil_div(shape[1], columns);
  // Indices are sifted this many at a time.
  constexpr Index sieve = 2048;
  const Index room =
      std::min<Index>(4096, (target.shared_bytes - 5 * sieve) / size_of(spec.outputs[0].dtype));
  const Index rows =
      std::clamp<Index>(shape[0] * across / (2 * target.processors), 1, room / columns);
  Stage stage{.kind = Stage::Kind::tiled,
              .work = element_count(shape) + length * shape[1],
              .blocks = ceil_div(shape[0], rows) * across};
  stage.print = [=, &spec](Context& context) {
    const DType dtype = spec.outputs[0].dtype;
    Resources& resources = context.resources;
    const Memory tile = resources.shared(dtype, rows * columns);
    // Its numbers are below 2^23.
    const Memory list = resources.shared(DType::f32, sieve);
    const Index width = common_width({shape[1]});
    return fill(
        R"(Ix top = block / $across * $rows;
Ix left = block % $across * $columns;
for (u32 i = THREAD; i < $rows * $columns; i += $threads) $tile[i] = AS($T, 0);
for (Ix first = 0u; first < $length; first += $sieve) {
  BARRIER;
  if (THREAD < $words) $marks[THREAD] = 0;
  BARRIER;
  Ix rows[$each];
  UNROLL for (u32 j = 0u; j < $each; ++j) {
    Ix at = first + j * $threads + THREAD;
    rows[j] = at < $length ? AS(Ix, $index) - top : $rows;
  }
  UNROLL for (u32 j = 0u; j < $each; ++j) {
    u32 at = j * $threads + THREAD;
    if (rows[j] < $rows) SET_BITS($marks, at / 32u, 1u << at % 32u);
  }
  BARRIER;
  if (THREAD <= $words) {
    i32 before = 0;
    for (u32 word = 0u; word < THREAD; ++word) before += COUNT_BITS($marks[word]);
    $starts[THREAD] = before;
  }
  BARRIER;
  UNROLL for (u32 j = 0u; j < $each; ++j) {
    u32 at = j * $threads + THREAD;
    if (rows[j] < $rows) {
      $list[$starts[at / 32u] + COUNT_BITS($marks[at / 32u] & ((1u << at % 32u) - 1u))] =
          AS(float, rows[j] * $sieve + at);
    }
  }
  BARRIER;
  u32 found = AS(u32, $starts[$words]);
  if (THREAD < $columns && left + THREAD < $table_columns) {
    for (u32 next = 0u; next < found; next += 16u) {
      $T given[16];
      UNROLL for (u32 j = 0u; j < 16u; ++j) {
        Ix from = first + AS(u32, $list[next + j < found ? next + j : next]) % $sieve;
        given[j] = $update;
      }
      UNROLL for (u32 j = 0u; j < 16u; ++j) {
        if (next + j < found) $tile[AS(u32, $list[next + j]) / $sieve * $columns + THREAD] += given[j];
      }
    }
  }
}
BARRIER;
for (u32 i = THREAD * $width; i < $rows * $columns; i += $threads * $width) {
  Ix row = top + i / $columns;
  Ix column = left + i % $columns;
  if (row >= $table_rows || column >= $table_columns) continue;
  $T value[$width];
  $load$body}
)",
        {{"T", type_name(dtype)},
         {"threads", block_threads},
         {"across", across},
         {"rows", rows},
         {"columns", columns},
         {"table_rows", shape[0]},
         {"table_columns", shape[1]},
         {"length", length},
         {"sieve", sieve},
         {"words", sieve / 32},
         {"each", sieve / block_threads},
         {"width", width},
         {"tile", tile.name},
         {"marks", resources.shared(DType::i32, sieve / 32).name},
         {"starts", resources.shared(DType::i32, sieve / 32 + 1).name},
         {"list", list.name},
         {"index", context.inputs[1].at("at")},
         {"update", context.inputs[0].at("from * " + Text(shape[1]) + " + left + THREAD")},
         {"load", load({"value"}, tile, "i", width)},
         {"body", Body(spec, context, width).whole(Position::in_rows(shape, "row", "column"))}});
  };
  return stage;
}

}  // namespace kiln::gpu
