// A block fetches slabs of both factors into shared memory, a few ahead of the one it multiplies.
// Its sums then go back through shared memory, so one epilogue serves every kind of worker.
#include "gpu/product.h"

#include "gpu/body.h"
#include "gpu/tiling.h"

namespace kiln::gpu {
namespace {

class ProductPrinter {
 public:
  ProductPrinter(const KernelSpec& spec, Context& context, const Product& product,
                 const Tiling& tiling, const Cooperation& cooperation)
      : spec_(spec),
        context_(context),
        p_(product),
        t_(tiling),
        cooperation_(cooperation),
        dtype_(spec.outputs[0].dtype) {
    const Index left = t_.size(p_.left, t_.rows);
    const Index buffer = left + t_.size(p_.right, t_.columns);
    slabs_ = context.resources.shared(dtype_, std::max(buffer * t_.buffers, t_.result_size()));
    const Index across = t_.columns / t_.worker_columns;
    blanks_ = {{"T", type_name(dtype_)},
               {"threads", block_threads},
               {"slabs", slabs_.name},
               {"buffer", buffer},
               {"left_size", left},
               {"buffers", t_.buffers},
               {"rows", t_.rows},
               {"columns", t_.columns},
               {"depth", t_.depth},
               {"rounds", t_.rounds},
               {"splits", t_.splits},
               {"teams", t_.teams},
               {"bands", t_.bands},
               {"band_rows", t_.rows / t_.bands},
               {"step", t_.step},
               {"pitch", t_.result_pitch()},
               {"across", across},
               {"down", t_.rows / t_.worker_rows},
               {"tiles_across", ceil_div(p_.columns, t_.columns)},
               {"tiles_down", ceil_div(p_.rows, t_.rows)},
               {"worker", "THREAD / " + Text(t_.worker_threads)},
               {"sums", t_.thread_sums()},
               {"sum_type", type_name(t_.unit == Unit::doubles ? DType::f64 : dtype_)}};
    if (t_.unit != Unit::cooperative) return;
    blanks_["worker"] = "SUBGROUP";
    blanks_["sum_type"] = "SUM_MATRIX";
    blanks_["sums"] = t_.worker_rows / cooperation.rows * t_.worker_columns / cooperation.columns;
  }

  // A round starts multiplying before it fetches, so that the units idle less after its barrier.
  std::string print() {
    const Work work = t_.unit == Unit::thread
                          ? thread_work()
                          : (t_.unit == Unit::cooperative ? cooperative_work() : subgroup_work());
    const Fetch a = fetch(0, p_.left, t_.rows, "top", p_.rows, "0u");
    const Fetch b = fetch(1, p_.right, t_.columns, "left", p_.columns, code("$left_size"));
    return code(
        R"(Ix tile = block / $splits;
Ix left = tile % $tiles_across * $columns;
Ix top = tile / $tiles_across % $tiles_down * $rows;
Ix batch = tile / $tiles_across / $tiles_down;
u32 across = $worker % $across;
u32 down = $worker / $across % $down;
u32 team = $worker / $across / $down;
$sum_type sums[$sums];
UNROLL for (u32 i = 0u; i < $sums; ++i) sums[i] = AS($sum_type, 0);
$held UNROLL_BY(1) for (u32 ahead = 0u; ahead < $buffers - 1u; ++ahead) {
  if (ahead < $rounds) {
  $fetch$land}
  $end}
UNROLL_BY(1) for (u32 round = 0u; round < $rounds; ++round) {
  $wait BARRIER;
  u32 ahead = round + $buffers - 1u;
  UNROLL for (u32 turn = 0u; turn < $depth / $step / $teams; ++turn) {
    u32 slab = round % $buffers * $buffer;
    u32 k = (turn * $teams + team) * $step;
    $multiply if (turn == 0u) {
      if ($more) {
      $fetch$foresee}
      $end}
  }
  if ($more) {
  $land}
}
$each_band {
BARRIER;
$deposit BARRIER;
$join if (finished) {
$epilogue}
}
)",
        {{"wait", t_.fetches ? text("FETCHES_WAIT(", t_.buffers - 2, ");\n") : ""},
         {"end", t_.fetches ? "FETCHES_END;\n" : ""},
         {"held", a.held + b.held},
         {"land", a.land + b.land},
         {"more", t_.rounds < t_.buffers ? "false" : code("ahead < $rounds")},
         {"fetch", a.start + b.start},
         {"foresee", foresee()},
         {"each_band",
          t_.bands == 1
              ? "u32 band = 0u;"
              : code("UNROLL_BY(1) for (u32 band = 0u; band < $bands; ++band, top += $band_rows)")},
         {"multiply", work.multiply},
         {"deposit", work.deposit},
         {"join", join()},
         {"epilogue", epilogue()}});
  }

 private:
  // Adds one step of the depth to `sums`; and writes those to the team's tile in shared memory.
  struct Work {
    std::string multiply;
    std::string deposit;
  };

  std::string code(std::string_view pattern, Blanks more = {}) const {
    more.insert(blanks_.begin(), blanks_.end());
    return fill(pattern, more);
  }

  // Where the device can't copy by itself, slab number `ahead` waits in registers for a round.
  struct Fetch {
    std::string held;
    std::string start;
    std::string land;
  };
  Fetch fetch(int input, const Factor& factor, Index extent, const char* first, Index limit,
              const std::string& slab) const {
    const Memory& memory = context_.inputs[input];
    const Index width = common_width({factor.width, memory.alignment, 16 / size_of(dtype_)});
    // A thread takes a run of a line in each pass, in parts. Eight halves fill a run of four
    // floats.
    const bool halves = t_.unit == Unit::cooperative;
    const Index parts = halves ? 8 / width : 1;
    const Index runs = (factor.along_depth ? t_.depth : extent) / width / parts;
    const Index lines = factor.along_depth ? extent : t_.depth;
    std::string valid = "true";
    if (limit % extent != 0) valid += " && i < " + Text(limit);
    if (t_.splits * t_.rounds * t_.depth != p_.depth) valid += " && k < " + Text(p_.depth);
    Blanks names{
        {"passes", ceil_div(runs * lines, block_threads) * parts},
        {"parts", parts},
        {"runs", runs},
        {"width", width},
        {"run", text(width)},
        {"lines_a_pass", block_threads / runs},
        {"first", first},
        {"across_depth", factor.along_depth ? "line" : "place"},
        {"along_depth", factor.along_depth ? "place" : "line"},
        {"valid", valid},
        {"locate", factor.locate},
        {"inside", runs * lines < block_threads ? "line < " + Text(lines) : "true"},
        {"into", code("ahead % $buffers * $buffer + ") + slab + " + line * " +
                     Text(t_.pitch(factor, extent)) + (halves ? " + place / 2u" : " + place")},
        {"from", memory.name + ", at" + memory.shift},
        {"held", text("held", input)}};
    const auto each_run = [&](const std::string& action) {
      return code(R"(UNROLL for (u32 j = 0u; j < $passes; ++j) {
  u32 place = (THREAD % $runs * $parts + j % $parts) * $width;
  u32 line = THREAD / $runs + j / $parts * $lines_a_pass;
  )" + action + "}\n",
                  names);
    };
    const std::string find = R"(Ix i = $first + $across_depth;
  Ix k = (block % $splits * $rounds + ahead) * $depth + $along_depth;
  bool valid = $valid;
  Ix at;
  $locate
  )";
    if (t_.fetches)
      return {"", each_run(find + "if ($inside) FETCH($run, $slabs, $into, $from, valid);\n"), ""};
    return {code("$T $held[$passes * $width];\n", names),
            each_run(find +
                     R"(UNROLL for (u32 v = 0u; v < $width; ++v) $held[j * $width + v] = AS($T, 0);
  if ($inside && valid) LOAD($run, $held, j * $width, $from);
)"),
            each_run(halves ? R"(if (j % $parts == 0u && $inside) {
  float pairs[4];
  UNROLL for (u32 v = 0u; v < 4u; ++v)
    pairs[v] = HALVES($held[j / $parts * 8u + 2u * v], $held[j / $parts * 8u + 2u * v + 1u]);
  STORE(4, pairs, 0u, $slabs, $into);
}
)"
                            : "if ($inside) STORE($run, $held, j * $width, $slabs, $into);\n")};
  }

  // A thread's share of one side of the tile. Neighbouring threads take neighbouring runs.
  struct Side {
    std::string load;
    std::string element;
    std::string place;
  };
  Side thread_side(const Factor& factor, Index extent, Index own, Blanks names) const {
    names.insert(
        {{"own", own}, {"workers", extent / own}, {"line_pitch", t_.pitch(factor, extent)}});
    const bool deep = factor.along_depth;
    names["place"] =
        fill(deep ? "($i * $workers + $me)" : "(($i / 4u * $workers + $me) * 4u + $i % 4u)", names);
    return {code(deep ? R"($T $array[$own * 4u];
UNROLL for (u32 $i = 0u; $i < $own; ++$i)
  LOAD(4, $array, $i * 4u, $slabs, $slab + $place * $line_pitch + k);
)"
                      : R"($T $array[$own * 4u];
UNROLL for (u32 q = 0u; q < 4u; ++q) UNROLL for (u32 $i = 0u; $i < $own; $i += 4u)
  LOAD(4, $array, q * $own + $i, $slabs, $slab + (k + q) * $line_pitch + $place);
)",
                 names),
            fill(deep ? "$array[$i * 4u + q]" : "$array[q * $own + $i]", names), names["place"]};
  }

  Work thread_work() const {
    const Side a = thread_side(p_.left, t_.rows, t_.worker_rows,
                               {{"array", "a"}, {"i", "i"}, {"me", "down"}, {"slab", "slab"}});
    const Side b = thread_side(
        p_.right, t_.columns, t_.worker_columns,
        {{"array", "b"}, {"i", "j"}, {"me", "across"}, {"slab", code("slab + $left_size")}});
    const Blanks names{{"a", a.element},
                       {"b", b.element},
                       {"row", a.place},
                       {"column", b.place},
                       {"high", t_.worker_rows},
                       {"wide", t_.worker_columns},
                       {"run", p_.right.along_depth ? "1" : "4"}};
    return {
        a.load + b.load +
            code(R"(UNROLL for (u32 q = 0u; q < 4u; ++q) UNROLL for (u32 i = 0u; i < $high; ++i)
  UNROLL for (u32 j = 0u; j < $wide; ++j) sums[i * $wide + j] += $a * $b;
)",
                 names),
        code(
            R"(UNROLL for (u32 i = 0u; i < $high; ++i) UNROLL for (u32 j = 0u; j < $wide; j += $run)
  if (i * $bands / $high == band)
    STORE($run, sums, i * $wide + j, $slabs,
          (team * $rows + $row - band * $band_rows) * $pitch + $column);
)",
            names)};
  }

  // Lane 4 g + t holds rows g and g + 8 of the left factor and column g of the right, at the depths
  // t, t + 4 and so on; and of the sums, columns 2 t and 2 t + 1 of those rows.
  Work subgroup_work() const {
    constexpr std::array precisions{"", "tf32", "bf16", "f16"};
    const std::string precision =
        t_.unit == Unit::doubles ? "f64" : precisions.at(static_cast<int>(spec_.precision));

    const auto operand = [&](const Factor& factor, Index extent, const std::string& slab) {
      const Text pitch = t_.pitch(factor, extent);
      const auto element = [&](const std::string& k) {
        return slabs_.at(slab + " + " +
                         (factor.along_depth ? "at * " + pitch + " + " + k
                                             : "(" + k + ") * " + pitch + " + at"));
      };
      return "OPERAND_" + precision + "(" + element("deep") +
             (t_.step == 8 ? ")" : ", " + element("deep + 4u") + ")");
    };
    const Blanks names{{"high", t_.worker_rows / 16},
                       {"wide", t_.worker_columns / 8},
                       {"precision", precision},

                       {"operand_type", t_.unit == Unit::doubles ? "double" : "u32"},
                       {"a", operand(p_.left, t_.rows, "slab")},

                       {"b", operand(p_.right, t_.columns, code("slab + $left_size"))}};
    return {code(R"($operand_type a[$high * 4u];
$operand_type b[$wide * 2u];
UNROLL for (u32 i = 0u; i < $high * 4u; ++i) {
  u32 at = (down * $high + i / 4u) * 16u + i % 2u * 8u + THREAD % 32u / 4u;
  u32 deep = k + i / 2u % 2u * $step / 2u + THREAD % 4u;
  a[i] = $a;
}
UNROLL for (u32 j = 0u; j < $wide * 2u; ++j) {
  u32 at = (across * $wide + j / 2u) * 8u + THREAD % 32u / 4u;
  u32 deep = k + j % 2u * $step / 2u + THREAD % 4u;
  b[j] = $b;
}
UNROLL for (u32 i = 0u; i < $high; ++i) UNROLL for (u32 j = 0u; j < $wide; ++j)
  MULTIPLY_$precision(sums, (i * $wide + j) * 4u, a, i * 4u, b, j * 2u);
)",
                 names),
            code(R"(UNROLL for (u32 i = 0u; i < $sums; i += 2u) {
  u32 row = (down * $high + i / 4u / $wide) * 16u + i / 2u % 2u * 8u + THREAD % 32u / 4u;
  u32 column = (across * $wide + i / 4u % $wide) * 8u + THREAD % 4u * 2u;
  $T pair[2];
  UNROLL for (u32 v = 0u; v < 2u; ++v) pair[v] = AS($T, sums[i + v]);
  STORE(2, pair, 0u, $slabs, (team * $rows + row) * $pitch + column);
}
)",
                 names)};
  }

  Work cooperative_work() const {
    const auto operand = [&](const Factor& factor, Index extent, bool left) {
      const Text pitch = t_.pitch(factor, extent);
      return text(
          factor.along_depth ? "at * " + pitch + " + k / 2u" : "k * " + pitch + " + at / 2u", ", ",
          pitch, factor.along_depth == left ? ", true" : ", false");
    };
    const Blanks names{{"high", t_.worker_rows / cooperation_.rows},
                       {"wide", t_.worker_columns / cooperation_.columns},
                       {"unit_rows", cooperation_.rows},
                       {"unit_columns", cooperation_.columns},
                       {"a", operand(p_.left, t_.rows, true)},
                       {"b", operand(p_.right, t_.columns, false)}};
    return {code(R"(RIGHT_MATRIX b[$wide];
UNROLL for (u32 j = 0u; j < $wide; ++j) {
  u32 at = (across * $wide + j) * $unit_columns;
  LOAD_MATRIX(b[j], $slabs, slab + $left_size + $b);
}
UNROLL for (u32 i = 0u; i < $high; ++i) {
  u32 at = (down * $high + i) * $unit_rows;
  LEFT_MATRIX a;
  LOAD_MATRIX(a, $slabs, slab + $a);
  UNROLL for (u32 j = 0u; j < $wide; ++j)
    sums[i * $wide + j] = PRODUCT_PLUS(a, b[j], sums[i * $wide + j]);
}
)",
                 names),
            code(R"(UNROLL for (u32 i = 0u; i < $sums; ++i) {
  u32 row = (down * $high + i / $wide) * $unit_rows;
  u32 column = (across * $wide + i % $wide) * $unit_columns;
  if (row / $band_rows == band)
    STORE_MATRIX(sums[i], $slabs, (team * $rows + row % $band_rows) * $pitch + column, $pitch);
}
)",
                 names)};
  }

  // Leaves the whole sums in the first team's tile of one block, and sets `finished` there.
  std::string join() const {
    const Index area = t_.rows * t_.columns;
    const Index width = std::clamp<Index>(area / block_threads, 1, 4);
    const auto summed = [&](Index parts, const Memory& from, const std::string& at,
                            const Memory& to, const std::string& target) {
      return code(
          R"(UNROLL_BY($together) for (u32 e = THREAD * $width; e < $area; e += $threads * $width) {
  u32 place = e / $columns * $pitch + e % $columns;
  $T total[$width];
  UNROLL for (u32 v = 0u; v < $width; ++v) total[v] = AS($T, 0);
  UNROLL_BY(16) for (u32 part = 0u; part < $parts; ++part) {
    $T more[$width];
    $load UNROLL for (u32 v = 0u; v < $width; ++v) total[v] += more[v];
  }
  $store}
)",
          {{"width", width},
           {"area", area},
           {"parts", parts},
           {"together", text(parts > 4 ? 1 : 4)},
           {"load", load({"more"}, from, code(at, {{"area", area}}), width)},
           {"store", store({"total"}, {to}, code(target, {{"area", area}}), width)}});
    };
    const std::string teams = "part * $rows * $pitch + place";
    if (t_.splits == 1) {
      return (t_.teams == 1 ? ""
                            : summed(t_.teams, slabs_, teams, slabs_, "place") + "BARRIER;\n") +
             "finished = true;\n";
    }
    const Index tiles = p_.batches * ceil_div(p_.rows, t_.rows) * ceil_div(p_.columns, t_.columns);
    const Memory parts = context_.resources.temporary(dtype_, tiles * t_.splits * area);
    return fill("$give finished = $last;\nif (finished) {\n$gather BARRIER;\n}\n",
                {{"give", summed(t_.teams, slabs_, teams, parts, "block * $area + e")},
                 {"last", context_.resources.last_of(t_.splits, "tile", tiles)},
                 {"gather", summed(t_.splits, parts, "(tile * $splits + part) * $area + e", slabs_,
                                   "place")}});
  }

  // The epilogue's operands that have an element for each of the result's.
  std::vector<int> streams() const {
    std::vector<int> found;
    for (int i = spec_.node.own_inputs; i < count(spec_.inputs); ++i) {
      if (spec_.inputs[i].storage_size >= spec_.outputs[0].storage_size) found.push_back(i);
    }
    return found;
  }

  // A long product brings those into the cache as it goes, a few rows in each round.
  std::string foresee() const {
    if (!t_.fetches || t_.rounds < 8 || t_.splits > 1 || t_.columns < 32 || p_.pooled > 1)
      return "";
    const Position position = Position::in_rows(spec_.outputs[0].layout.shape, "row", "column");
    std::string hints;
    for (const int i : streams())
      hints +=
          "FORESEE(" + context_.inputs[i].at(offset_of(spec_.inputs[i].layout, position)) + ");\n";
    if (hints.empty()) return "";
    return code(R"({
Ix i = top + round * $some + THREAD / $lines;
Ix column = left + THREAD % $lines * 32u;
bool valid = THREAD < $some * $lines && i < top + $rows && i < $all_rows && column < $all_columns;
Ix row;
$locate_row
if (valid) {
$hints}
}
)",
                {{"some", ceil_div(t_.rows, t_.rounds - t_.buffers + 1)},
                 {"lines", t_.columns / 32},
                 {"all_rows", p_.rows},
                 {"all_columns", p_.columns},
                 {"locate_row", p_.locate_row},
                 {"hints", hints}});
  }

  std::string epilogue() const {
    const Index area = t_.rows / t_.bands / p_.pooled * t_.columns;
    const Index width = common_width({p_.columns, ceil_div(area, block_threads)});
    const Index passes = ceil_div(area, block_threads * width);
    const Index operands = count(spec_.inputs) - spec_.node.own_inputs;
    const Index runs =
        operands == 0 ? 1 : std::min<Index>(passes, count(streams()) > 3 || operands > 10 ? 2 : 4);
    const Body body(spec_, context_, width, runs);
    const Position position = Position::in_rows(spec_.outputs[0].layout.shape, "row", "column");
    Blanks names{{"width", width},
                 {"area", area},
                 {"passes", passes},
                 {"runs", runs},
                 {"pooled", p_.pooled},
                 {"locate_row", p_.locate_row},
                 {"all_rows", p_.rows / p_.pooled},
                 {"all_columns", p_.columns},
                 {"declare", body.declare()},
                 {"load", body.load(position, "run")},
                 {"finish", body.finish(position, "run")}};
    names["locate"] = code(R"(u32 e = ((pass + run) * $threads + THREAD) * $width;
Ix i = top / $pooled + e / $columns;
Ix column = left + e % $columns;
bool valid = e < $area && i < $all_rows && column < $all_columns;
Ix row;
$locate_row
)",
                           names);
    const auto sums = [&](const char* array, const std::string& tap) {
      return load({array}, slabs_,
                  code("(e / $columns * $pooled + " + tap + ") * $pitch + e % $columns", names),
                  width);
    };
    std::string value = sums("value", "0u");
    if (spec_.node.op == Op::pooled_conv) {
      names["next"] = sums("given", "tap");
      value += code(R"($T winner[$width];
UNROLL for (u32 v = 0u; v < $width; ++v) winner[v] = AS($T, 0);
UNROLL for (u32 tap = 1u; tap < $pooled; ++tap) {
  $T given[$width];
  $next UNROLL for (u32 v = 0u; v < $width; ++v) {
    if (given[v] > value[v] || given[v] != given[v]) { value[v] = given[v]; winner[v] = AS($T, tap); }
  }
}
)",
                    names) +
               store({"winner"}, context_.outputs.back(),
                     code("row * $all_columns + column", names), width);
    }
    if (spec_.node.own_inputs == 3) {
      value += code("$T bias[$width];\n", names) +
               load({"bias"}, context_.inputs[2], "column", width) +
               unrolled("v", width, "value[v] += bias[v];\n");
    }
    names["value"] = value;
    return code(R"(UNROLL_BY(1) for (u32 pass = 0u; pass < $passes; pass += $runs) {
$declare UNROLL for (u32 run = 0u; run < $runs; ++run) {
  $locate if (valid) {
  $load}
}
UNROLL for (u32 run = 0u; run < $runs; ++run) {
  $locate if (valid) {
  $T value[$width];
  $value$finish}
}
}
)",
                names);
  }

  const KernelSpec& spec_;
  Context& context_;
  const Product& p_;
  const Tiling& t_;
  const Cooperation& cooperation_;
  DType dtype_;
  Memory slabs_;
  Blanks blanks_;
};

}  // namespace

Stage product_stage(const KernelSpec& spec, const Target& target, const Product& product) {
  const Tiling tiling = choose_tiling(product, spec.outputs[0].dtype, spec.precision, target);
  const Index tiles = product.batches * ceil_div(product.rows, tiling.rows) *
                      ceil_div(product.columns, tiling.columns);
  return {.kind = Stage::Kind::tiled,
          .print =
              [&spec, &target, product, tiling](Context& context) {
                return ProductPrinter(spec, context, product, tiling, target.cooperation).print();
              },
          .work = tiles * tiling.rows * tiling.columns * product.depth / 16,
          .blocks = tiles * tiling.splits,
          .resident_blocks = tiling.resident_blocks()};
}

}  // namespace kiln::gpu
