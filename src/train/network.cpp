#include "train/network.h"

#include <algorithm>

#include "compile/profile.h"
#include "train/layer_context.h"

namespace kiln {
namespace {

const LayerType& type_named(const std::string& name) {
  for (const auto& table : {basic_layers(), image_layers(), sequence_layers()}) {
    const auto found = std::ranges::find(table, name, &LayerType::name);
    if (found != table.end()) return *found;
  }
  fail(ErrorKind::argument, "There is no layer of type \"", name, "\".");
}

void require_links(const Network& network) {
  const auto within = [](const std::vector<int>& nodes, int end) {
    return !nodes.empty() && std::ranges::all_of(nodes, [&](int n) { return n >= 0 && n < end; });
  };
  bool valid = within(network.outputs, count(network.inputs) + count(network.layers));
  for (int index = 0; index < count(network.layers); ++index) {
    const Layer& layer = network.layers[index];
    valid = valid && within(layer.parents, count(network.inputs) + index) && layer.shares < index;
  }
  if (!valid) fail(ErrorKind::argument, "The model's layers are not connected in order.");
}

Shape without_batch(Value x) {
  const Shape shape = x.shape();
  return {shape.begin() + 1, shape.end()};
}

}  // namespace

std::string Network::key() const {
  std::string key;
  key.reserve(256 * layers.size());
  append_key(key, count(inputs));
  for (const Shape& shape : inputs) append_key(key, shape);
  append_key(key, outputs);
  append_key(key, count(layers));
  for (const Layer& layer : layers) {
    append_key(key, layer.type);
    layer.config.append_key(key);
    append_key(key, layer.parents);
    append_key(key, layer.function.identity);
    append_key(key, Index{layer.shares} * 2 + (layer.trainable ? 1 : 0));
  }
  return key;
}

LayerContext::LayerContext(const Network& network, int index, Forward& pass, Value key)
    : network_(network),
      index_(index),
      layer_(network.layers[index]),
      owner_(layer_.shares < 0 ? layer_ : network.layers[layer_.shares]),
      pass_(pass),
      key_(key) {}

Signal LayerContext::input(int index) const { return pass_.nodes[layer_.parents[index]]; }

bool LayerContext::is_only_reader() const {
  auto readers = std::ranges::count(network_.outputs, layer_.parents[0]);
  for (const Layer& layer : network_.layers)
    readers += std::ranges::count(layer.parents, layer_.parents[0]);
  return readers == 1;
}

Value LayerContext::input_with(int axes, const char* layout) const {
  const Value x = input().value;
  if (x.rank() != axes + 1) {
    fail(ErrorKind::shape, "Each sample must be ", layout, ", not ", describe(without_batch(x)),
         ".");
  }
  return x;
}

Value LayerContext::add_weight(Weight weight) {
  const Value x = input().value;
  if (layer_.shares < 0) {
    pass_.weight_values.push_back(x.graph->argument({x.dtype(), weight.shape}));
    pass_.weights.push_back(std::move(weight));
    return pass_.weight_values.back();
  }
  const auto first = std::ranges::find(pass_.weights, layer_.shares, &Weight::layer);
  const Index at = first - pass_.weights.begin() + weights_taken_++;
  if (at >= count(pass_.weights) || pass_.weights[at].shape != weight.shape) {
    fail(ErrorKind::shape, "Its input needs a `", weight.name, "` of ", describe(weight.shape),
         ", which differs from the one it shares.");
  }
  return pass_.weight_values[at];
}

Value LayerContext::kernel(const std::string& name, const Shape& shape, Initializer usual) {
  if (config().has("initializer")) usual.scheme = config().word("initializer");
  return add_weight({index_, name, shape, std::move(usual), trainable(),
                     config().number_or("l1", 0), config().number_or("l2", 0)});
}

Value LayerContext::weight(const std::string& name, const Shape& shape,
                           std::vector<double> values) {
  return add_weight({index_, name, shape, {"", std::move(values)}, trainable()});
}

Value LayerContext::bias(const std::string& name, Index size) {
  return config().number_or("use_bias", 1) == 0 ? Value{} : weight(name, {size}, {0});
}

Value LayerContext::statistic(const std::string& name, const Shape& shape,
                              std::vector<double> values) {
  return add_weight({index_, name, shape, {"", std::move(values)}, false});
}

Value LayerContext::random(const Shape& shape) {
  return uniform(key_, Index{index_} * 16 + draws_++, {input().value.dtype(), shape});
}

Value LayerContext::run_function() {
  if (!layer_.function.build) fail(ErrorKind::argument, "It has no function.");
  Values arguments;
  for (int i = 0; i < input_count(); ++i) arguments.push_back(input(i).value);
  for (const auto& [name, shape] : layer_.weight_shapes)
    arguments.push_back(weight(name, shape, {0}));
  Value key = key_;
  // Each layer draws its own numbers, so its place in the network is mixed into the key.
  if (key) key = cast(random({}) * 0x1p24, DType::i64);
  return layer_.function.build(arguments, key);
}

Signal LayerContext::activated(Value x, Value mask) const {
  Signal result = activate(config().word_or("activation", "linear"), x);
  result.mask = mask;
  return result;
}

Values input_arguments(Graph& graph, const Network& network, Index rows, DType dtype) {
  Values inputs;
  for (Shape shape : network.inputs) {
    shape.insert(shape.begin(), rows);
    inputs.push_back(graph.argument({dtype, shape}));
  }
  return inputs;
}

Forward forward(const Network& network, const Values& inputs, Value key) {
  require_links(network);
  Forward pass;
  for (const Value input : inputs) pass.nodes.push_back({input});
  for (int index = 0; index < count(network.layers); ++index) {
    const Layer& layer = network.layers[index];
    inputs[0].graph->label = index;
    try {
      LayerContext context(network, index, pass, key);
      pass.nodes.push_back(type_named(layer.type).build(context));
    } catch (const Error& error) {
      fail(error.kind(), "Layer `", layer.name, "`: ", error.what());
    }
    inputs[0].graph->label = -1;
  }
  return pass;
}

Value flatten(Value x) {
  const Shape flat{x.extent(0), element_count(without_batch(x))};
  return reshape(x.rank() == 4 ? transpose(x, {0, 3, 1, 2}) : x, flat);
}

Description describe(const Network& network) {
  Graph graph;
  Forward pass = forward(network, input_arguments(graph, network, 1));
  Description description{{}, std::move(pass.weights), flops_of(graph)};
  for (const Signal& node : pass.nodes) description.shapes.push_back(without_batch(node.value));
  return description;
}

}  // namespace kiln
