// Embeddings, masks, recurrence and attention.
#include <cmath>

#include "graph/recurrent.h"
#include "train/layer_context.h"

namespace kiln {
namespace {

Value sequences_of(const LayerContext& context) { return context.input_with(2, "time x features"); }
Value counting(Value model, Index length) { return iota(*model.graph, model.dtype(), length); }

// [rows, columns], 1 where the column's number is at most the row's.
Value lower_triangle(Value model, Index rows, Index columns) {
  return less(counting(model, columns) - 0.5, reshape(counting(model, rows), {rows, 1}));
}

Signal embedding(LayerContext& context) {
  const Value tokens = context.input_with(1, "a vector of tokens");
  if (!context.follows_an_input()) fail(ErrorKind::argument, "It must directly follow an input.");
  const Shape shape{context.config().size("vocab_size"), context.config().size("dim")};
  const Value table =
      context.kernel("embeddings", shape, {"random_uniform", {}, shape[1], shape[1]});
  return {rows_at(table, tokens), context.config().flag("mask_zero") ? less(0, tokens) : Value{}};
}

Signal position_embedding(LayerContext& context) {
  const Value x = sequences_of(context);
  const Value table = context.kernel("embeddings", {x.extent(1), x.extent(2)},
                                     {"random_uniform", {}, x.extent(2), x.extent(2)});
  return {x + table, context.input().mask};
}

Signal masking(LayerContext& context) {
  const Value x = sequences_of(context);
  const Value real = 1 - reduce(Fn::min, equal(x, context.config().number("mask_value")), {2});
  return {x * real, reshape(real, {x.extent(0), x.extent(1)})};
}

// From [time, n, features] to the last `kept` states [kept, n, units].
Value run_cell(LayerContext& context, Cell cell, Value x, Index kept, const std::string& prefix) {
  const Settings& config = context.config();
  const Index units = config.size("units");
  const Index sums = gate_count(cell) * units;
  const Initializer usual{"recurrent_uniform", {}, units, sums};
  const Value kernel =
      context.kernel(prefix + "kernel", {x.extent(2), sums}, glorot(x.extent(2), units));
  const Value recurrent = context.kernel(prefix + "recurrent_kernel", {units, sums}, usual);
  // An LSTM starts out remembering (Jozefowicz, Zaremba and Sutskever, 2015).
  const Value bias =
      context.weight(prefix + "bias", {sums},
                     cell == Cell::lstm ? std::vector<double>{0, 1, 0, 0} : std::vector{0.0});
  const Value weights = concat({recurrent, kernel, reshape(bias, {1, sums})}, 0);
  const std::string& inner = config.word("activation");
  const std::string& gates = config.word("recurrent_activation");
  if (inner == "tanh" && gates == "sigmoid") {
    return recurrence(cell, x, weights, kept, context.training());
  }
  const Value states = unrolled_recurrence(
      cell, x, weights, [&](Value sum) { return activate(inner, sum).value; },
      [&](Value sum) { return activate(gates, sum).value; });
  return slice(states, 0, x.extent(0) - kept, kept);
}

// One direction; time-major states, or the final one. A mask or a reversal needs no other kernel:
// the real steps are moved to the front in the order they run, and their states are moved back.
Value run_direction(LayerContext& context, Cell cell, bool backward) {
  Value x = transpose(sequences_of(context), {1, 0, 2});
  const Index time = x.extent(0);
  const Index rows = x.extent(1);
  const bool sequences = context.config().flag("return_sequences");
  Value mask = context.input().mask;
  if (!mask && !backward) {
    const Value states = run_cell(context, cell, x, sequences ? time : 1, "");
    return sequences ? states : reshape(states, {rows, states.extent(2)});
  }
  Value steps_run = static_cast<double>(time) - reshape(counting(x, time), {time, 1});
  if (mask) {
    mask = swap_last_axes(mask);
    const Value order = lower_triangle(x, time, time);
    steps_run = matmul(backward ? swap_last_axes(order) : order, mask);
  }
  const Value places = madd(steps_run - 1, static_cast<double>(rows), counting(x, rows));
  const Value targets = as_indices(mask ? select(mask, places, -1) : places, time * rows);
  x = reshape(scatter_add(reshape(x, {time * rows, x.extent(2)}), targets, time * rows), x.shape());
  const Value states = run_cell(context, cell, x, time, backward ? "backward_" : "");
  return rows_at(
      states, sequences ? places : reshape(slice(places, 0, backward ? 0 : time - 1, 1), {rows}));
}

template <Cell cell>
Signal recurrent_layer(LayerContext& context) {
  Values directions{run_direction(context, cell, false)};
  if (context.config().flag("bidirectional"))
    directions.push_back(run_direction(context, cell, true));
  const Value y = concat(directions, directions[0].rank() - 1);
  if (y.rank() == 2) return {y, {}, Link::other};
  return {transpose(y, {1, 0, 2}), context.input().mask, Link::other};
}

// Vaswani and others (2017). A second input, if any, gives the keys and values.
Signal attention(LayerContext& context) {
  const Settings& config = context.config();
  const Value x = sequences_of(context);
  const Signal source = context.input(context.input_count() - 1);
  if (source.value.rank() != 3) fail(ErrorKind::shape, "Keys must be time x features.");
  const Index heads = config.size("num_heads");
  const Index features = x.extent(2);
  if (!config.has("key_dim") && features % heads != 0) {
    fail(ErrorKind::shape, "`num_heads` must divide the ", features,
         " features, or give `key_dim`.");
  }
  const Index size = config.has("key_dim") ? config.size("key_dim") : features / heads;
  const auto linear = [&](const std::string& name, Value in, Index units) {
    const Value kernel =
        context.kernel(name + "_kernel", {in.extent(2), units}, glorot(in.extent(2), units));
    return project(in, kernel, context.bias(name + "_bias", units));
  };
  const auto split = [&](Value in) {
    return transpose(reshape(in, {in.extent(0), in.extent(1), heads, size}), {0, 2, 1, 3});
  };
  const Value query = split(linear("query", x, heads * size));
  const Value key = split(linear("key", source.value, heads * size));
  const Value value = split(linear("value", source.value, heads * size));
  const Index keys = source.value.extent(1);
  Value allowed = config.flag("causal") ? lower_triangle(x, x.extent(1), keys) : Value{};
  if (source.mask) {
    const Value real = reshape(source.mask, {x.extent(0), 1, 1, keys});
    allowed = allowed ? allowed * real : real;
  }
  Value scores = matmul(query, swap_last_axes(key)) * (1 / std::sqrt(static_cast<double>(size)));
  if (allowed) scores = select(allowed, scores, -1e30);
  Value shares = softmax(scores);
  // A step with nothing to attend to would otherwise spread over forbidden ones.
  if (source.mask) shares = gate(shares, allowed);
  const Value mixed = matmul(dropout(context, shares, config.number("dropout")), value);
  const Value joined =
      reshape(transpose(mixed, {0, 2, 1, 3}), {x.extent(0), x.extent(1), heads * size});
  return {linear("output", joined, features), context.input().mask};
}

}  // namespace

std::span<const LayerType> sequence_layers() {
  static constexpr LayerType table[] = {{"embedding", embedding},
                                        {"position_embedding", position_embedding},
                                        {"masking", masking},
                                        {"lstm", recurrent_layer<Cell::lstm>},
                                        {"gru", recurrent_layer<Cell::gru>},
                                        {"multi_head_attention", attention}};
  return table;
}

}  // namespace kiln
