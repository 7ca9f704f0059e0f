// Dense, normalising, reshaping and merging layers.
#include <algorithm>

#include "train/layer_context.h"

namespace kiln {
namespace {

Signal dense(LayerContext& context) {
  const Signal in = context.input();
  const Index features = in.value.extent(-1);
  const Index units = context.config().size("units");
  const Value kernel = context.kernel("kernel", {features, units}, glorot(features, units));
  return context.activated(project(in.value, kernel, context.bias("bias", units)), in.mask);
}

Signal activation(LayerContext& context) {
  if (context.config().word("activation") == "linear") return context.input();
  return context.activated(context.input().value, context.input().mask);
}

// The same values in another arrangement, which `move` makes of the logits too.
template <class Move>
Signal rearranged(const Signal& in, const Move& move) {
  if (in.link == Link::identity) return {move(in.value)};
  if (in.link == Link::softmax || in.link == Link::other) return {move(in.value), {}, Link::other};
  return {move(in.value), {}, in.link, move(in.logits)};
}

Signal flatten_layer(LayerContext& context) {
  const Signal in = context.input();
  return in.value.rank() == 2 ? in : rearranged(in, flatten);
}

// The inverse of flattening, so that the two layers undo each other.
Signal reshape_layer(LayerContext& context) {
  const Signal in = context.input();
  const Shape target = context.config().sizes("target_shape");
  const Index rows = in.value.extent(0);
  if (element_count(target) * rows != element_count(in.value.shape())) {
    fail(ErrorKind::shape, "`target_shape` holds ", element_count(target),
         " values, but each sample has ", element_count(in.value.shape()) / rows, ".");
  }
  return rearranged(in, [&](Value x) {
    if (count(target) == 3) {
      return transpose(reshape(flatten(x), {rows, target[2], target[0], target[1]}), {0, 2, 3, 1});
    }
    Shape shape = target;
    shape.insert(shape.begin(), rows);
    return reshape(flatten(x), shape);
  });
}

Signal dropout_layer(LayerContext& context) {
  const Signal in = context.input();
  const double rate = context.config().flag("stochastic") ? context.config().number("rate") : 0;
  if (!context.training() || rate == 0) return in;
  return {dropout(context, in.value, rate), in.mask,
          in.link == Link::identity ? Link::identity : Link::other};
}

Signal batch_norm(LayerContext& context) {
  const Signal in = context.input();
  Graph& graph = *in.value.graph;
  const Shape channels{in.value.extent(-1)};
  const Value gamma = context.weight("gamma", channels, {1});
  const Value beta = context.weight("beta", channels, {0});
  const Value mean = context.statistic("running_mean", channels, {0});
  const Value variance = context.statistic("running_var", channels, {1});
  const double epsilon = context.config().number("eps");
  const Index samples = element_count(in.value.shape()) / channels[0];
  // A single value has no spread to learn from.
  if (!context.training() || !context.trainable() || samples == 1) {
    const Value scale = gamma / sqrt(graph.latest(variance) + epsilon);
    const Value centre = graph.latest(mean);
    return {madd(in.value - centre, scale, beta), in.mask};
  }
  const Standardized batch =
      standardize(in.value, axes_between(0, in.value.rank() - 1), epsilon, gamma, beta);
  const double rate = context.config().number("momentum");
  const double unbias = static_cast<double>(samples) / static_cast<double>(samples - 1);
  graph.write(mean, lerp(graph.latest(mean), reshape(batch.mean, channels), rate));
  graph.write(variance,
              lerp(graph.latest(variance), reshape(batch.variance, channels) * unbias, rate));
  return {batch.values, in.mask};
}

Signal layer_norm(LayerContext& context) {
  const Signal in = context.input();
  const Value gamma = context.weight("gamma", {in.value.extent(-1)}, {1});
  const Value beta = context.weight("beta", {in.value.extent(-1)}, {0});
  const Value x =
      standardize(in.value, {in.value.rank() - 1}, context.config().number("eps")).values;
  return {madd(x, gamma, beta), in.mask};
}

Signal normalization(LayerContext& context) {
  const Signal in = context.input();
  const auto moment = [&](const char* name) {
    const std::vector<double>& values = context.config().numbers(name);
    if (count(values) != 1 && count(values) != in.value.extent(-1)) {
      fail(ErrorKind::shape, "`", name, "` has ", values.size(), " values for ",
           in.value.extent(-1), " features.");
    }
    return context.statistic(name, {in.value.extent(-1)}, values);
  };
  const Value mean = moment("mean");
  const Value variance = moment("variance");
  const Value scale = select(variance, 1 / sqrt(variance), 1);
  return {(in.value - mean) * scale, in.mask};
}

Signal custom(LayerContext& context) {
  const Signal in = context.input();
  const Value y = context.run_function();
  if (y.rank() < 2 || y.extent(0) != in.value.extent(0)) {
    fail(ErrorKind::shape, "`f` must return one row for each sample.");
  }
  const bool keeps_steps = in.mask && y.rank() == 3 && y.extent(1) == in.value.extent(1);
  return {y, keeps_steps ? in.mask : Value{}};
}

// A step is real only if it is real in every input.
Value common_mask(const LayerContext& context) {
  Value mask;
  for (int i = 0; i < context.input_count(); ++i) {
    if (const Value own = context.input(i).mask) mask = mask ? mask * own : own;
  }
  return mask;
}

// Checks that the inputs agree on every axis but `free_axis`.
Values merge_inputs(const LayerContext& context, int free_axis = 0) {
  Values parts;
  for (int i = 0; i < context.input_count(); ++i) {
    parts.push_back(context.input(i).value);
    Shape first = parts[0].shape();
    Shape own = parts[i].shape();
    bool fits = own.size() == first.size();
    for (int axis = 0; fits && axis < count(own); ++axis) {
      fits = axis == free_axis || own[axis] == first[axis];
    }
    if (fits) continue;
    fail(ErrorKind::shape, "`tensors` has shapes ", describe(Shape(first.begin() + 1, first.end())),
         " and ", describe(Shape(own.begin() + 1, own.end())), ", which do not match.");
  }
  return parts;
}

template <Fn fn>
Signal combine(LayerContext& context) {
  const Values parts = merge_inputs(context);
  Value total = parts[0];
  for (int i = 1; i < count(parts); ++i) total = apply(fn, {total, parts[i]});
  return {total, common_mask(context)};
}

Signal concatenate(LayerContext& context) {
  const int axes = context.input().value.rank() - 1;
  const double given = context.config().number("axis");
  if (!(given >= -axes && given < axes)) {
    fail(ErrorKind::shape, "`axis` must be from ", -axes, " to ", axes - 1, ", not ", given, ".");
  }
  const int axis = 1 + static_cast<int>(given < 0 ? given + axes : given);
  const Values parts = merge_inputs(context, axis);
  Values masks;
  bool masked = false;
  for (int i = 0; axis == 1 && i < count(parts); ++i) {
    const Value own = context.input(i).mask;
    masked = masked || own;
    const TensorType type{parts[i].dtype(), {parts[i].extent(0), parts[i].extent(1)}};
    masks.push_back(own ? own : constant(*parts[i].graph, 1, type));
  }
  return {concat(parts, axis), masked ? concat(masks, 1) : common_mask(context)};
}

}  // namespace

Signal activate(const std::string& name, Value x) {
  const auto other = [](Value y) { return Signal{y, {}, Link::other}; };
  if (name == "linear") return {x};
  if (name == "softmax") return {softmax(x), {}, Link::softmax, x};
  if (name == "sigmoid") return {sigmoid(x), {}, Link::sigmoid, x};
  if (name == "exponential") return {exp(x), {}, Link::exponential, x};
  if (name == "relu") return other(relu(x));
  if (name == "leaky_relu") return other(select(x, x, x * 0.01));
  if (name == "elu") return other(select(x, x, expm1(min(x, 0))));
  if (name == "gelu") return other(x * normal_cdf(x));
  if (name == "silu") return other(x * sigmoid(x));
  if (name == "tanh") return other(tanh(x));
  if (name == "softplus") return other(softplus(x));
  fail(ErrorKind::argument, "There is no `activation` called \"", name, "\".");
}

Value dropout(LayerContext& context, Value x, double rate) {
  if (!context.training() || rate == 0) return x;
  return gate(1 / (1 - rate), context.random(x.shape()) - rate) * x;
}

Value project(Value x, Value kernel, Value bias) {
  Shape shape = x.shape();
  shape.back() = kernel.extent(1);
  const Index rows = element_count(x.shape()) / x.extent(-1);
  return reshape(matmul(reshape(x, {rows, x.extent(-1)}), kernel, bias), shape);
}

Value as_indices(Value positions, Index rows) {
  constexpr Index exact_floats = Index{1} << 24;
  if (rows > exact_floats) {
    fail(ErrorKind::memory, "It would look up ", rows, " rows, and the limit is ", exact_floats,
         ". Lower `batch_size` or `vocab_size`.");
  }
  return cast(reshape(positions, {element_count(positions.shape())}), DType::i32);
}

Value rows_at(Value table, Value positions) {
  const Index width = table.extent(-1);
  const Index rows = element_count(table.shape()) / width;
  Shape shape = positions.shape();
  shape.push_back(width);
  return reshape(gather(reshape(table, {rows, width}), as_indices(positions, rows)), shape);
}

std::span<const LayerType> basic_layers() {
  static constexpr LayerType table[] = {{"dense", dense},
                                        {"activation", activation},
                                        {"custom", custom},
                                        {"flatten", flatten_layer},
                                        {"reshape", reshape_layer},
                                        {"dropout", dropout_layer},
                                        {"batch_norm", batch_norm},
                                        {"layer_norm", layer_norm},
                                        {"normalization", normalization},
                                        {"add", combine<Fn::add>},
                                        {"multiply", combine<Fn::mul>},
                                        {"concatenate", concatenate},
                                        {"onnx", custom}};
  return table;
}

}  // namespace kiln
