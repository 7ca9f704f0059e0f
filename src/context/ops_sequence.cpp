// The ops of transformers: masks, softmax, attention and position encodings.
#include <bit>
#include <cmath>
#include <numbers>

#include "context/packed.h"

namespace kiln::context {
namespace {

Value masked_future(Call& call, double filler) {
  const Value a = call.floats("a");
  call.whole("n_past", 0, 1 << 24);
  const Value last_seen =
      positions(call.graph, a.dtype(), a.extent(-2), 0, 2) + cast(call.variable, a.dtype());
  return select(less(last_seen, positions(call.graph, a.dtype(), a.extent(-1), 1, 2)), filler, a);
}

// ALiBi (Press et al. 2022). Heads past a power of two take the slopes in between.
Value head_slopes(Graph& graph, DType dtype, Index heads, double max_bias) {
  const auto regular = static_cast<double>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  const Value head = positions(graph, dtype, heads, 1, 4);
  const Value step = select(less(head, regular), head + 1, head - (regular - 0.5));
  return exp(step * (-max_bias / regular * std::numbers::ln2));
}

// Scores are [batch, heads, queries, keys]. A mask may have spare rows.
Value with_mask(const Call& call, Value scores) {
  const double max_bias = call.number("max_bias");
  if (!call.has("mask")) {
    if (max_bias > 0) fail(ErrorKind::argument, "`max_bias` needs a `mask` to scale.");
    return scores;
  }
  Value mask = call.floats4("mask");
  if (mask.extent(2) > scores.extent(2)) mask = slice(mask, 2, 0, scores.extent(2));
  call.require(mask.extent(3) == scores.extent(3) && divides(mask.shape(), scores.shape()) &&
                   (mask.extent(2) == scores.extent(2) || mask.extent(2) == 1),
               "`mask` needs an element for each key and a row for each query");
  mask = tile(mask, scores.shape());
  if (max_bias <= 0) return scores + mask;
  return madd(mask, head_slopes(call.graph, mask.dtype(), scores.extent(1), max_bias), scores);
}

// Consecutive query heads share a head of keys and values, so they join its rows.
Value attention(Call& call) {
  const Value q = call.floats4("q");
  Value k = call.floats4("k");
  Value v = call.floats4("v");
  const Index batch = q.extent(0);
  const Index heads = q.extent(1);
  const Index keys = k.extent(2);
  call.require(k.extent(3) == q.extent(3) &&
                   v.shape() == Shape{k.extent(0), k.extent(1), keys, v.extent(3)} &&
                   heads % k.extent(1) == 0 && (k.extent(0) == batch || k.extent(0) == 1),
               "The shapes must be [size, queries, heads], and [size, keys, a divisor of heads]");
  const Index groups = k.extent(1);
  const Index rows = heads / groups * q.extent(2);
  k = broadcast(k, {batch, groups, keys, k.extent(3)});
  v = broadcast(v, {batch, groups, keys, v.extent(3)});
  Value scores = matmul(reshape(q, {batch, groups, rows, q.extent(3)}), swap_last_axes(k));
  const double cap = call.number("logit_softcap");
  scores =
      cap == 0 ? scores * call.number("scale") : tanh(scores * (call.number("scale") / cap)) * cap;
  scores = with_mask(call, reshape(scores, {batch, heads, q.extent(2), keys}));
  Value limits;
  if (call.has("positions")) {
    call.require(call.tensor("positions")->elements() == q.extent(2),
                 "`positions` needs an element for each query");
    limits = reshape(call.integers("positions"), {q.extent(2)});
    const Value last = cast(reshape(limits, {q.extent(2), 1}), q.dtype());
    scores = select(less(last, iota(call.graph, q.dtype(), keys)), -INFINITY, scores);
  }
  if (const Value flash = flash_attention(call, limits)) return flash;
  Value weights = softmax(scores);
  Value mixed = reshape(matmul(reshape(weights, {batch, groups, rows, keys}), v),
                        {batch, heads, q.extent(2), v.extent(3)});
  // A query that may see no key gives zeros.
  if (call.has("mask") || limits) {
    const Value best = reduce(Fn::max, scores, {3});
    mixed = select(equal(best, -INFINITY), 0, mixed);
  }
  return transpose(mixed, {0, 2, 1, 3});
}

enum RopeMode : Index { adjacent = 0, halves = 2, sectioned = 8, vision = 24, interleaved = 40 };

// For each rotated pair: which of a token's positions turns it, and which frequency it has.
struct RopePair {
  int stream;
  Index frequency;
};

std::vector<RopePair> rope_pairs(const Call& call, Index mode, Index pairs) {
  std::vector<RopePair> result;
  const Shape sections = mode < sectioned ? Shape{pairs, 0, 0, 0} : call.wholes("sections");
  const Index period =
      count(sections) == 4 ? sections[0] + sections[1] + sections[2] + sections[3] : 0;
  if (period < 1 || period > call.tensor("a")->ne[0]) {
    fail(ErrorKind::argument, "`sections` must be four counts whose sum fits in a row.");
  }
  for (Index pair = 0; pair < pairs; ++pair) {
    Index place = pair % period;
    int stream = 0;
    if (mode == interleaved) {
      stream = place < 3 * sections[place % 3] ? static_cast<int>(place % 3) : 3;
    } else {
      while (place >= sections[stream]) place -= sections[stream++];
    }
    result.push_back({stream, mode == vision ? place : pair});
  }
  return result;
}

// Radians per position, blended between scaled and unscaled as in YaRN (Peng et al. 2023).
std::vector<double> rope_rates(const Call& call, const std::vector<RopePair>& pairs, double dims) {
  const auto setting = [&](const char* name, double otherwise) {
    return call.has(name) ? call.number(name) : otherwise;
  };
  const double base = setting("freq_base", 10000);
  const double scale = setting("freq_scale", 1);
  const double blend = setting("ext_factor", 0);
  if (base <= 0 || scale <= 0)
    fail(ErrorKind::argument, "`freq_base` and `freq_scale` must be positive.");
  const auto pair_with_turns = [&](double turns) {
    return dims * std::log(setting("n_ctx_orig", 0) / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(base));
  };
  const double low = std::max(0.0, std::floor(pair_with_turns(setting("beta_fast", 32))));
  const double high = std::min(dims - 1, std::ceil(pair_with_turns(setting("beta_slow", 1))));
  std::vector<double> rates;
  for (int i = 0; i < count(pairs); ++i) {
    const double ramp = 1 - std::clamp((i - low) / std::max(0.001, high - low), 0.0, 1.0);
    const double unscaled = blend == 0 ? 0 : ramp * blend;
    rates.push_back(std::pow(base, -2.0 * pairs[i].frequency / dims) *
                    (scale * (1 - unscaled) + unscaled));
  }
  return rates;
}

double rope_magnitude(const Call& call) {
  if (!call.has("attn_factor")) return 1;
  const double growth =
      call.number("ext_factor") == 0 ? 0 : -0.1 * std::log(call.number("freq_scale"));
  return call.number("attn_factor") * (1 + growth);
}

// Gives both elements of each pair its value, along the last axis.
Value for_both(Value by_pair, Index mode) {
  const Index pairs = by_pair.extent(0);
  const Shape both = mode == adjacent ? Shape{pairs, 2} : Shape{2, pairs};
  return reshape(broadcast(mode == adjacent ? reshape(by_pair, {pairs, 1}) : by_pair, both),
                 {2 * pairs});
}

// As [tokens, 1, elements], and negative for the first element of each pair.
Value rope_angles(const Call& call, Index mode, Index pairs, Value a) {
  const Index tokens = a.extent(1);
  const Index streams = mode < sectioned ? 1 : 4;
  const Value places = cast(call.integers("b"), a.dtype());
  call.require(element_count(places.shape()) == streams * tokens,
               "`b` needs a position for each token along axis 2, or four with sections");
  const std::vector<RopePair> layout = rope_pairs(call, mode, pairs);
  const std::vector<double> rates = rope_rates(call, layout, call.number("n_dims"));
  Value angles;
  for (int stream = 0; stream < streams; ++stream) {
    std::vector<double> own(2 * pairs, 0);
    for (Index i = 0; i < pairs; ++i) {
      if (layout[i].stream != stream) continue;
      own[mode == adjacent ? 2 * i : i] = -rates[i];
      own[mode == adjacent ? 2 * i + 1 : pairs + i] = rates[i];
    }
    const Value part = slice(reshape(places, {streams, tokens, 1, 1}), 0, stream, 1) *
                       literal(call.graph, own, {a.dtype(), {2 * pairs}});
    angles = angles ? angles + part : part;
  }
  if (!call.has("c")) return angles;
  const Index factors = call.tensor("c")->elements();
  call.require(factors >= pairs, "`c` needs a factor for each pair");
  return angles / for_both(slice(reshape(call.floats("c"), {factors}), 0, 0, pairs), mode);
}

// For each element, the other of its pair. Neighbours come from two shifted views, because rows
// with a stride of two are slow.
Value partners(Value x, Index mode) {
  const Index width = x.extent(3);
  if (mode != adjacent)
    return concat({slice(x, 3, width / 2, width / 2), slice(x, 3, 0, width / 2)}, 3);
  std::vector<double> is_first(width, 0);
  for (Index i = 0; i < width; i += 2) is_first[i] = 1;
  const Index size = element_count(x.shape());
  const Value padded = pad(reshape(x, {size}), {1}, {1});
  return select(literal(*x.graph, is_first, {x.dtype(), {width}}),
                reshape(slice(padded, 0, 2, size), x.shape()),
                reshape(slice(padded, 0, 0, size), x.shape()));
}

// Rotary embedding (Su et al. 2021). A `direction` of -1 turns the other way.
Value rope(Call& call, double direction) {
  const Value a = call.floats4("a");
  call.result_dtype = call.tensor("a")->dtype();
  const Index mode = call.whole("mode");
  if (std::ranges::count(Shape{adjacent, halves, sectioned, vision, interleaved}, mode) == 0 ||
      (mode >= sectioned && !call.has("sections"))) {
    fail(ErrorKind::argument,
         "`mode` must be a GGML_ROPE_TYPE_, and those with sections need `ggml_rope_multi()`.");
  }
  const Index dims = call.whole("n_dims", 1, std::min<Index>(a.extent(3), 1 << 20));
  call.require(mode == vision ? 2 * dims == a.extent(3) : dims % 2 == 0,
               "`n_dims` must be even, or half a row in the vision mode");
  const Index pairs = mode == vision ? dims : dims / 2;
  const Value angles = rope_angles(call, mode, pairs, a);
  const Value cosine = cos(angles) * rope_magnitude(call);
  const Value sine = sin(angles) * (direction * rope_magnitude(call));
  const Value turning = slice(a, 3, 0, 2 * pairs);
  const Value turned = madd(partners(turning, mode), sine, turning * cosine);
  const Index rest = a.extent(3) - 2 * pairs;
  return rest == 0 ? turned : concat({turned, slice(a, 3, 2 * pairs, rest)}, 3);
}

Value timestep_embedding(Call& call) {
  const Value steps = call.floats("timesteps");
  const Index dim = call.whole("dim", 2);
  const Index half = dim / 2;
  const double decay = -std::log(call.whole("max_period", 1)) / static_cast<double>(half);
  const Value angles = reshape(steps, {element_count(steps.shape()), 1}) *
                       exp(iota(call.graph, steps.dtype(), half) * decay);
  return pad(concat({cos(angles), sin(angles)}, 1), {0, 0}, {0, dim % 2});
}

}  // namespace

void define_sequence_ops(Operations& table) {
  define(table, "diag_mask_inf", [](Call& call) { return masked_future(call, -INFINITY); });
  define(table, "diag_mask_zero", [](Call& call) { return masked_future(call, 0); });
  for (const char* name : {"diag_mask_inf", "diag_mask_inf_inplace", "diag_mask_zero"})
    table[name].variable = "n_past";
  define(table, "soft_max", [](Call& call) { return softmax(call.floats("a")); });
  define(table, "soft_max_ext", [](Call& call) {
    return softmax(with_mask(call, call.floats4("a") * call.number("scale")));
  });
  define(table, "soft_max_ext_back", [](Call& call) {
    call.require(call.tensor("a")->ne == call.tensor("b")->ne, "The shapes must be equal");
    // A mask's slopes only shift the scores, so the gradient is the same for any.
    call.number("max_bias");
    const Value g = call.floats("a");
    const Value y = call.floats("b");
    return y * (g - sum(g * y, {y.rank() - 1})) * call.number("scale");
  });
  define(table, "flash_attn_ext", attention);
  for (const char* name : {"rope", "rope_ext", "rope_multi"}) {
    define(table, name, [](Call& call) { return rope(call, 1); });
  }
  define(table, "rope_ext_back", [](Call& call) { return rope(call, -1); });
  define(table, "timestep_embedding", timestep_embedding);
}

}  // namespace kiln::context
