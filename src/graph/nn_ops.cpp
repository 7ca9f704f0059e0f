#include "graph/nn_ops.h"

#include <algorithm>
#include <cmath>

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
    if (window.span(axis) > window.padded(axis, images.extent(axis + 1))) {
      fail(ErrorKind::shape, "A window of ", window.span(axis), " does not fit in an axis of ",
           images.extent(axis + 1), ".");
    }
    shape[axis + 1] = window.positions(axis, images.extent(axis + 1));
  }
  return {images.dtype(), shape};
}

TensorType pool_output(Value images, const Window& window) {
  if (window.padded(0, 0) + window.padded(1, 0) != 0)
    fail(ErrorKind::argument, "Pooling takes no padding.");
  return window_output(images, window, images.extent(-1));
}

Value below_maximum(Value x) { return x - reduce(Fn::max, x, {x.rank() - 1}); }

Value convolve_groups(const Values& inputs, const Window& window) {
  const Value images = inputs[0];
  const Value kernel = inputs[1];
  const Value bias = count(inputs) == 3 ? inputs[2] : Value{};
  const Index channels = kernel.extent(2);
  const Index groups = images.extent(3) / channels;
  const Index filters = kernel.extent(3) / groups;
  if (channels == 1 && filters == 1) {
    const Value sums =
        depthwise(images, reshape(kernel, {window.size[0], window.size[1], groups}), window);
    return bias ? sums + bias : sums;
  }
  Values parts;
  for (Index group = 0; group < groups; ++group) {
    parts.push_back(conv(slice(images, 3, group * channels, channels),
                         slice(kernel, 3, group * filters, filters),
                         bias ? slice(bias, 0, group * filters, filters) : bias, window));
  }
  return concat(parts, 3);
}

Value pool_after_padding(Fn fn, Value images, Window window) {
  const Shape before{0, window.before[0], window.before[1], 0};
  const Shape after{0, window.after[0], window.after[1], 0};
  window.before = window.after = {0, 0};
  Value padded = pad(images, before, after);
  if (fn == Fn::add)
    return average_pool(padded, window) * static_cast<double>(window.size[0] * window.size[1]);
  if (padded.id != images.id) {
    const TensorType pixels{images.dtype(), {1, images.extent(1), images.extent(2), 1}};
    padded = select(pad(constant(*images.graph, 1, pixels), before, after), padded, -INFINITY);
  }
  return max_pool(padded, window);
}

}  // namespace

std::vector<Index> Window::pack() const {
  std::vector<Index> ints;
  for (const Pair& pair : {size, strides, dilation, before, after})
    ints.insert(ints.end(), pair.begin(), pair.end());
  return ints;
}

Window Window::unpack(const std::vector<Index>& ints, int which) {
  const auto pair = [&](int index) {
    return Pair{ints[10 * which + 2 * index], ints[10 * which + 2 * index + 1]};
  };
  return {pair(0), pair(1), pair(2), pair(3), pair(4)};
}

Window with_same_padding(Window window, Value images) {
  for (int axis = 0; axis < 2; ++axis) {
    const Index extent = images.extent(axis + 1);
    const Index last_start = (ceil_div(extent, window.strides[axis]) - 1) * window.strides[axis];
    const Index total = std::max<Index>(0, last_start + window.span(axis) - extent);
    window.before[axis] = total / 2;
    window.after[axis] = total - total / 2;
  }
  return window;
}

Value conv(Value images, Value kernel, Value bias, const Window& window) {
  if (kernel.shape() !=
      Shape{window.size[0], window.size[1], images.extent(-1), kernel.extent(-1)}) {
    fail(ErrorKind::shape, "A kernel of ", describe(kernel.shape()), " does not match images of ",
         describe(images.shape()), ".");
  }
  if (kernel.dtype() != images.dtype() || (bias && bias.dtype() != images.dtype())) {
    fail(ErrorKind::type, "A convolution's operands must have one type.");
  }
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
    folded[1 + 2 * axis] =
        ceil_div(window.padded(axis, images.extent(axis + 1)), window.strides[axis]);
    after[axis + 1] =
        folded[1 + 2 * axis] * window.strides[axis] - images.extent(axis + 1) - window.before[axis];
  }
  images = reshape(pad(images, {0, window.before[0], window.before[1], 0}, after), folded);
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

Value grouped_conv(Value images, Value kernel, Value bias, const Window& window) {
  const Index channels = kernel.extent(2);
  if (channels == images.extent(-1)) return conv(images, kernel, bias, window);
  if (kernel.shape() != Shape{window.size[0], window.size[1], channels, kernel.extent(-1)} ||
      channels == 0 || images.extent(-1) < channels || images.extent(-1) % channels != 0 ||
      kernel.extent(3) % (images.extent(-1) / channels) != 0) {
    fail(ErrorKind::shape, "A kernel of ", describe(kernel.shape()), " does not divide images of ",
         describe(images.shape()), " into groups.");
  }
  Values inputs{images, kernel};
  if (bias) inputs.push_back(broadcast(bias, {kernel.extent(3)}));
  return images.graph->add_one({.op = Op::grouped_conv, .ints = window.pack()}, inputs,
                               window_output(images, window, kernel.extent(3)));
}

Value padded_pool(Fn fn, Value images, const Window& window) {
  return images.graph->add_one({.op = Op::padded_pool, .fn = fn, .ints = window.pack()}, {images},
                               window_output(images, window, images.extent(-1)));
}

Value max_pool(Value images, const Window& window) {
  Graph& graph = *images.graph;
  const Node& source = graph.producer(images.id);
  // relu commutes with a maximum, and afterwards it and its gradient touch fewer elements.
  const bool defer_relu = source.op == Op::elementwise && source.fn == Fn::relu;
  if (defer_relu) images = {&graph, source.inputs[0]};
  const TensorType type = pool_output(images, window);
  const Value pooled =
      graph.add({.op = Op::max_pool, .ints = window.pack()}, {images}, {type, type})[0];
  return defer_relu ? relu(pooled) : pooled;
}

Value trimmed_for(const Window& window, Value images) {
  Graph& graph = *images.graph;
  const Node source = graph.producer(images.id);
  const Values inputs = graph.handles(source.inputs);
  if (source.op == Op::elementwise && source.fn == Fn::relu) {
    const Value trimmed = trimmed_for(window, inputs[0]);
    return trimmed.id == inputs[0].id ? images : relu(trimmed);
  }
  if (source.op != Op::conv) return images;
  Window shorter = Window::unpack(source.ints);
  for (int axis = 0; axis < 2; ++axis) {
    const Index unused = (images.extent(axis + 1) - window.span(axis)) % window.strides[axis];
    shorter.after[axis] -= unused * shorter.strides[axis];
  }
  if (shorter.pack() == source.ints) return images;
  return conv(inputs[0], inputs[1], count(inputs) == 3 ? inputs[2] : Value{}, shorter);
}

Value average_pool(Value images, const Window& window) {
  return images.graph->add_one({.op = Op::average_pool, .ints = window.pack()}, {images},
                               pool_output(images, window));
}

Value softmax(Value x) { return x.graph->add_one({.op = Op::softmax}, {x}, x.type()); }
Value log_softmax(Value x) { return x.graph->add_one({.op = Op::log_softmax}, {x}, x.type()); }

Standardized standardize(Value x, const Axes& axes, double epsilon, Value scale, Value shift) {
  const TensorType moment = sum(x, axes).type();
  const auto like_moments = [&](Value given, double otherwise) {
    return given ? broadcast(given, moment.shape) : constant(*x.graph, otherwise, moment);
  };
  const Values inputs{x, like_moments(scale, 1), like_moments(shift, 0)};
  const Values outputs = x.graph->add({.op = Op::standardize, .ints = axes, .number = epsilon},
                                      inputs, {x.type(), moment, moment});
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
      const Value factor = inputs[1] / sqrt(variance + node.number);
      // Subtracting again is cheaper than storing the deviations.
      return {madd(inputs[0] - centre, factor, inputs[2]), centre, variance};
    }
    case Op::grouped_conv:
      return {convolve_groups(inputs, Window::unpack(node.ints))};
    case Op::padded_pool:
      return {pool_after_padding(node.fn, inputs[0], Window::unpack(node.ints))};
    default:
      return {};
  }
}

}  // namespace kiln
