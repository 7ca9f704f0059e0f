// A model's structure, and its forward pass as graph. Shapes here leave out the batch axis.
#pragma once

#include "core/thread_pool.h"
#include "train/settings.h"

namespace kiln {

// A user's function as graph: from its arguments, and a random key in training, to its result.
struct Traced {
  std::function<Value(const Values& arguments, Value key)> build;
  // Differs whenever the function does.
  std::string identity;
};

struct Layer {
  std::string type;
  std::string name;
  Settings config;
  // Nodes are numbered through the inputs, then the layers.
  std::vector<int> parents;
  // An earlier layer whose weights this one uses, or -1.
  int shares = -1;
  bool trainable = true;
  // For the type "custom": a function of the input and of weights with these shapes.
  Traced function{};
  std::vector<std::pair<std::string, Shape>> weight_shapes{};
};

struct Network {
  std::vector<Shape> inputs;
  std::vector<Layer> layers;
  std::vector<int> outputs;

  // Differs between networks whose programs differ.
  std::string key() const;
};

struct Initializer {
  // A named random scheme, or if empty `values`, repeated in blocks to fill the weight.
  std::string scheme;
  std::vector<double> values{0};
  Index fan_in = 1;
  Index fan_out = 1;
};

struct Weight {
  int layer;
  std::string name;
  Shape shape;
  Initializer initializer;
  // Whether the optimiser changes it.
  bool trained;
  double l1 = 0;
  double l2 = 0;
};

// Draws some `elements` of the model's weight with this `number`.
void initialize(const Weight& weight, int number, std::uint64_t seed, Range elements, float* to);

// How a value came from `logits`, so that a loss can start from them.
enum class Link : std::uint8_t { identity, softmax, sigmoid, exponential, other };

struct Signal {
  Value value{};
  // For sequences with padding: [batch, time], 1 at real steps.
  Value mask{};
  Link link = Link::identity;
  Value logits{};
};

struct Forward {
  std::vector<Signal> nodes;
  std::vector<Weight> weights;
  Values weight_values;
};

// Adds one argument for each input.
Values input_arguments(Graph& graph, const Network& network, Index rows, DType dtype = DType::f32);

// Adds one argument for each weight, in layer order. Given a random `key`, this is the training
// pass, which also writes running statistics.
Forward forward(const Network& network, const Values& inputs, Value key = {});

// [batch, features]. Images run through width, height, then channels; the rest are row-major.
Value flatten(Value x);

struct Description {
  std::vector<Shape> shapes;
  std::vector<Weight> weights;
  // To predict one sample.
  double flops;
};
Description describe(const Network& network);

}  // namespace kiln
