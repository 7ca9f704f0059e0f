// A block takes some of the queries that share a head of keys, through tiles of 64 keys with a
// running softmax. Heads pass through shared memory in slabs of 64 elements, so none is padded
// further than that. Where there are few queries, several blocks share the keys.
#include <bit>

#include "gpu/blocks/blocks.h"

namespace kiln::gpu {
namespace {

constexpr Index slab_size = 64;

// What multiplies: each thread in f32, or a subgroup's matrix unit in f16.
enum class Multiplier : std::uint8_t { thread, matrix_unit, cooperative };

struct AttentionPlan {
  AttentionPlan(const KernelSpec& spec, const Target& target)
      : settings(quant::Attention::of(spec.node)),
        keys(quant::Rows::of(spec.node, 0)),
        values(quant::Rows::of(spec.node, 1)),
        shape(spec.outputs[0].layout.shape),
        sharing(shape[2] / keys.layout.shape[1]),
        rows(shape[1] * sharing) {
    const bool narrow = keys.format != &quant::types::f32 && values.format != &quant::types::f32;
    if (narrow && rows >= 32 && target.matrix_units) multiplier = Multiplier::matrix_unit;
    if (narrow && rows >= 32 && target.cooperation.rows > 0) multiplier = Multiplier::cooperative;
    const Index most = multiplier == Multiplier::thread && values.width() > 256 ? 16 : 32;
    height = std::clamp<Index>(std::bit_ceil<std::uint64_t>(rows), 4, most);
    items = shape[0] * keys.layout.shape[1] * ceil_div(rows, height);
    splits = std::clamp<Index>(2 * target.processors / items, 1,
                               std::min<Index>(32, ceil_div(keys.layout.shape[2], slab_size)));
  }

  quant::Attention settings;
  quant::Rows keys;
  quant::Rows values;
  Shape shape;
  // The heads in a group, and their queries together.
  Index sharing;
  Index rows;
  Multiplier multiplier = Multiplier::thread;
  // The rows that a block takes.
  Index height;
  Index items;
  Index splits;
};

class AttentionPrinter {
 public:
  AttentionPrinter(const KernelSpec& spec, Context& context, const AttentionPlan& plan,
                   const Cooperation& unit)
      : spec_(spec),
        context_(context),
        p_(plan),
        unit_(unit),
        halves_(plan.multiplier != Multiplier::thread),
        queries_at_(plan.settings.masked ? 3 : 2) {
    Resources& resources = context.resources;
    // The excess avoids bank conflicts.
    const Index pitch = halves_ ? 36 : 68;
    const Memory scores = resources.shared(DType::f32, p_.height * 68);
    blanks_ = {
        {"threads", block_threads},
        {"height", p_.height},
        {"own", p_.height / 4},
        {"rows", p_.rows},
        {"runs", ceil_div(p_.rows, p_.height)},
        {"sharing", p_.sharing},
        {"groups", p_.keys.layout.shape[1]},
        {"queries", p_.shape[1]},
        {"heads", p_.shape[2]},
        {"keys", p_.keys.layout.shape[2]},
        {"key_size", p_.keys.width()},
        {"value_size", p_.values.width()},
        {"value_slabs", ceil_div(p_.values.width(), slab_size)},
        {"splits", p_.splits},
        {"pitch", pitch},
        {"scores", scores.name},
        {"left", halves_ ? resources.shared(DType::f32, p_.height * pitch).name : scores.name},
        {"right", resources.shared(DType::f32, slab_size * pitch).name},
        {"tops", resources.shared(DType::f32, 2 * p_.height).name}};
  }

  // A thread has the column `lane` of a tile, in the `own` rows from `mine` on. Thread r also keeps
  // the largest score and the sum of weights for row r.
  std::string print() const {
    const double cap = p_.settings.cap;
    const std::string scaled =
        "sums[r] * " + literal(p_.settings.scale / (cap == 0 ? 1 : cap), DType::f32);
    return code(
        R"(#define QUERY(row) ((first + (row)) / $sharing)
#define HEAD(row) (group * $sharing + (first + (row)) % $sharing)
#define PLACE(row) ((batch * $queries + QUERY(row)) * $heads + HEAD(row))
Ix item = block / $splits;
Ix first = ($runs - 1u - item % $runs) * $height;
Ix group = item / $runs % $groups;
Ix batch = item / $runs / $groups;
u32 lane = THREAD % 64u;
u32 mine = THREAD / 64u * $own;
u32 reach = $keys;
$limit float mixed[$value_slabs * $own];
UNROLL for (u32 i = 0u; i < $value_slabs * $own; ++i) mixed[i] = 0.0f;
float top = -3e38f;
float total = 0.0f;
for (u32 key = AS(u32, block % $splits) * 64u; key < reach; key += $splits * 64u) {
float bias[$own];
UNROLL for (u32 r = 0u; r < $own; ++r) {
  bias[r] = -INFINITY;
  if (first + mine + r < $rows && key + lane < reach$within) {
  $mask}
}
$skip {
float sums[$own];
$score BARRIER;
UNROLL for (u32 r = 0u; r < $own; ++r) {
  sums[r] = bias[r] == -INFINITY ? bias[r] : $capped + bias[r];
  $scores[(mine + r) * 68u + lane] = sums[r];
}
BARRIER;
if (THREAD < $height) {
  float before = top;
  UNROLL for (u32 j = 0u; j < 64u; ++j) top = $scores[THREAD * 68u + j] > top ? $scores[THREAD * 68u + j] : top;
  $tops[THREAD] = top;
  $tops[$height + THREAD] = $kept;
}
BARRIER;
UNROLL for (u32 r = 0u; r < $own; ++r) {
  $scores[(mine + r) * 68u + lane] = $weight;
  UNROLL for (u32 slab = 0u; slab < $value_slabs; ++slab) mixed[slab * $own + r] *= $tops[$height + mine + r];
}
BARRIER;
if (THREAD < $height) {
  total *= $tops[$height + THREAD];
  UNROLL for (u32 j = 0u; j < 64u; ++j) total += $scores[THREAD * 68u + j];
}
$mix}
}
$finish#undef QUERY
#undef HEAD
#undef PLACE
)",
        {{"limit", limit()},
         {"within",
          p_.settings.limited ? " && AS(i32, key + lane) <= " + limit_of("QUERY(mine + r)") : ""},
         {"mask", mask()},
         {"skip", skip()},
         {"score", score()},
         {"capped", cap == 0 ? scaled : call(Fn::tanh, scaled) + " * " + literal(cap, DType::f32)},
         {"kept", weight("before - top")},
         {"weight", weight(code("sums[r] - $tops[mine + r]"))},
         {"mix", mix()},
         {"finish", finish()}});
  }

 private:
  std::string code(std::string_view pattern, Blanks more = {}) const {
    more.insert(blanks_.begin(), blanks_.end());
    return fill(pattern, more);
  }
  std::string call(Fn fn, const std::string& x) const {
    return context_.resources.call(fn, DType::f32, x);
  }
  std::string weight(const std::string& below) const {
    return text("(", below, " < -80.0f ? 0.0f : ", call(Fn::exp, below), ")");
  }
  std::string limit_of(const std::string& query) const {
    return context_.inputs[queries_at_ + 1].at(query);
  }

  std::string limit() const {
    if (!p_.settings.limited) return "";
    return code(R"(i32 last = -1;
for (Ix query = QUERY(0u); query <= QUERY($height - 1u) && query < $queries; ++query)
  last = $limit > last ? $limit : last;
if (AS(u32, last) + 1u < reach) reach = AS(u32, last) + 1u;
)",
                {{"limit", limit_of("query")}});
  }

  std::string mask() const {
    if (!p_.settings.masked) return "bias[r] = 0.0f;\n";
    const quant::Rows rows = quant::Rows::of(spec_.node, 2);
    const Shape& own = rows.layout.shape;
    const std::string start = row_start(rows, "batch % " + Text(own[0]),
                                        "HEAD(mine + r) % " + Text(own[1]), "QUERY(mine + r)");
    const Memory& memory = context_.inputs[2];
    std::string value = memory.at("(" + start + ") / 4u + key + lane");
    if (rows.format != &quant::types::f32) {
      value = "FROM_HALF(AS(u32, " + memory.at("(" + start + ") / 4u + (key + lane) / 2u") +
              ") >> lane % 2u * 16u)";
    }
    if (p_.settings.max_bias <= 0) return "bias[r] = " + value + ";\n";
    std::vector<float> slopes(p_.shape[2]);
    for (int head = 0; head < count(slopes); ++head)
      slopes[head] = p_.settings.slope(head, count(slopes));
    const Memory table = context_.resources.constant(DType::f32, std::as_bytes(std::span(slopes)));
    return "bias[r] = " + value + " * " + table.at("HEAD(mine + r)") + ";\n";
  }

  // Leaves out a tile that the mask hides from all the block's rows.
  std::string skip() const {
    if (!p_.settings.masked) return "";
    return code(R"(BARRIER;
if (THREAD == 0u) $seen[0] = 0;
BARRIER;
bool sees = false;
UNROLL for (u32 r = 0u; r < $own; ++r) sees = sees || bias[r] != -INFINITY;
if (sees) SET_BITS($seen, 0u, 1u);
BARRIER;
if ($seen[0] != 0))",
                {{"seen", context_.resources.shared(DType::i32, 1).name}});
  }

  // Stores `value`, which has `piece` numbers, at a line and column of a slab.
  std::string deposit(const char* slab, Index piece) const {
    const Index words = halves_ ? piece / 2 : piece;
    const Blanks names{
        {"slab", blanks_.at(slab)},
        {"words", words},
        {"run", text(common_width({words}))},
        {"column", halves_ ? "column / 2u" : "column"},
        {"word", halves_ ? "FROM_BITS(TO_HALF(value[2u * v]) | TO_HALF(value[2u * v + 1u]) << 16u)"
                         : "value[v]"}};
    return code(R"(float words[$words];
UNROLL for (u32 v = 0u; v < $words; ++v) words[v] = valid ? $word : 0.0f;
UNROLL for (u32 v = 0u; v < $words; v += $run) { STORE($run, words, v, $slab, line * $pitch + $column + v); }
)",
                names);
  }

  // Slab number `slab` of this tile's keys or values.
  std::string fetch(int input) const {
    const quant::Rows& rows = input == 0 ? p_.keys : p_.values;
    const RowReader reader(rows, context_.inputs[input], context_.resources);
    const Index piece = reader.piece();
    return code(
        R"(UNROLL_BY(4) for (u32 i = THREAD; i < 64u * $pieces; i += $threads) {
  u32 line = i / $pieces;
  u32 column = i % $pieces * $piece;
  bool valid = key + line < reach && slab * 64u + column < $width;
  $decode$deposit}
)",
        {{"piece", piece},
         {"pieces", slab_size / piece},
         {"width", rows.width()},
         {"decode", reader.decode(row_start(rows, "batch % " + Text(rows.layout.shape[0]), "group",
                                            "valid ? key + line : key"),
                                  "valid ? (slab * 64u + column) / " + Text(piece) + " : 0u")},
         {"deposit", deposit("right", piece)}});
  }

  // Fills the left slab, given a condition and an element at `line` and `column + v`.
  std::string fill_left(const std::string& present, const std::string& element) const {
    return code(R"(UNROLL for (u32 j = 0u; j < ($height + 7u) / 8u; ++j) {
  u32 line = j * 8u + THREAD / 32u;
  u32 column = THREAD % 32u * 2u;
  bool valid = true;
  float value[2];
  UNROLL for (u32 v = 0u; v < 2u; ++v) value[v] = $present ? $element : 0.0f;
  if (line < $height) {
  $deposit}
}
)",
                {{"present", present}, {"element", element}, {"deposit", deposit("left", 2)}});
  }

  // For subgroups: starts their sums, adds the product of the slabs, and puts the sums in `scores`.
  struct Steps {
    std::string start;
    std::string multiply;
    std::string store;
  };

  // The right slab's lines are the product's columns if it is `transposed`, and else its depth.
  Steps subgroup_steps(bool transposed) const {
    if (p_.multiplier == Multiplier::matrix_unit) return matrix_unit_steps(transposed);
    const Index subgroups = block_threads / unit_.threads;
    const Index tiles = p_.height / unit_.rows * (slab_size / unit_.columns);
    const Blanks names{{"each", code(R"(UNROLL for (u32 i = 0u; i < $count; ++i) {
  u32 tile = SUBGROUP + i * $subgroups;
  u32 row = tile / (64u / $wide) * $high;
  u32 column = tile % (64u / $wide) * $wide;
  if (tile < $tiles))",
                                     {{"count", ceil_div(tiles, subgroups)},
                                      {"subgroups", subgroups},
                                      {"tiles", tiles},
                                      {"high", unit_.rows},
                                      {"wide", unit_.columns}})},
                       {"count", ceil_div(tiles, subgroups)},
                       {"depth", unit_.depth},
                       {"at", transposed ? "column * 36u + k / 2u, 36u, false"
                                         : "k * 36u + column / 2u, 36u, true"}};
    return {code("SUM_MATRIX parts[$count];\n"
                 "UNROLL for (u32 i = 0u; i < $count; ++i) parts[i] = AS(SUM_MATRIX, 0);\n",
                 names),
            code(R"($each UNROLL for (u32 k = 0u; k < 64u; k += $depth) {
    LEFT_MATRIX a;
    RIGHT_MATRIX b;
    LOAD_MATRIX(a, $left, row * 36u + k / 2u, 36u, true);
    LOAD_MATRIX(b, $right, $at);
    parts[i] = PRODUCT_PLUS(a, b, parts[i]);
  }
}
)",
                 names),
            code("$each STORE_MATRIX(parts[i], $scores, row * 68u + column, 68u);\n}\n", names)};
  }

  // Each of the eight subgroups has 16 rows and columns, with the lanes that product.cpp describes.
  Steps matrix_unit_steps(bool transposed) const {
    const Blanks names{
        {"row", "(THREAD / 128u * 16u + THREAD % 32u / 4u)"},
        {"column", "(THREAD / 32u % 4u * 16u)"},
        {"pair",
         code(transposed ? "BITS_OF($right[at * 36u + deep])"
                         : "(BITS_OF($right[deep * 72u + at / 2u]) >> at % 2u * 16u & 65535u) | "
                           "BITS_OF($right[deep * 72u + 36u + at / 2u]) >> at % 2u * 16u << 16u")}};
    return {"float parts[8];\nUNROLL for (u32 i = 0u; i < 8u; ++i) parts[i] = 0.0f;\n",
            code(R"(UNROLL for (u32 k = 0u; k < 32u; k += 8u) {
  u32 a[4];
  u32 b[4];
  UNROLL for (u32 i = 0u; i < 4u; ++i) {
    a[i] = BITS_OF($left[($row + i % 2u * 8u) * 36u + k + i / 2u * 4u + THREAD % 4u]);
    u32 at = $column + i / 2u * 8u + THREAD % 32u / 4u;
    u32 deep = k + i % 2u * 4u + THREAD % 4u;
    b[i] = $pair;
  }
  MULTIPLY_f16(parts, 0u, a, 0u, b, 0u);
  MULTIPLY_f16(parts, 4u, a, 0u, b, 2u);
}
)",
                 names),
            code(R"(UNROLL for (u32 i = 0u; i < 8u; i += 2u)
  STORE(2, parts, i, $scores, ($row + i / 2u % 2u * 8u) * 68u + $column + i / 4u * 8u + THREAD % 4u * 2u);
)",
                 names)};
  }

  // Adds the left slab's rows times `b`, four steps deep at a time, to `into`.
  std::string thread_product(const std::string& load_b, const std::string& into) const {
    return code(R"(UNROLL_BY(4) for (u32 k = 0u; k < 64u; k += 4u) {
  float b[4];
  $load_b;
  UNROLL for (u32 r = 0u; r < $own; ++r) {
    float a[4];
    LOAD(4, a, 0u, $left, (mine + r) * 68u + k);
    UNROLL for (u32 v = 0u; v < 4u; ++v) $into += a[v] * b[v];
  }
}
)",
                {{"load_b", code(load_b)}, {"into", code(into)}});
  }

  // Sets `sums` to the products of queries and keys.
  std::string score() const {
    Steps steps{code("UNROLL for (u32 r = 0u; r < $own; ++r) sums[r] = 0.0f;\n"),
                thread_product("LOAD(4, b, 0u, $right, lane * 68u + k)", "sums[r]"), ""};
    if (halves_) {
      steps = subgroup_steps(true);
      steps.store += code(
          "BARRIER;\nUNROLL for (u32 r = 0u; r < $own; ++r) "
          "sums[r] = $scores[(mine + r) * 68u + lane];\n");
    }
    return code(
        R"({
$start UNROLL_BY(1) for (u32 slab = 0u; slab * 64u < $key_size; ++slab) {
BARRIER;
$fetch$queries_in BARRIER;
$multiply}
$store}
)",
        {{"start", steps.start},
         {"fetch", fetch(0)},
         {"queries_in",
          fill_left(code("first + line < $rows && slab * 64u + column + v < $key_size"),
                    context_.inputs[queries_at_].at(
                        code("PLACE(line) * $key_size + slab * 64u + column + v")))},
         {"multiply", steps.multiply},
         {"store", steps.store}});
  }

  // Adds the weighted values to `mixed`.
  std::string mix() const {
    std::string multiply =
        thread_product("UNROLL for (u32 v = 0u; v < 4u; ++v) b[v] = $right[(k + v) * 68u + lane]",
                       "mixed[slab * $own + r]");
    if (halves_) {
      const Steps steps = subgroup_steps(false);
      multiply = steps.start + steps.multiply + steps.store +
                 code(
                     "BARRIER;\nUNROLL for (u32 r = 0u; r < $own; ++r) "
                     "mixed[slab * $own + r] += $scores[(mine + r) * 68u + lane];\n");
    }
    return (halves_ ? fill_left("true", code("$scores[line * 68u + column + v]")) : "") +
           code(
               "UNROLL for (u32 slab = 0u; slab < $value_slabs; ++slab) {\n"
               "$fetch BARRIER;\n$multiply BARRIER;\n}\n",
               {{"fetch", fetch(1)}, {"multiply", multiply}});
  }

  std::string finish() const {
    const std::string each = code(R"(UNROLL for (u32 i = 0u; i < $value_slabs * $own; ++i) {
  u32 row = mine + i % $own;
  u32 column = i / $own * 64u + lane;
  if (first + row < $rows && column < $value_size))");
    const std::string write =
        "float value[1];\nvalue[0] = sum == 0.0f ? 0.0f : mixed[i] / sum;\n" +
        store({"value"}, context_.outputs[0], code("PLACE(row) * $value_size + column"), 1);
    if (p_.splits == 1) {
      return code(R"(BARRIER;
if (THREAD < $height) $tops[THREAD] = total;
BARRIER;
$each {
  float sum = $tops[row];
  $write}
}
)",
                  {{"each", each}, {"write", write}});
    }
    const Index line = p_.values.width() + 2;
    return code(
        R"($each $parts[(block * $height + row) * $line + 2u + column] = mixed[i];
}
if (THREAD < $height) {
  $parts[(block * $height + THREAD) * $line] = top;
  $parts[(block * $height + THREAD) * $line + 1u] = total;
}
if ($last) {
$each {
  float best = -3e38f;
  UNROLL_BY(8) for (u32 j = 0u; j < $splits; ++j) best = $parts[$at] > best ? $parts[$at] : best;
  float sum = 0.0f;
  mixed[i] = 0.0f;
  UNROLL_BY(8) for (u32 j = 0u; j < $splits; ++j) {
    float below = $parts[$at] - best;
    float share = $share;
    sum += share * $parts[$at + 1u];
    mixed[i] += share * $parts[$at + 2u + column];
  }
  $write}
}
}
)",
        {{"each", each},
         {"write", write},
         {"line", line},
         {"at", code("((item * $splits + j) * $height + row) * ") + Text(line)},
         {"share", weight("below")},
         {"parts",
          context_.resources.temporary(DType::f32, p_.items * p_.splits * p_.height * line).name},
         {"last", context_.resources.last_of(p_.splits, "AS(u32, item)", p_.items)}});
  }

  const KernelSpec& spec_;
  Context& context_;
  const AttentionPlan& p_;
  const Cooperation& unit_;
  // Whether the slabs hold pairs of halves.
  bool halves_;
  int queries_at_;
  Blanks blanks_;
};

}  // namespace

Stage attention_stage(const KernelSpec& spec, const Target& target) {
  const AttentionPlan plan(spec, target);
  return {.kind = Stage::Kind::alone,
          .print =
              [&spec, &target, plan](Context& context) {
                return AttentionPrinter(spec, context, plan, target.cooperation).print();
              },
          .work = stored_bytes(spec),
          .blocks = plan.items * plan.splits,
          .resident_blocks = 2};
}

}  // namespace kiln::gpu
