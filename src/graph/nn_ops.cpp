#include "graph/nn_ops.h"

#include <algorithm>

#include "core/error.h"

namespace kiln {
namespace {

TensorType window_output(Value images, const Window& window, Index channels) {
  if (images.rank() != 4) {
    fail(ErrorKind::shape, "Images need four axes, not ", describe(images.shape()), ".");
  }
  Shape shape{images.extent(0), 0, 0, channels};
  for (int axis = 0; axis < 2; ++axis) {
    if (std::min({window.size[axis], window.strides[axis], window.dilation[axis]}) < 1) {
      fail(ErrorKind::argument, "A window's size, strides and dilation must be positive.");
    }
    if (window.span(axis) > images.extent(axis + 1)) {
      fail(ErrorKind::shape, "A window of ", window.span(axis), " does not fit in an axis of ",
           images.extent(axis + 1), ".");
    }
    shape[axis + 1] = (images.extent(axis + 1) - window.span(axis)) / window.strides[axis] + 1;
  }
  return {images.dtype(), shape};
}

Value below_maximum(Value x) { return x - reduce(Fn::max, x, {x.rank() - 1}); }

}  // namespace

std::vector<Index> Window::pack() const {
  return {size[0], size[1], strides[0], strides[1], dilation[0], dilation[1]};
}

Window Window::unpack(const std::vector<Index>& ints) {
  return {{ints[0], ints[1]}, {ints[2], ints[3]}, {ints[4], ints[5]}};
}

Value pad_same(Value images, const Window& window) {
  Shape before(4, 0);
  Shape after(4, 0);
  for (int axis = 0; axis < 2; ++axis) {
    const Index extent = images.extent(axis + 1);
    const Index last_start = (ceil_div(extent, window.strides[axis]) - 1) * window.strides[axis];
    const Index total = std::max<Index>(0, last_start + window.span(axis) - extent);
    before[axis + 1] = total / 2;
    after[axis + 1] = total - total / 2;
  }
  return pad(images, before, after);
}

Value conv(Value images, Value kernel, Value bias, Pair strides, Pair dilation) {
  if (kernel.rank() != 4 || kernel.extent(2) != images.extent(-1)) {
    fail(ErrorKind::shape, "A kernel of ", describe(kernel.shape()), " does not match images of ",
         describe(images.shape()), ".");
  }
  if (kernel.dtype() != images.dtype() || (bias && bias.dtype() != images.dtype())) {
    fail(ErrorKind::type, "A convolution's operands must have one type.");
  }
  const Window window{{kernel.extent(0), kernel.extent(1)}, strides, dilation};
  Values inputs{images, kernel};
  if (bias) inputs.push_back(broadcast(bias, {kernel.extent(3)}));
  return images.graph->add_one({.op = Op::conv, .ints = window.pack()}, inputs,
                               window_output(images, window, kernel.extent(3)));
}

Value conv_input_grad(Value gradient, Value kernel, const Window& window, const Shape& images) {
  return kernel.graph->add_one({.op = Op::conv_input_grad, .ints = window.pack()},
                               {gradient, kernel}, {kernel.dtype(), images});
}

Value conv_kernel_grad(Value images, Value gradient, const Window& window) {
  const Shape shape{window.size[0], window.size[1], images.extent(3), gradient.extent(3)};
  return images.graph->add_one({.op = Op::conv_kernel_grad, .ints = window.pack()},
                               {images, gradient}, {images.dtype(), shape});
}

Value depthwise(Value images, Value kernel, const Window& window) {
  const Shape out = window_output(images, window, images.extent(3)).shape;
  // With each axis folded into rows of one stride, every tap is a view.
  Shape folded{out[0], 0, window.strides[0], 0, window.strides[1], out[3]};
  Shape after(4, 0);
  for (int axis = 0; axis < 2; ++axis) {
    folded[1 + 2 * axis] = ceil_div(images.extent(axis + 1), window.strides[axis]);
    after[axis + 1] = folded[1 + 2 * axis] * window.strides[axis] - images.extent(axis + 1);
  }
  images = reshape(pad(images, Shape(4, 0), after), folded);
  const auto tap = [&](Value x, int axis, Index position) {
    const Index start = position * window.dilation[axis];
    x = slice(x, 1 + 2 * axis, start / window.strides[axis], out[axis + 1]);
    return slice(x, 2 + 2 * axis, start % window.strides[axis], 1);
  };
  Value total;
  for (Index y = 0; y < window.size[0]; ++y) {
    for (Index x = 0; x < window.size[1]; ++x) {
      const Value pixels = reshape(tap(tap(images, 0, y), 1, x), out);
      const Value weights = slice(slice(kernel, 0, y, 1), 1, x, 1);
      total = total ? madd(pixels, weights, total) : pixels * weights;
    }
  }
  return total;
}

Value max_pool(Value images, const Window& window) {
  Graph& graph = *images.graph;
  const Node& source = graph.producer(images.id);
  // relu commutes with a maximum, and afterwards it and its gradient touch fewer elements.
  const bool defer_relu = source.op == Op::elementwise && source.fn == Fn::relu;
  if (defer_relu) images = {&graph, source.inputs[0]};
  const TensorType type = window_output(images, window, images.extent(-1));
  const Value pooled =
      graph.add({.op = Op::max_pool, .ints = window.pack()}, {images}, {type, type})[0];
  return defer_relu ? relu(pooled) : pooled;
}

Value average_pool(Value images, const Window& window) {
  return images.graph->add_one({.op = Op::average_pool, .ints = window.pack()}, {images},
                               window_output(images, window, images.extent(-1)));
}

Value softmax(Value x) { return x.graph->add_one({.op = Op::softmax}, {x}, x.type()); }
Value log_softmax(Value x) { return x.graph->add_one({.op = Op::log_softmax}, {x}, x.type()); }

Standardized standardize(Value x, const Axes& axes, double epsilon) {
  const TensorType moment = sum(x, axes).type();
  const Values outputs = x.graph->add({.op = Op::standardize, .ints = axes, .number = epsilon}, {x},
                                      {x.type(), moment, moment});
  return {outputs[0], detach(outputs[1]), detach(outputs[2])};
}

Values definition(const Node& node, const Values& inputs) {
  switch (node.op) {
    case Op::softmax: {
      const Value weights = exp(below_maximum(inputs[0]));
      return {weights / sum(weights, {weights.rank() - 1})};
    }
    case Op::log_softmax: {
      const Value shifted = below_maximum(inputs[0]);
      return {shifted - log(sum(exp(shifted), {shifted.rank() - 1}))};
    }
    case Op::standardize: {
      const Value centre = mean(inputs[0], node.ints);
      const Value deviation = inputs[0] - centre;
      const Value variance = mean(deviation * deviation, node.ints);
      return {deviation * (1 / sqrt(variance + node.number)), centre, variance};
    }
    default:
      return {};
  }
}

}  // namespace kiln
