// Reading and writing stored rows.
#include "gpu/blocks/blocks.h"

namespace kiln::gpu {
namespace {

// A thread encodes whole words, so it may need two halves or two blocks. 0 for a format that only
// the host encodes.
Index encoded_together(const quant::Format& format) {
  if (!format.is_quantized()) return 4 / format.block_bytes;
  const std::string_view name = format.name;
  return name == "q4_K" ? 256 : (name == "q8_0" || name == "q4_0" ? 64 : 0);
}

// As round_to_bytes(), for q4_0.
std::string round_to_nibbles(const std::string& first) {
  return fill(R"(float extreme = 0.0f;
UNROLL for (u32 v = 0u; v < 32u; ++v) {
  if (!(fabs(numbers[$first + v]) <= fabs(extreme)) && extreme == extreme) extreme = numbers[$first + v];
}
float scale = extreme / -8.0f;
float reciprocal = fabs(scale) < 1e-37f ? 0.0f : 1.0f / scale;
UNROLL for (u32 v = 0u; v < 4u; ++v) bytes[v] = 0u;
UNROLL for (u32 v = 0u; v < 32u; ++v) {
  u32 code = AS(u32, numbers[$first + v] * reciprocal + 8.5f);
  bytes[v % 16u / 4u] |= (code > 15u ? 15u : code) << (v % 4u * 8u + v / 16u * 4u);
}
)",
              {{"first", first}});
}

// Each group's range sets its scale, with none of the host's search.
constexpr const char* q4_k_encoding = R"(float lows[8];
float spans[8];
float stride = 0.0f;
float drop = 0.0f;
UNROLL for (u32 g = 0u; g < 8u; ++g) {
  float high = numbers[32u * g];
  lows[g] = 0.0f;
  UNROLL for (u32 v = 32u * g; v < 32u * g + 32u; ++v) {
    high = numbers[v] > high || numbers[v] != numbers[v] ? numbers[v] : high;
    lows[g] = -numbers[v] > lows[g] ? -numbers[v] : lows[g];
  }
  spans[g] = (high + lows[g]) / 15.0f;
  stride = spans[g] > stride || spans[g] != spans[g] ? spans[g] : stride;
  drop = lows[g] > drop ? lows[g] : drop;
}
UNROLL for (u32 v = 0u; v < 36u; ++v) words[v] = 0;
words[0] = AS(i32, TO_HALF(stride / 63.0f) | TO_HALF(drop / 63.0f) << 16u);
UNROLL for (u32 g = 0u; g < 8u; ++g) {
  u32 scale = stride > 1e-37f ? AS(u32, spans[g] / stride * 63.0f + 0.5f) : 0u;
  u32 least = drop > 1e-37f ? AS(u32, lows[g] / drop * 63.0f + 0.5f) : 0u;
  words[1] |= AS(i32, (g < 4u ? scale : scale >> 4u << 6u) << g % 4u * 8u);
  words[2] |= AS(i32, (g < 4u ? least : least >> 4u << 6u) << g % 4u * 8u);
  if (g >= 4u) words[3] |= AS(i32, ((scale & 15u) | (least & 15u) << 4u) << g % 4u * 8u);
  float size = FROM_HALF(AS(u32, words[0])) * AS(float, scale);
  float shift = FROM_HALF(AS(u32, words[0]) >> 16u) * AS(float, least);
  float reciprocal = size > 0.0f ? 1.0f / size : 0.0f;
  UNROLL for (u32 v = 0u; v < 32u; ++v) {
    float level = (numbers[32u * g + v] + shift) * reciprocal + 0.5f;
    u32 code = level > 15.0f ? 15u : (level > 0.0f ? AS(u32, level) : 0u);
    words[4u + g / 2u * 8u + v / 4u] |= AS(i32, code << (v % 4u * 8u + g % 2u * 4u));
  }
}
)";

// From `numbers` to `words`.
std::string encoding(const quant::Format& format) {
  if (&format == &quant::types::f32) return "words[0] = numbers[0];\n";
  if (&format == &quant::types::f16)
    return "words[0] = AS(i32, TO_HALF(numbers[0]) | TO_HALF(numbers[1]) << 16u);\n";
  if (&format == &quant::types::bf16) {
    return R"(words[0] = 0;
UNROLL for (u32 v = 0u; v < 2u; ++v) {
  u32 bits = BITS_OF(numbers[v]);
  bits = (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16u & 1u)) >> 16u;
  words[0] |= AS(i32, bits << 16u * v);
}
)";
  }
  if (format.block_size == 256) return q4_k_encoding;
  const auto round = format.largest == 0 ? round_to_bytes : round_to_nibbles;
  return fill(
      R"(u32 bytes[8];
u32 carried;
{
$first carried = TO_HALF(scale);
UNROLL for (u32 v = 0u; v < $length; ++v) {
  words[v] = AS(i32, carried | bytes[v] << 16u);
  carried = bytes[v] >> 16u;
}
}
$second words[$length] = AS(i32, carried | TO_HALF(scale) << 16u);
UNROLL for (u32 v = 0u; v < $length; ++v) words[$length + 1u + v] = AS(i32, bytes[v]);
)",
      {{"first", round("0u")}, {"second", round("32u")}, {"length", format.block_bytes / 4}});
}

}  // namespace

// Comparing bits lets a NaN reach the scale.
std::string round_to_bytes(const std::string& first) {
  return fill(R"(u32 largest = 0u;
UNROLL for (u32 v = 0u; v < 32u; ++v) {
  u32 size = BITS_OF(numbers[$first + v]) & 0x7fffffffu;
  largest = size > largest ? size : largest;
}
float scale = FROM_BITS(largest) / 127.0f;
float reciprocal = scale < 1e-37f ? 0.0f : 1.0f / scale;
UNROLL for (u32 v = 0u; v < 8u; ++v) bytes[v] = 0u;
UNROLL for (u32 v = 0u; v < 32u; ++v)
  bytes[v / 4u] |= (BITS_OF(numbers[$first + v] * reciprocal + 12582912.0f) & 255u) << v % 4u * 8u;
)",
              {{"first", first}});
}

Stage decode_rows_stage(const KernelSpec& spec) {
  const quant::Rows table = quant::Rows::of(spec.node);
  const Shape& shape = spec.outputs[0].layout.shape;
  const Index elements = element_count(shape);
  const Index blocks = ceil_div(elements, block_threads * (table.format->is_quantized() ? 32 : 8));
  Stage stage{.kind = Stage::Kind::tiled, .work = stored_bytes(spec), .blocks = blocks};
  stage.print = [=, &spec](Context& context) {
    const RowReader reader(table, context.inputs[0], context.resources);
    const Index width = common_width({reader.piece()});
    const std::string place = "line % " + Text(shape[2]);
    return fill(
        R"(for (Ix item = block * $threads + THREAD; item < $items; item += $blocks * $threads) {
Ix line = item / $pieces;
u32 row = AS(u32, $row);
bool found = row < $rows;
if (!found) row = 0u;
$decode UNROLL for (u32 v = 0u; v < $piece; ++v) value[v] = found ? value[v] : 0.0f;
UNROLL for (u32 v = 0u; v < $piece; v += $width) {
$store}
}
)",
        {{"threads", block_threads},
         {"blocks", blocks},
         {"items", elements / reader.piece()},
         {"pieces", shape[3] / reader.piece()},
         {"piece", reader.piece()},
         {"width", width},
         {"rows", table.layout.shape[2]},
         {"row", count(spec.inputs) == 2 ? context.inputs[1].at(place) : place},
         {"decode",
          reader.decode(row_start(table, "line / " + Text(shape[1] * shape[2]),
                                  "line / " + Text(shape[2]) + " % " + Text(shape[1]), "row"),
                        "item % " + Text(shape[3] / reader.piece()))},
         {"store", store({"value", "v"}, context.outputs[0],
                         "item * " + Text(reader.piece()) + " + v", width)}});
  };
  return stage;
}

bool encodes_rows(const quant::Rows& table) {
  const Index together = encoded_together(*table.format);
  const auto whole = [&](Index elements) { return elements % together == 0; };
  return together > 0 && whole(table.width()) && whole(table.layout.offset) &&
         std::ranges::all_of(std::span(table.layout.strides).first(3), whole);
}

// Where the table can't be changed in place, all blocks copy it and the last writes the rows.
Stage put_rows_stage(const KernelSpec& spec, const Target& target) {
  const quant::Rows table = quant::Rows::of(spec.node);
  const Index together = encoded_together(*table.format);
  const Index items = element_count(spec.inputs[1].layout.shape) / together;
  const bool copies = spec.outputs[0].overwrites != 0;
  const Index stored = ceil_div(spec.outputs[0].storage_size * size_of(spec.outputs[0].dtype), 4);
  const Index blocks =
      std::min(ceil_div(copies ? stored : items, block_threads), 8 * target.processors);
  Stage stage{.kind = Stage::Kind::tiled, .work = stored_bytes(spec), .blocks = blocks};
  stage.print = [=, &spec](Context& context) {
    const Memory& to = context.outputs[0][0];
    const Index rows = spec.inputs[2].layout.shape[0];
    const Index matrices = table.layout.shape[1];
    const std::string copy =
        !copies
            ? ""
            : fill(
                  R"(for (Ix i = block * $threads + THREAD; i < $stored; i += $blocks * $threads) $to = $from;
block = 0u;
if ($last) )",
                  {{"threads", block_threads},
                   {"blocks", blocks},
                   {"stored", stored},
                   {"to", to.at("i")},
                   {"from", context.inputs[0].at("i")},
                   {"last", context.resources.last_of(blocks)}});
    return copy + fill(
                      R"(for (Ix item = block * $threads + THREAD; item < $items; item += $step) {
Ix line = item / $pieces;
u32 row = AS(u32, $index);
if (row >= $limit) continue;
float numbers[$together];
UNROLL for (u32 v = 0u; v < $together; ++v) numbers[v] = $number;
$T words[$words];
$encode Ix at = ($start) / 4u + item % $pieces * $words;
UNROLL for (u32 v = 0u; v < $words; ++v) $to = words[v];
}
)",
                      {{"T", type_name(to.dtype)},
                       {"threads", block_threads},
                       {"step", (copies ? 1 : blocks) * block_threads},
                       {"items", items},
                       {"pieces", table.width() / together},
                       {"together", together},
                       {"words", table.format->bytes(together) / 4},
                       {"limit", table.layout.shape[2]},
                       {"index", context.inputs[2].at("line % " + Text(rows))},
                       {"number", context.inputs[1].at("item * " + Text(together) + " + v")},
                       {"encode", encoding(*table.format)},
                       {"start", row_start(table, "line / " + Text(rows * matrices),
                                           "line / " + Text(rows) + " % " + Text(matrices), "row")},
                       {"to", to.at("at + v")}});
  };
  return stage;
}

}  // namespace kiln::gpu
