// Elementwise functions, gated units, reductions, norms, sorting and matrix products.
#include <cmath>

#include "context/packed.h"
#include "context/sorting.h"
#include "graph/autodiff.h"

namespace kiln::context {
namespace {

using Unary = Value (*)(Value);

Value silu(Value x) { return x * sigmoid(x); }
// The tanh form, since (1 + tanh(z)) / 2 is sigmoid(2 z).
Value gelu(Value x) {
  return x * sigmoid(x * madd(x * x, 0.07135481627260025, 1.5957691216057308));
}
Value gelu_erf(Value x) { return x * normal_cdf(x); }
Value gelu_quick(Value x) { return x * sigmoid(x * 1.702); }
Value hardsigmoid(Value x) { return min(max((x + 3) / 6, 0), 1); }

Value round_half_away(Value x) {
  const Value below = floor(abs(x));
  return sign(x) * (below + 1 - less(abs(x) - below, 0.5));
}

const std::pair<const char*, Unary> unary_functions[] = {
    {"abs", abs},
    {"sgn", sign},
    {"neg", neg},
    {"tanh", tanh},
    {"relu", relu},
    {"sigmoid", sigmoid},
    {"exp", exp},
    {"log", log},
    {"sqrt", sqrt},
    {"sin", sin},
    {"cos", cos},
    {"softplus", softplus},
    {"floor", floor},
    {"silu", silu},
    {"gelu", gelu},
    {"gelu_erf", gelu_erf},
    {"gelu_quick", gelu_quick},
    {"hardsigmoid", hardsigmoid},
    {"round", round_half_away},
    {"hardswish", [](Value x) { return x * hardsigmoid(x); }},
    {"step", [](Value x) { return less(0, x); }},
    {"elu", [](Value x) { return select(x, x, expm1(min(x, 0))); }},
    {"ceil", [](Value x) { return -floor(-x); }},
    {"sqr", [](Value x) { return x * x; }}};

// For an op whose result has the type of `a`.
void define_like_a(Operations& table, const std::string& name,
                   const std::function<Value(Call&, Value)>& build) {
  define(table, name, [build](Call& call) {
    const Value a = call.floats("a");
    call.result_dtype = call.tensor("a")->dtype();
    return build(call, a);
  });
}

Value same_shaped(const Call& call, const char* name) {
  call.require(call.tensor(name)->ne == call.tensor("a")->ne, "The shapes must be equal");
  return call.floats(name);
}

void define_elementwise(Operations& table) {
  for (const auto& [name, function] : unary_functions) {
    define_like_a(table, name, [f = function](Call&, Value a) { return f(a); });
  }
  for (const Fn fn : {Fn::add, Fn::sub, Fn::mul, Fn::div}) {
    define_like_a(table, name_of(fn), [fn](Call& call, Value a) {
      const Value b = call.floats("b");
      call.require(divides(b.shape(), a.shape()), "Each extent of `b` must divide that of `a`");
      return apply(fn, {a, tile(b, a.shape())});
    });
  }
  define_like_a(table, "add1", [](Call& call, Value a) {
    call.require(call.tensor("b")->elements() == 1, "`b` must have one element");
    return a + call.floats("b");
  });
  define_like_a(table, "scale", [](Call& call, Value a) { return a * call.number("s"); });
  define_like_a(table, "clamp", [](Call& call, Value a) {
    return max(min(a, call.number("max_val")), call.number("min_val"));
  });
  define_like_a(table, "leaky_relu", [](Call& call, Value a) {
    return select(a, a, a * call.number("negative_slope"));
  });
  define_like_a(table, "silu_back", [](Call& call, Value a) {
    const Value x = same_shaped(call, "b");
    return a * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
  });
}

// In the order of the GGML_GLU_OP_ constants.
Value gated(Index kind, Value x, Value gate) {
  if (kind == 3) return gelu_quick(min(x, 7)) * (max(min(gate, 7), -7) + 1);
  const Unary activations[] = {relu, gelu, silu, nullptr, gelu_erf, gelu_quick};
  return activations[kind](x) * gate;
}

void define_gated_units(Operations& table) {
  const std::pair<std::string, int> units[] = {
      {"glu", -1}, {"reglu", 0}, {"geglu", 1}, {"swiglu", 2}, {"geglu_quick", 5}};
  for (const auto& [name, fixed] : units) {
    const auto kind = [k = fixed](const Call& call) { return k < 0 ? call.whole("op", 0, 5) : k; };
    define_like_a(table, name, [kind, general = fixed < 0](Call& call, Value a) {
      call.require(a.extent(-1) % 2 == 0, "Rows must have an even length");
      const Index half = a.extent(-1) / 2;
      const Index first = general && call.flag("swapped") ? half : 0;
      return gated(kind(call), slice(a, a.rank() - 1, first, half),
                   slice(a, a.rank() - 1, half - first, half));
    });
    define_like_a(table, name + "_split", [kind](Call& call, Value a) {
      return gated(kind(call), a, same_shaped(call, "b"));
    });
  }
}

double epsilon_of(const Call& call) {
  if (call.number("eps") < 0) fail(ErrorKind::argument, "`eps` can't be negative.");
  return call.number("eps");
}

Value rms_norm(Value x, double epsilon) {
  return x * (1 / sqrt(mean(x * x, {x.rank() - 1}) + epsilon));
}

// Groups hold ceiling(channels / n_groups) channels, and the last takes what is left.
Value group_norm(Call& call, Value a) {
  call.floats4("a");
  const Index channels = a.extent(1);
  const Index size = ceil_div(channels, call.whole("n_groups", 1));
  const auto normalized = [&](Index begin, Index groups, Index each) {
    const Value part = slice(a, 1, begin, groups * each);
    const Value rows = reshape(part, {a.extent(0) * groups, each * a.extent(2) * a.extent(3)});
    return reshape(standardize(rows, {1}, epsilon_of(call)).values, part.shape());
  };
  Values parts{normalized(0, channels / size, size)};
  if (const Index rest = channels % size) parts.push_back(normalized(channels - rest, 1, rest));
  return concat(parts, 1);
}

void define_norms(Operations& table) {
  define_like_a(table, "norm", [](Call& call, Value a) {
    return standardize(a, {a.rank() - 1}, epsilon_of(call)).values;
  });
  define_like_a(table, "rms_norm",
                [](Call& call, Value a) { return rms_norm(a, epsilon_of(call)); });
  define_like_a(table, "rms_norm_back", [](Call& call, Value a) {
    const Value x = copy(same_shaped(call, "b"));
    return gradients(rms_norm(x, epsilon_of(call)), {x}, a)[0];
  });
  define_like_a(table, "l2_norm", [](Call& call, Value a) {
    return a / max(sqrt(sum(a * a, {a.rank() - 1})), epsilon_of(call));
  });
  define_like_a(table, "group_norm", group_norm);
}

Value sortable_rows(const Call& call) {
  call.require(call.tensor("a")->ne[0] <= INT32_MAX, "Rows are too long to sort");
  return call.floats("a");
}

void define_reductions(Operations& table) {
  define(table, "sum", [](Call& call) { return sum_all(call.floats("a")); });
  define_like_a(table, "sum_rows", [](Call&, Value a) { return sum(a, {a.rank() - 1}); });
  define_like_a(table, "mean", [](Call&, Value a) { return mean(a, {a.rank() - 1}); });
  define(table, "argmax", [](Call& call) {
    const Value a = call.floats("a");
    Shape shape = a.shape();
    const Index width = shape.back();
    shape.pop_back();
    const Value counted = a.dtype() == DType::f64 ? a : cast(a, counting_type(width));
    return reshape(cast(argmax(counted), DType::i32), shape);
  });
  define(table, "count_equal", [](Call& call) {
    call.require(call.tensor("a")->ne == call.tensor("b")->ne, "The shapes must be equal");
    const Value a = cast(call.stored("a"), DType::f64);
    return cast(sum_all(equal(a, cast(call.stored("b"), DType::f64))), DType::i32);
  });
  define(table, "argsort", [](Call& call) {
    return sorted_positions(sortable_rows(call), call.tensor("a")->ne[0], call.flag("order"));
  });
  define(table, "top_k", [](Call& call) {
    return sorted_positions(sortable_rows(call), call.whole("k", 1, call.tensor("a")->ne[0]), true);
  });
}

// A product rearranges its right operand, which costs more than the arithmetic of a few rows.
Value product_by_weights(Value rows, Value weights) {
  if (rows.extent(0) > 16 || weights.extent(1) < 256) return matmul(rows, weights);
  return swap_last_axes(matmul(swap_last_axes(weights), swap_last_axes(rows)));
}

// Each matrix of `shared` serves a run of consecutive matrices of `each`, from the right.
Value product_with_shared(const Call& call, Value each, Value shared) {
  const Shape own = each.shape();
  const Shape few = shared.shape();
  call.require(own[3] == few[2], "The summed extents must be equal");
  call.require(own[0] % few[0] == 0 && own[1] % few[1] == 0,
               "The last two extents of `a` must divide those of `b`");
  const Index outer = own[0] / few[0];
  const Index rows = own[1] / few[1] * own[2];
  const Shape result{own[0], own[1], own[2], few[3]};
  if (few[0] * few[1] == 1) {
    return reshape(product_by_weights(reshape(each, {outer * rows, own[3]}),
                                      reshape(shared, {few[2], few[3]})),
                   result);
  }
  shared = reshape(broadcast(reshape(shared, {few[0], 1, few[1], few[2], few[3]}),
                             {few[0], outer, few[1], few[2], few[3]}),
                   {own[0], few[1], few[2], few[3]});
  return reshape(matmul(reshape(each, {own[0], few[1], rows, own[3]}), shared), result);
}

// Looking up each token's matrices copies them, so with many tokens every expert takes all of them.
Value expert_product(Call& call) {
  const Value experts = call.floats4("as");
  const Value b = call.floats4("b");
  const Value ids = call.indices("ids", experts.extent(1));
  const Index tokens = ids.extent(2);
  const Index used = ids.extent(3);
  const Index rows = experts.extent(2);
  const Index depth = experts.extent(3);
  call.require(experts.extent(0) * b.extent(0) * ids.extent(0) * ids.extent(1) == 1 &&
                   b.extent(1) == tokens && used % b.extent(2) == 0 && b.extent(3) == depth,
               "The shapes must be [k, m, experts], [k, used or 1, tokens] and [used, tokens]");
  if (const Value packed = packed_expert_product(call, ids)) return packed;
  const Index pairs = tokens * used;
  const Shape result{tokens, used, rows};
  if (pairs <= experts.extent(1)) {
    const Value chosen = reshape(take(experts, 1, ids), {pairs, rows, depth});
    return reshape(matmul(chosen, reshape(tile(b, {1, tokens, used, depth}), {pairs, depth, 1})),
                   result);
  }
  const Index inputs = tokens * b.extent(2);
  const Index products = inputs * experts.extent(1);
  const Value all = matmul(reshape(b, {inputs, depth}),
                           swap_last_axes(reshape(experts, {experts.extent(1) * rows, depth})));
  const DType dtype = counting_type(products);
  const Value input =
      tile(reshape(iota(call.graph, dtype, inputs), {tokens, b.extent(2)}), ids.shape());
  const Value picks = madd(input, static_cast<double>(experts.extent(1)), cast(ids, dtype));
  return reshape(take(reshape(all, {products, rows}), 0, cast(picks, DType::i32)), result);
}

}  // namespace

void define_arithmetic(Operations& table) {
  define_elementwise(table);
  define_gated_units(table);
  define_norms(table);
  define_reductions(table);
  define(table, "mul_mat", [](Call& call) {
    const Value plain =
        product_with_shared(call, call.floats4("b"), swap_last_axes(call.floats4("a")));
    const Value packed = packed_product(call);
    return packed ? packed : plain;
  });
  define(table, "out_prod", [](Call& call) {
    return product_with_shared(call, swap_last_axes(call.floats4("b")), call.floats4("a"));
  });
  define(table, "mul_mat_id", expert_product);
}

}  // namespace kiln::context
