// RNN, GRU and LSTM, unrolled over time. One product applies the input's weights to all the steps.
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;
using CellFunction = std::function<Tensor(X)>;

// One direction of a layer.
class Direction {
 public:
  Direction(C call, int number, Index gates, std::vector<CellFunction> activations)
      : call_(call), activations_(std::move(activations)), units_(call[2].extent(2)) {
    const auto own = [&](int input) {
      return call.optional(input) ? pick(call[input], 0, number) : Tensor();
    };
    require(call[1].extent(1) == gates * units_, "The weights do not fit the hidden size.");
    input_weights_ = transpose(own(1), {1, 0});
    state_weights_ = transpose(own(2), {1, 0});
    const Tensor both = call.optional(3) ? own(3) : full(call[0].type(), {2 * gates * units_}, 0);
    const Tensors biases = split(both, 0, {gates * units_, gates * units_});
    input_bias_ = biases[0];
    state_bias_ = biases[1];
    peepholes_ = own(7);
  }

  Tensor projected(X x) const { return matmul(x, input_weights_, input_bias_); }

  Tensors rnn(X input, const Tensors& state) const {
    return {activated(0, input + matmul(state[0], state_weights_, state_bias_))};
  }

  Tensors gru(X input, const Tensors& state) const {
    const Tensor& h = state[0];
    const auto product = [&](X rows, Index first, Index gates) {
      return matmul(rows, part(state_weights_, first, gates), part(state_bias_, first, gates));
    };
    const Tensor gates = activated(0, part(input, 0, 2) + product(h, 0, 2));
    const Tensor reset = part(gates, 1);
    const Tensor recalled =
        call_.flag("linear_before_reset") ? reset * product(h, 2, 1) : product(reset * h, 2, 1);
    return {lerp(activated(1, part(input, 2) + recalled), h, part(gates, 0))};
  }

  Tensors lstm(X input, const Tensors& state) const {
    enum { input_gate, output_gate, forget_gate, candidate };
    const Tensor sums = input + matmul(state[0], state_weights_, state_bias_);
    const auto gate = [&](int which, X cell) {
      return activated(0, peepholes_ ? madd(part(peepholes_, which), cell, part(sums, which))
                                     : part(sums, which));
    };
    const Tensor admitted = gate(input_gate, state[1]);
    const Tensor kept = call_.flag("input_forget") ? 1.0 - admitted : gate(forget_gate, state[1]);
    const Tensor cell = madd(kept, state[1], admitted * activated(1, part(sums, candidate)));
    return {gate(output_gate, cell) * activations_[2](cell), cell};
  }

 private:
  Tensor part(X x, Index first, Index gates = 1) const {
    return slice(x, -1, first * units_, gates * units_);
  }
  Tensor activated(int which, X x) const {
    const double limit = call_.real("clip", 0);
    return activations_[which](limit > 0 ? clamp(x, -limit, limit) : x);
  }

  C call_;
  std::vector<CellFunction> activations_;
  Index units_;
  Tensor input_weights_;
  Tensor state_weights_;
  Tensor input_bias_;
  Tensor state_bias_;
  Tensor peepholes_;
};

struct Cell {
  Index gates;
  int states;
  Strings activations;
  Tensors (Direction::*step)(X, const Tensors&) const;
};

// Each activation that has an alpha or a beta takes the next one from the list.
std::vector<CellFunction> activations_of(C call, const Cell& cell, int direction) {
  Strings names = call.words("activations");
  const Reals lists[] = {call.reals("activation_alpha"), call.reals("activation_beta")};
  std::size_t taken[] = {0, 0};
  std::vector<CellFunction> activations;
  const int each = count(cell.activations);
  for (int i = 0; i < (direction + 1) * each; ++i) {
    const std::string name = names.empty() ? cell.activations[i % each] : names.at(i);
    std::array<double, 2> values{};
    activate(name, scalar(Type::f32, 0), [&](const char* parameter, double usual) {
      const int which = parameter[0] == 'b' ? 1 : 0;
      return values[which] =
                 taken[which] < lists[which].size() ? lists[which][taken[which]++] : usual;
    });
    if (i < direction * each) continue;
    activations.emplace_back([name, values](X x) {
      return activate(name, x, [&](const char* parameter, double) {
        return values[parameter[0] == 'b' ? 1 : 0];
      });
    });
  }
  return activations;
}

Tensors recur(C call, const Cell& cell) {
  const bool batch_first = call.flag("layout");
  const auto swapped = [&](X x) { return batch_first ? move_axis(x, 0, 1) : x; };
  const Tensor x = swapped(call[0]);
  require(x.rank() == 3 && x.extent(0) > 0, "It needs a sequence of three axes, with some steps.");
  const Index steps = x.extent(0);
  const Shape state_shape{x.extent(1), call[2].extent(2)};
  const int course = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const Tensor lengths = call.optional(4) ? along(call[4], 0, 2) : Tensor();
  std::vector<Tensors> results(1 + cell.states);
  for (int number = 0; number < (course == 2 ? 2 : 1); ++number) {
    const Direction direction(call, number, cell.gates, activations_of(call, cell, number));
    const Tensor inputs = direction.projected(x);
    Tensors state;
    for (int i = 0; i < cell.states; ++i) {
      state.push_back(call.optional(5 + i)
                          ? reshape(pick(swapped(call[5 + i]), 0, number), state_shape)
                          : full(x.type(), state_shape, 0));
    }
    Tensors outputs(steps);
    for (Index done = 0; done < steps; ++done) {
      const Index time = course == 1 || number == 1 ? steps - 1 - done : done;
      const Tensors next = (direction.*cell.step)(pick(inputs, 0, time), state);
      const Tensor real = lengths ? less(static_cast<double>(time), lengths) : Tensor();
      outputs[time] = real ? select(real, next[0], 0.0) : next[0];
      for (int i = 0; i < cell.states; ++i)
        state[i] = real ? select(real, next[i], state[i]) : next[i];
    }
    results[0].push_back(stack(outputs, 0));
    for (int i = 0; i < cell.states; ++i)
      results[1 + i].push_back(lengths ? select(less(0.0, lengths), state[i], 0.0) : state[i]);
  }
  Tensors stacked{batch_first ? move_axis(stack(results[0], 1), 2, 0) : stack(results[0], 1)};
  for (int i = 0; i < cell.states; ++i) stacked.push_back(swapped(stack(results[1 + i], 0)));
  return stacked;
}

constexpr Operator recurrent_table[] = {
    {"RNN",
     [](C call) {
       return recur(call, {1, 1, {"Tanh"}, &Direction::rnn});
     }},
    {"GRU",
     [](C call) {
       return recur(call, {3, 1, {"Sigmoid", "Tanh"}, &Direction::gru});
     }},
    {"LSTM", [](C call) {
       return recur(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, &Direction::lstm});
     }}};

}  // namespace

Operators recurrent_operators() { return recurrent_table; }

}  // namespace kiln::onnx
