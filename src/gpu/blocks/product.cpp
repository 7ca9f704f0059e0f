// A product with a few rows of activations, which takes as long as reading the weights does. A team
// of threads shares the depth of two rows of weights.
#include <bit>

#include "gpu/blocks/blocks.h"

namespace kiln::gpu {
namespace {

constexpr Index team_rows = 2;

// The first word of run `run` for a unit.
std::string rounded_at(Index units, const std::string& token, const std::string& unit,
                       const std::string& run) {
  return fill("((($token) * 3u + $run) * 2u + ($unit) % 2u) * $pairs * 4u + ($unit) / 2u * 4u",
              {{"token", token}, {"unit", unit}, {"run", run}, {"pairs", ceil_div(units, 2)}});
}

// Neighbouring units share their scales, and often their bytes, so a thread takes two.
std::string block_terms(const quant::Rows& weights, const RowReader& reader, const Memory& x) {
  const quant::Format& format = *weights.format;
  const Index units = weights.width() / quant::unit_size;
  const std::string least =
      format.has_least ? "least[g]" : "scale[g] * " + literal(format.zero, DType::f32);
  return fill(
      R"(UNROLL for (u32 parity = 0u; parity < 2u; ++parity) {
u32 unit = 2u * part + parity;
if ($absent) continue;
$unpack UNROLL for (u32 t = 0u; t < TOGETHER; ++t) {
  i32 x[12];
  UNROLL for (u32 run = 0u; run < 3u; ++run) { $load }
  float term = 0.0f;
  UNROLL for (u32 g = 0u; g < $groups; ++g) {
    i32 products = 0;
    UNROLL for (u32 v = 0u; v < 8u / $groups; ++v)
      products = DOT_BYTES(AS(i32, c[4u * g + v]), x[4u * g + v], products);
    term += scale[g] * AS(float, products)$shift;
  }
  sums[r * TOGETHER + t] += term * FROM_BITS(AS(u32, x[8]));
}
}
)",
      {{"absent", units % 2 == 0 ? "false" : "unit >= " + Text(units)},
       {"unpack", reader.unpack("starts[r]", "unit")},
       {"load", load({"x", "4u * run"}, x, rounded_at(units, "tokens[t]", "unit", "run"), 4)},
       {"groups", quant::unit_size / format.group},
       {"shift", format.largest == 0 ? ""
                                     : " - " + least + " * FROM_BITS(AS(u32, x[" +
                                           (format.group == 16 ? "9u + g" : "11u") + "]))"}});
}

std::string float_terms(const quant::Rows& weights, const RowReader& reader, const Memory& x) {
  const Index width = common_width({reader.piece()});
  return reader.decode("starts[r]", "part") +
         fill(R"(UNROLL for (u32 t = 0u; t < TOGETHER; ++t) {
  float x[$piece];
  UNROLL for (u32 v = 0u; v < $piece; v += $width) { $load }
  UNROLL for (u32 v = 0u; v < $piece; ++v) sums[r * TOGETHER + t] += value[v] * x[v];
}
)",
              {{"piece", reader.piece()},
               {"width", width},
               {"load", load({"x", "v"}, x,
                             "tokens[t] * " + Text(weights.width()) + " + part * " +
                                 Text(reader.piece()) + " + v",
                             width)}});
}

}  // namespace

Stage round_units_stage(const KernelSpec& spec) {
  const Index items = spec.inputs[0].layout.shape[0];
  const Index units = items / spec.outputs[0].layout.shape[0];
  Stage stage{
      .work = items * quant::unit_size, .items = items, .grain = 32, .ordered_axes = {1, 0}};
  stage.print = [=](Context& context) {
    return fill(
        R"(for (Ix item = block * $share + THREAD; item < (block + 1u) * $share && item < $items; item += $threads) {
float numbers[32];
UNROLL for (u32 v = 0u; v < 32u; v += 4u) { $load }
u32 bytes[8];
$round i32 words[12];
i32 totals[2];
totals[0] = 0;
totals[1] = 0;
UNROLL for (u32 v = 0u; v < 8u; ++v) {
  words[v] = AS(i32, bytes[v]);
  totals[v / 4u] = DOT_BYTES(words[v], 0x01010101, totals[v / 4u]);
}
words[8] = AS(i32, BITS_OF(scale));
words[9] = AS(i32, BITS_OF(AS(float, totals[0])));
words[10] = AS(i32, BITS_OF(AS(float, totals[1])));
words[11] = AS(i32, BITS_OF(AS(float, totals[0] + totals[1])));
UNROLL for (u32 run = 0u; run < 3u; ++run) { $store }
}
)",
        {{"share", context.share},
         {"items", items},
         {"threads", block_threads},
         {"load", load({"numbers", "v"}, context.inputs[0], "item * 32u + v", 4)},
         {"round", round_to_bytes("0u")},
         {"store",
          store({"words", "4u * run"}, context.outputs[0],
                rounded_at(units, "item / " + Text(units), "item % " + Text(units), "run"), 4)}});
  };
  return stage;
}

Stage block_product_stage(const KernelSpec& spec) {
  const quant::Rows weights = quant::Rows::of(spec.node);
  const Index tokens = spec.outputs[0].layout.shape[0];
  const Index rows = weights.layout.shape[2];
  const bool chooses = count(spec.inputs) == 3;
  const Index together = chooses ? 1 : std::min<Index>(tokens, 4);
  const Index groups = ceil_div(tokens, together);
  const auto team = static_cast<Index>(
      std::bit_floor<std::uint64_t>(std::clamp<Index>(weights.width() / 64, 4, 32)));
  const Index block_rows = block_threads / team * team_rows;
  Stage stage{.kind = Stage::Kind::tiled,
              .work = stored_bytes(spec),
              .blocks = ceil_div(rows, block_rows) * groups,
              .resident_blocks = together == 1 ? 3 : 2};
  stage.print = [=](Context& context) {
    const RowReader reader(weights, context.inputs[0], context.resources);
    const bool blocks = weights.format->is_quantized();
    const Index sums = team_rows * together;
    const Index parts = ceil_div(weights.width(), blocks ? 64 : reader.piece());
    return fill(
        R"(#define TOGETHER $together
Ix top = block / $groups * $block_rows;
Ix tokens[$together];
UNROLL for (u32 t = 0u; t < $together; ++t) {
  tokens[t] = block % $groups * $together + t;
  if (tokens[t] >= $tokens) tokens[t] = 0u;
}
u32 matrix = AS(u32, $choice);
bool found = matrix < $matrices;
Ix starts[$team_rows];
UNROLL for (u32 r = 0u; r < $team_rows; ++r) {
  Ix row = top + THREAD / $team * $team_rows + r;
  starts[r] = $start;
}
float sums[$sums];
UNROLL for (u32 i = 0u; i < $sums; ++i) sums[i] = 0.0f;
UNROLL_BY(2) for (u32 turn = 0u; turn < $turns; ++turn) {
  u32 part = turn * $team + THREAD % $team;
  if ($present) {
  UNROLL for (u32 r = 0u; r < $team_rows; ++r) {
  $terms}
  }
}
UNROLL for (u32 i = 0u; i < $sums; ++i)
  $partials[(THREAD / $team * $sums + i) * ($team + 1u) + THREAD % $team] = sums[i];
BARRIER;
for (u32 i = THREAD; i < $block_rows * $together; i += $threads) {
  float value[1];
  value[0] = 0.0f;
  UNROLL for (u32 j = 0u; j < $team; ++j) value[0] += $partials[i * ($team + 1u) + j];
  if (!found) value[0] = 0.0f;
  Ix row = top + i / $together;
  Ix token = block % $groups * $together + i % $together;
  if (row < $rows && token < $tokens) { $store }
}
#undef TOGETHER
)",
        {{"together", together},
         {"groups", groups},
         {"tokens", tokens},
         {"rows", rows},
         {"block_rows", block_rows},
         {"team", team},
         {"team_rows", team_rows},
         {"threads", block_threads},
         {"sums", sums},
         {"turns", ceil_div(parts, team)},
         {"present", parts % team == 0 ? "true" : "part < " + Text(parts)},
         {"matrices", weights.layout.shape[1]},
         {"choice", chooses ? context.inputs[2].at("tokens[0]") : "0u"},
         {"start",
          row_start(weights, "0u", "found ? matrix : 0u", "row < " + Text(rows) + " ? row : top")},
         {"terms", (blocks ? block_terms : float_terms)(weights, reader, context.inputs[1])},
         {"partials",
          context.resources.shared(DType::f32, block_rows * together * (team + 1)).name},
         {"store", store({"value"}, context.outputs[0], "token * " + Text(rows) + " + row", 1)}});
  };
  return stage;
}

}  // namespace kiln::gpu
