#include <algorithm>

#include "core/error.h"
#include "graph/autodiff.h"
#include "graph/nn_ops.h"
#include "graph/recurrent.h"

namespace kiln {
namespace {

Values elementwise_rule(Fn fn, Values inputs, Value y, Value g) {
  inputs.resize(3);
  const Value a = inputs[0];
  const Value b = inputs[1];
  const Value c = inputs[2];
  const Value none;
#define KILN_ROW(name, arity, value, ...) \
  if (fn == Fn::name) return {__VA_ARGS__};
  KILN_ELEMENTWISE(KILN_ROW)
#undef KILN_ROW
  return {};
}

Value untranspose(Value g, const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < count(order); ++axis) inverse[order[axis]] = axis;
  return transpose(g, inverse);
}

Value unpad(Value g, const Shape& before, const Shape& shape) {
  for (int axis = 0; axis < count(shape); ++axis) g = slice(g, axis, before[axis], shape[axis]);
  return g;
}

Values unconcat(Value g, int axis, const Values& parts) {
  Values pieces;
  Index begin = 0;
  for (const Value part : parts) {
    pieces.push_back(slice(g, axis, begin, part.extent(axis)));
    begin += part.extent(axis);
  }
  return pieces;
}

// Ties share the gradient equally.
Value extremum_rule(Value x, Value y, Value g) {
  const Value winners = equal(x, y);
  return winners * (g / sum_to(winners, y.shape()));
}

Values standardize_rule(const Node& node, const Values& in, const Values& out, Value g) {
  const double share = -static_cast<double>(element_count(out[1].shape())) /
                       static_cast<double>(std::max<Index>(1, element_count(g.shape())));
  const Value level = sum(g, node.ints);
  const Value spread = 1 / sqrt(out[2] + node.number);
  const Value slope = sum(g * (in[0] - out[1]), node.ints) * spread;
  const Value factor = in[1] * spread;
  const Value per_deviation = factor * spread * slope * share;
  const Value offset = factor * level * share;
  const Value correction = madd(in[0] - out[1], per_deviation, offset);
  return {madd(g, factor, correction), slope, level};
}

Values window_rule(const Node& node, const Values& in, const Values& out, Value g) {
  const Window window = Window::unpack(node.ints);
  const auto forward = [&](Value images, Value kernel) { return conv(images, kernel, {}, window); };
  switch (node.op) {
    case Op::conv:
      return {conv_input_grad(g, in[1], window, in[0].shape()), conv_kernel_grad(in[0], g, window),
              sum_to(g, {g.extent(-1)})};
    case Op::conv_input_grad:
      return {forward(g, in[1]), conv_kernel_grad(g, in[0], window)};
    case Op::conv_kernel_grad:
      return {conv_input_grad(in[1], g, window, in[0].shape()), forward(in[0], g)};
    case Op::max_pool:
      return {g.graph->add_one({.op = Op::max_pool_grad, .ints = node.ints}, {g, out[1]},
                               in[0].type())};
    case Op::average_pool:
      return {
          g.graph->add_one({.op = Op::average_pool_grad, .ints = node.ints}, {g}, in[0].type())};
    default:
      return {average_pool(g, window)};
  }
}

}  // namespace

Values input_gradients(const Node& node, const Values& inputs, const Values& outputs, Value g,
                       const std::vector<bool>& wanted) {
  const Value x = inputs[0];
  const Value y = outputs[0];
  switch (node.op) {
    case Op::elementwise:
      return elementwise_rule(node.fn, inputs, y, g);
    case Op::cast:
      return {cast(g, x.dtype())};
    case Op::reshape:
      return {reshape(g, x.shape())};
    case Op::transpose:
      return {untranspose(g, node.ints)};
    case Op::broadcast:
      return {sum_to(g, x.shape())};
    case Op::pad:
      return {unpad(g, node.ints, x.shape())};
    case Op::concat:
      return unconcat(g, static_cast<int>(node.ints[0]), inputs);
    case Op::gather:
      return {scatter_add(g, inputs[1], x.extent(0))};
    case Op::scatter_add:
      return {gather(g, inputs[1])};
    case Op::reduce:
      return {node.fn == Fn::add ? broadcast(g, x.shape()) : extremum_rule(x, y, g)};
    case Op::foreign:
      return node.foreign->gradients ? node.foreign->gradients(inputs, y, g) : Values{};
    case Op::argmax:
      return {};
    case Op::matmul:
      return {matmul(g, swap_last_axes(inputs[1])), matmul(swap_last_axes(x), g),
              sum_to(g, {g.extent(-1)})};
    case Op::conv:
    case Op::conv_input_grad:
    case Op::conv_kernel_grad:
    case Op::max_pool:
    case Op::average_pool:
    case Op::average_pool_grad:
      return window_rule(node, inputs, outputs, g);
    case Op::softmax:
      return {y * (g - sum(g * y, {y.rank() - 1}))};
    case Op::log_softmax: {
      const Value total = sum(g, {y.rank() - 1});
      return {g - exp(y) * total};
    }
    case Op::standardize:
      return standardize_rule(node, inputs, outputs, g);
    case Op::recurrence:
      return recurrence_gradients(static_cast<Cell>(node.ints[0]), x, inputs[1], outputs[1], g,
                                  wanted[0]);
    default:
      fail(ErrorKind::argument, "The op ", name_of(node.op), " has no gradient.");
  }
}

}  // namespace kiln
