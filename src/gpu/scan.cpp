#include "gpu/scan.h"

#include "gpu/stage.h"

namespace kiln::gpu {
namespace {

// A phase multiplies a vector for each row by a matrix, then runs `cell` for each unit. The matrix
// is `gates` blocks of the weights from `first_gate` on, transposed in the gradient.
struct Phase {
  Index first_gate;
  Index gates;
  const char* cell;
};

// Cells see the product as `sum`, and as `in` what `fetch` loaded before it. They keep `own`
// between phases and steps. `here` is the row's number through all time.
struct Recipe {
  Index fetched;
  const char* fetch;
  std::vector<Phase> phases;
};

constexpr const char* fetch_projected =
    "UNROLL for (u32 g = 0u; g < $gates; ++g) in[g] = $projected;\n";
constexpr const char* fetch_saved = R"(UNROLL for (u32 g = 0u; g < $gates; ++g) in[g] = $saved;
in[$gates] = t >= $first_kept ? $gradient : AS($T, 0);
in[$gates + 1u] = t > 0u ? $previous : AS($T, 0);
)";

Recipe recipe_for(Cell cell, bool backward) {
  if (cell == Cell::lstm && !backward) {
    return {4, fetch_projected, {{0, 4, R"($T i = sigmoid_$T(in[0] + sum[0]);
$T f = sigmoid_$T(in[1] + sum[1]);
$T g = tanh_$T(in[2] + sum[2]);
$T o = sigmoid_$T(in[3] + sum[3]);
own[0] = f * own[0] + i * g;
$T h = o * tanh_$T(own[0]);
FIRST(0u, h); STATE(h); SAVE(0u, i); SAVE(1u, f); SAVE(2u, g); SAVE(3u, o); SAVE(4u, own[0]);
)"}}};
  }
  if (!backward) {
    return {3,
            fetch_projected,
            {{0, 2, R"(own[1] = sigmoid_$T(in[0] + sum[0]);
$T r = sigmoid_$T(in[1] + sum[1]);
SECOND(0u, r * own[0]); SAVE(0u, own[1]); SAVE(1u, r); SAVE(3u, r * own[0]);
)"},
             {2, 1, R"($T n = tanh_$T(in[2] + sum[0]);
own[0] += own[1] * (n - own[0]);
FIRST(0u, own[0]); STATE(own[0]); SAVE(2u, n);
)"}}};
  }
  // The cell state at this step is the `previous` of the step before, so it is fetched only once.
  if (cell == Cell::lstm) {
    return {6, fetch_saved, {{0, 4, R"($T dh = in[4] + sum[0];
$T squashed = tanh_$T(own[1]);
$T dc = own[0] + dh * in[3] * (AS($T, 1) - squashed * squashed);
$T d[4];
d[0] = dc * in[2] * in[0] * (AS($T, 1) - in[0]);
d[1] = dc * in[5] * in[1] * (AS($T, 1) - in[1]);
d[2] = dc * in[0] * (AS($T, 1) - in[2] * in[2]);
d[3] = dh * squashed * in[3] * (AS($T, 1) - in[3]);
own[0] = dc * in[1];
own[1] = in[5];
UNROLL for (u32 g = 0u; g < 4u; ++g) { FIRST(g, d[g]); RESULT(g, d[g]); }
)"}}};
  }
  return {5,
          fetch_saved,
          {{0, 2, R"($T dh = own[0] + in[3] + sum[0];
$T dz = dh * (in[2] - in[4]) * in[0] * (AS($T, 1) - in[0]);
$T dn = dh * in[0] * (AS($T, 1) - in[2] * in[2]);
own[0] = dh * (AS($T, 1) - in[0]);
FIRST(0u, dz); SECOND(0u, dn); RESULT(0u, dz); RESULT(2u, dn);
)"},
           {2, 1, R"($T dr = sum[0] * in[4] * in[1] * (AS($T, 1) - in[1]);
own[0] += sum[0] * in[1];
FIRST(1u, dr); RESULT(1u, dr);
)"}}};
}

// Each thread takes four columns of the matrix, over one slice of its depth.
struct Cut {
  Index quads;
  Index slices;
  Index slice;

  Cut(Index depth, Index columns)
      : quads(ceil_div(columns, 4)),
        slices(std::min(block_threads / quads, Index{16})),
        slice(round_up(ceil_div(depth, slices), 4)) {
    slices = ceil_div(depth, slice);
  }
  static Cut of(const Phase& phase, Index units, bool backward) {
    return backward ? Cut(phase.gates * units, units) : Cut(units, phase.gates * units);
  }
};

Values padded_weights(Cell cell, Value weights, bool backward) {
  const Index units = weights.extent(0);
  Values matrices;
  for (const Phase& phase : recipe_for(cell, backward).phases) {
    Value matrix = slice(weights, 1, phase.first_gate * units, phase.gates * units);
    if (backward) matrix = swap_last_axes(matrix);
    const Cut cut = Cut::of(phase, units, backward);
    matrices.push_back(
        pad(matrix, {0, 0},
            {cut.slices * cut.slice - matrix.extent(0), cut.quads * 4 - matrix.extent(1)}));
  }
  return matrices;
}

class ScanPrinter {
 public:
  ScanPrinter(const KernelSpec& spec, Context& context, const Target& target, Index rows)
      : spec_(spec),
        context_(context),
        backward_(spec.node.op == Op::scan_grad),
        cell_(static_cast<Cell>(spec.node.ints[0])),
        recipe_(recipe_for(cell_, backward_)),
        dtype_(spec.outputs[0].dtype) {
    const Shape& states = (backward_ ? spec.inputs[1] : spec.outputs[0]).layout.shape;
    units_ = states[2];
    blanks_ = {{"T", type_name(dtype_)},
               {"threads", block_threads},
               {"time", states[0]},
               {"all_rows", states[1]},
               {"rows", rows},
               {"units", units_},
               {"gates", gate_count(cell_)},
               {"fetched", recipe_.fetched},
               {"passes", ceil_div(rows * units_, block_threads)}};
    Index largest = 0;
    for (const Phase& phase : recipe_.phases) {
      const Cut& cut = cuts_.emplace_back(Cut::of(phase, units_, backward_));
      vectors_.push_back(context.resources.shared(dtype_, rows * cut.slices * cut.slice));
      largest = std::max(largest, cut.slices * cut.quads * 4);
    }
    partial_ = context.resources.shared(dtype_, rows * largest);
    const Index quad_bytes = 4 * size_of(dtype_);
    register_room_ = (rows == 1 ? 768 : 640) / quad_bytes;
    shared_room_ = std::max<Index>(0, target.shared_bytes - context.resources.shared_bytes - 1024) /
                   block_threads / quad_bytes;
    context.resources.functions.insert({{Fn::sigmoid, dtype_}, {Fn::tanh, dtype_}});
  }

  std::string print() {
    std::string setup;
    std::string step;
    for (int i = 0; i < count(cuts_); ++i) {
      const auto [keep, multiply] = product(i);
      setup += keep;
      step += multiply + "BARRIER;\n" + for_units(cell_code(i)) + "BARRIER;\n";
    }
    Blanks names;
    std::string start;
    if (backward_) {
      const auto saved = [&](const std::string& row, const std::string& block) {
        return context_.inputs[2].at(
            code("((" + row + ") * ($gates + 1u) + " + block + ") * $units + unit"));
      };
      const Index first_kept = spec_.inputs[1].layout.shape[0] - spec_.inputs[0].layout.shape[0];
      names = {
          {"saved", saved("here", "g")},
          {"first_kept", first_kept},
          {"gradient", context_.inputs[0].at(
                           code("(here - " + Text(first_kept) + " * $all_rows) * $units + unit"))},
          {"previous", cell_ == Cell::lstm
                           ? saved("here - $all_rows", "4u")
                           : context_.inputs[1].at(code("(here - $all_rows) * $units + unit"))}};
      if (cell_ == Cell::lstm) start = "own[1] = " + saved("here", "4u") + ";\n";
    } else {
      names["projected"] = context_.inputs[0].at(code("(here * $gates + g) * $units + unit"));
    }
    return macros() + code(R"($T owned[$passes][2];
$T given[$passes][$fetched];
$setup{
Ix t = $first;
$start}
BARRIER;
UNROLL_BY(1) for (Ix turn = 0u; turn < $time; ++turn) {
Ix t = $now;
$fetch$step}
)",
                           {{"setup", setup},
                            {"first", code(backward_ ? "$time - 1u" : "0u")},
                            {"now", code(backward_ ? "$time - 1u - turn" : "turn")},
                            {"start", for_units(code("own[0] = own[1] = AS($T, 0);\n") + start)},
                            {"fetch", for_units(code(recipe_.fetch, names))},
                            {"step", step}});
  }

 private:
  std::string code(std::string_view pattern, Blanks more = {}) const {
    more.insert(blanks_.begin(), blanks_.end());
    return fill(pattern, more);
  }

  // The places that cells read and write. A scan has its kernel to itself.
  std::string macros() const {
    const auto vector = [&](int phase) {
      const Cut& cut = cuts_[phase];
      return vectors_[phase].at(
                 code("row * " + Text(cut.slices * cut.slice) + " + (g) * $units + unit")) +
             " = x";
    };
    const auto output = [&](int which, const char* index) {
      const std::vector<Memory>& to = context_.outputs[which];
      return to.empty() ? "" : to[0].at(code(index)) + " = x";
    };
    return text("#define in given[pass]\n#define own owned[pass]\n#define FIRST(g, x) ", vector(0),
                "\n#define SECOND(g, x) ", vector(count(cuts_) - 1),
                backward_
                    ? "\n#define RESULT(g, x) " + output(0, "(here * $gates + (g)) * $units + unit")
                    : "\n#define STATE(x) " + output(0, "here * $units + unit") +
                          "\n#define SAVE(g, x) " +
                          output(1, "(here * ($gates + 1u) + (g)) * $units + unit"),
                "\n");
  }

  std::string for_units(const std::string& body) const {
    return code(R"(UNROLL for (u32 pass = 0u; pass < $passes; ++pass) {
u32 row = (pass * $threads + THREAD) / $units;
u32 unit = (pass * $threads + THREAD) % $units;
Ix here = t * $all_rows + block * $rows + row;
if (row < $rows && block * $rows + row < $all_rows) {
$body}
}
)",
                {{"body", body}});
  }

  std::string cell_code(int phase) const {
    const Cut& cut = cuts_[phase];
    return code(R"($T sum[$sums];
UNROLL for (u32 g = 0u; g < $sums; ++g) {
  sum[g] = AS($T, 0);
  UNROLL for (u32 part = 0u; part < $slices; ++part)
    sum[g] += $partial[(row * $slices + part) * $columns + g * $units + unit];
}
)",
                {{"sums", backward_ ? 1 : recipe_.phases[phase].gates},
                 {"slices", cut.slices},
                 {"columns", cut.quads * 4},
                 {"partial", partial_.name}}) +
           code(recipe_.phases[phase].cell);
  }

  // The code that takes a phase's weights in, and the code that multiplies by them. As many as fit
  // stay in registers, then in shared memory; the rest are read again at each step.
  std::pair<std::string, std::string> product(int phase) {
    const Cut& cut = cuts_[phase];
    const Index held = std::min(cut.slice, register_room_ / 4 * 4);
    const Index near = std::min(cut.slice - held, shared_room_ / 4 * 4);
    register_room_ -= held;
    shared_room_ -= near;
    const Memory store_near = context_.resources.shared(dtype_, near * block_threads * 4);
    Blanks names{{"kept", text("kept", phase)},
                 {"quads", cut.quads},
                 {"slices", cut.slices},
                 {"slice", cut.slice},
                 {"held", held},
                 {"near", near},
                 {"vector", vectors_[phase].name},
                 {"partial", partial_.name},
                 {"shelf", store_near.name}};
    const Memory& matrix = context_.inputs[count(context_.inputs) - count(cuts_) + phase];
    const auto from_matrix = [&](const Registers& to, const char* depth) {
      return load(
          to, matrix,
          code(text("((THREAD / $quads * $slice + ", depth, ") * $quads + THREAD % $quads) * 4u"),
               names),
          4);
    };
    names.insert({{"hold", from_matrix({names["kept"], "k * 4u"}, "k")},
                  {"read", from_matrix({"w"}, "k")},
                  {"stream", from_matrix({"w", "q * 4u"}, "k + q")}});
    const std::string keep = code(R"($T $kept[$held * 4u + 4u];
for (u32 i = THREAD; i < $rows * $slices * $slice; i += $threads) $vector[i] = AS($T, 0);
if (THREAD < $quads * $slices) {
UNROLL for (u32 k = 0u; k < $held; ++k) {
$hold}
UNROLL_BY(8) for (u32 k = $held; k < $held + $near; ++k) {
  $T w[4];
  $read STORE(4, w, 0u, $shelf, ((k - $held) * $threads + THREAD) * 4u);
}
}
)",
                                  names);
    const auto span = [&](const char* hint, Index begin, Index end, const char* get) {
      if (begin == end) return std::string();
      Blanks own = names;
      own.insert({{"hint", hint}, {"begin", begin}, {"end", end}, {"get", code(get, names)}});
      return code(R"($hint for (u32 k = $begin; k < $end; k += 4u) {
  $T w[16];
  UNROLL for (u32 q = 0u; q < 4u; ++q) {
  $get}
  UNROLL for (u32 row = 0u; row < $rows; ++row) {
    $T x[4];
    LOAD(4, x, 0u, $vector, (row * $slices + THREAD / $quads) * $slice + k);
    UNROLL for (u32 i = 0u; i < 16u; ++i) sums[row * 4u + i % 4u] += x[i / 4u] * w[i];
  }
}
)",
                  own);
    };
    names["spans"] =
        span("UNROLL", 0, held,
             "UNROLL for (u32 i = 0u; i < 4u; ++i) w[q * 4u + i] = $kept[(k + q) * 4u + i];\n") +
        span("UNROLL_BY(4)", held, held + near,
             "LOAD(4, w, q * 4u, $shelf, ((k + q - $held) * $threads + THREAD) * 4u);\n") +
        span("UNROLL_BY(2)", held + near, cut.slice, "$stream");
    return {keep, code(R"(if (THREAD < $quads * $slices) {
$T sums[$rows * 4u];
UNROLL for (u32 i = 0u; i < $rows * 4u; ++i) sums[i] = AS($T, 0);
$spans UNROLL for (u32 row = 0u; row < $rows; ++row)
  STORE(4, sums, row * 4u, $partial, (row * $slices * $quads + THREAD) * 4u);
}
)",
                       names)};
  }

  const KernelSpec& spec_;
  Context& context_;
  bool backward_;
  Cell cell_;
  Recipe recipe_;
  DType dtype_;
  Index units_ = 0;
  std::vector<Cut> cuts_;
  std::vector<Memory> vectors_;
  Memory partial_;
  // In rows of a thread's four columns.
  Index register_room_ = 0;
  Index shared_room_ = 0;
  Blanks blanks_;
};

}  // namespace

Scanned scan(Cell cell, Value projected, Value weights, bool differentiable) {
  const Index units = weights.extent(0);
  Values inputs = padded_weights(cell, weights, false);
  inputs.insert(inputs.begin(), projected);
  const auto type = [&](Index width) {
    return TensorType{projected.dtype(), {projected.extent(0), projected.extent(1), width}};
  };
  const Values outputs =
      weights.graph->add({.op = Op::scan, .ints = {static_cast<Index>(cell)}}, inputs,
                         {type(units), type(differentiable ? (gate_count(cell) + 1) * units : 0)});
  return {outputs[0], outputs[1]};
}

Value scan_gradient(Cell cell, const Scanned& forward, Value weights, Value gradient) {
  Values inputs = padded_weights(cell, weights, true);
  inputs.insert(inputs.begin(), {gradient, forward.states, forward.saved});
  TensorType type = forward.states.type();
  type.shape[2] = weights.extent(1);
  return weights.graph->add_one({.op = Op::scan_grad, .ints = {static_cast<Index>(cell)}}, inputs,
                                type);
}

Stage scan_stage(const KernelSpec& spec, const Target& target) {
  const Index all_rows = spec.outputs[0].layout.shape[1];
  // For its vectors and partial sums, at most.
  const Index row_bytes = 2304 * size_of(spec.outputs[0].dtype);
  const Index rows = std::clamp<Index>(
      std::min(ceil_div(all_rows, target.processors), (target.shared_bytes - 1024) / row_bytes), 1,
      4);
  return {
      .kind = Stage::Kind::alone,
      .print = [&spec, &target, rows](
                   Context& context) { return ScanPrinter(spec, context, target, rows).print(); },
      .blocks = ceil_div(all_rows, rows),
      .resident_blocks = 1};
}

}  // namespace kiln::gpu
