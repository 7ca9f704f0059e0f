#include <algorithm>
#include <cmath>

#include "harness.h"

namespace kiln::test {
namespace {

struct Array {
  Shape shape;
  Numbers data;

  // Indexes align at the last axis, and an axis of one element ignores its index.
  double& operator[](const Shape& index) {
    Index flat = 0;
    const int lead = count(index) - count(shape);
    for (int axis = 0; axis < count(shape); ++axis) {
      flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : index[lead + axis]);
    }
    return data.at(flat);
  }
};
using Inputs = std::vector<Array*>;

template <class Visit>
void each_index(const Shape& shape, const Visit& visit) {
  Shape index(shape.size(), 0);
  for (Index left = element_count(shape); left > 0; --left) {
    visit(index);
    for (int axis = count(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

double window_element(const Node& node, const Inputs& in, const Shape& at) {
  const Window w = Window::unpack(node.ints);
  double result = node.op == Op::max_pool ? -INFINITY : 0;
  each_index({w.size[0], w.size[1]}, [&](const Shape& tap) {
    Shape pixel{at[0], at[1] * w.strides[0] + tap[0] * w.dilation[0],
                at[2] * w.strides[1] + tap[1] * w.dilation[1], at[3]};
    for (int axis = 1; axis <= 2; ++axis) {
      pixel[axis] -= w.before[axis - 1];
      if (pixel[axis] < 0 || pixel[axis] >= in[0]->shape[axis]) return;
    }
    if (node.op == Op::max_pool) {
      result = evaluate(Fn::max, result, (*in[0])[pixel]);
    } else if (node.op == Op::average_pool) {
      result += (*in[0])[pixel] / static_cast<double>(w.size[0] * w.size[1]);
    } else {
      Shape weight{tap[0], tap[1], 0, at[3]};
      for (pixel[3] = 0; pixel[3] < in[0]->shape[3]; weight[2] = ++pixel[3]) {
        result += (*in[0])[pixel] * (*in[1])[weight];
      }
    }
  });
  return result + (count(in) == 3 ? (*in[2])[at] : 0);
}

double row_element(Op op, Array& x, Shape at) {
  const double own = x[at];
  double total = 0;
  Shape best = at;
  best.back() = 0;
  for (at.back() = 0; at.back() < x.shape.back(); ++at.back()) {
    total += std::exp(x[at] - own);
    if (x[at] > x[best]) best = at;
  }
  if (op == Op::argmax) return static_cast<double>(best.back());
  return op == Op::softmax ? 1 / total : -std::log(total);
}

double product_element(const Inputs& in, const Shape& at) {
  double total = count(in) == 3 ? (*in[2])[at] : 0;
  Shape left = at;
  Shape right = at;
  for (Index k = 0; k < in[0]->shape.back(); ++k) {
    left.back() = right[right.size() - 2] = k;
    total += (*in[0])[left] * (*in[1])[right];
  }
  return total;
}

double element(const Node& node, const Inputs& in, Shape at) {
  switch (node.op) {
    case Op::constant:
      return node.number;
    case Op::iota:
      return static_cast<double>(at[0]);
    case Op::elementwise:
      return evaluate(node.fn, (*in[0])[at], (*in[count(in) / 2])[at], (*in.back())[at]);
    case Op::transpose: {
      Shape source(at.size());
      for (int axis = 0; axis < count(at); ++axis) source[node.ints[axis]] = at[axis];
      return (*in[0])[source];
    }
    case Op::slice:
      at[node.ints[0]] += node.ints[1];
      return (*in[0])[at];
    case Op::pad:
      for (int axis = 0; axis < count(at); ++axis) {
        at[axis] -= node.ints[axis];
        if (at[axis] < 0 || at[axis] >= in[0]->shape[axis]) return 0;
      }
      return (*in[0])[at];
    case Op::concat:
      for (Array* part : in) {
        if (at[node.ints[0]] < part->shape[node.ints[0]]) return (*part)[at];
        at[node.ints[0]] -= part->shape[node.ints[0]];
      }
      return NAN;
    case Op::gather:
      at[0] = static_cast<Index>(in[1]->data[at[0]]);
      return at[0] >= 0 && at[0] < in[0]->shape[0] ? (*in[0])[at] : 0;
    case Op::matmul:
      return product_element(in, at);
    case Op::conv:
    case Op::max_pool:
    case Op::average_pool:
      return window_element(node, in, at);
    case Op::argmax:
    case Op::softmax:
    case Op::log_softmax:
      return row_element(node.op, *in[0], at);
    case Op::broadcast:
      return (*in[0])[at];
    default:
      fail(ErrorKind::internal, "No reference for ", name_of(node.op));
  }
}

void standardize(const Node& node, const Inputs& in, Array& out) {
  Array& x = *in[0];
  const Shape& moments = in[1]->shape;
  Array mean{moments, Numbers(element_count(moments), 0)};
  Array square = mean;
  const double share = static_cast<double>(count(mean.data)) / count(x.data);
  each_index(x.shape, [&](const Shape& at) {
    mean[at] += x[at] * share;
    square[at] += x[at] * x[at] * share;
  });
  each_index(x.shape, [&](const Shape& at) {
    out[at] = (x[at] - mean[at]) / std::sqrt(square[at] - mean[at] * mean[at] + node.number);
    out[at] = out[at] * (*in[1])[at] + (*in[2])[at];
  });
}

void compute(const Graph& graph, const Node& node, const Inputs& in, Array& out) {
  if (node.op == Op::reshape || node.op == Op::cast) {
    out.data = in[0]->data;
    if (is_float(graph.type(node.outputs[0]).dtype)) return;
    for (double& x : out.data) x = std::trunc(x);
  } else if (node.op == Op::reduce) {
    const double identity = node.fn == Fn::max ? -INFINITY : INFINITY;
    if (node.fn != Fn::add) std::ranges::fill(out.data, identity);
    each_index(in[0]->shape,
               [&](const Shape& at) { out[at] = evaluate(node.fn, out[at], (*in[0])[at]); });
  } else if (node.op == Op::scatter_add) {
    each_index(in[0]->shape, [&](const Shape& at) {
      const auto row = static_cast<Index>(in[1]->data[at[0]]);
      if (row >= 0 && row < out.shape[0]) out[{row, at[1]}] += (*in[0])[at];
    });
  } else if (node.op == Op::standardize) {
    standardize(node, in, out);
  } else {
    each_index(out.shape, [&](const Shape& at) { out[at] = element(node, in, at); });
  }
}

}  // namespace

std::vector<Numbers> run_reference(const Graph& graph, const std::vector<Numbers>& inputs) {
  std::vector<Array> values(graph.value_count());
  for (int id = 0; id < count(values); ++id) {
    values[id] = {graph.type(id).shape, Numbers(element_count(graph.type(id).shape), 0)};
  }
  for (int i = 0; i < count(inputs); ++i) values[graph.arguments()[i].initial].data = inputs[i];
  for (const Node& node : graph.nodes()) {
    Inputs in;
    for (const int input : node.inputs) in.push_back(&values[input]);
    if (node.op != Op::argument) compute(graph, node, in, values[node.outputs[0]]);
  }
  std::vector<Numbers> outputs;
  for (const Graph::Argument& argument : graph.arguments()) {
    if (argument.written()) outputs.push_back(values[argument.latest].data);
  }
  return outputs;
}

}  // namespace kiln::test
