#include <algorithm>
#include <optional>
#include <set>

#include "compile/passes.h"
#include "graph/control.h"
#include "graph/ops.h"

namespace kiln {
namespace {

// Strides that show the same elements in a new shape, if there are any.
std::optional<Shape> reshaped_strides(const Layout& from, const Shape& shape) {
  if (from.is_dense() || element_count(shape) == 0) return dense_strides(shape);
  Shape strides(shape.size(), 0);
  int source = count(from.shape) - 1;
  // The run of equally spaced elements that is being cut into axes.
  Index run = 1;
  Index step = 0;
  for (int axis = count(shape) - 1; axis >= 0; --axis) {
    while (run % shape[axis] != 0) {
      if (source < 0) return std::nullopt;
      if (from.shape[source] != 1) {
        if (run == 1) step = from.strides[source];
        if (from.strides[source] != run * step) return std::nullopt;
        run *= from.shape[source];
      }
      --source;
    }
    strides[axis] = step;
    step *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

Value add_view(Graph& out, const View& view) {
  const TensorType storage = out.type(view.storage);
  if (view.layout.shape == storage.shape && view.layout.is_dense()) return {&out, view.storage};
  Node node{.op = Op::view, .ints = view.layout.strides};
  node.ints.push_back(view.layout.offset);
  return out.add_one(node, {{&out, view.storage}}, {storage.dtype, view.layout.shape});
}

Value as_view(Graph& out, const Node& node, Value input, const Shape& shape) {
  View view = view_of(out, input.id);
  const Layout from = view.layout;
  Shape& strides = view.layout.strides;
  view.layout.shape = shape;
  if (node.op == Op::reshape) {
    const std::optional<Shape> found = reshaped_strides(from, shape);
    if (!found) return add_view(out, {copy(input).id, Layout::dense(shape)});
    strides = *found;
  } else if (node.op == Op::transpose) {
    for (int axis = 0; axis < count(shape); ++axis) strides[axis] = from.strides[node.ints[axis]];
  } else if (node.op == Op::broadcast) {
    for (int axis = 0; axis < count(from.shape); ++axis) {
      if (from.shape[axis] == 1) strides[axis] = 0;
    }
    strides.insert(strides.begin(), shape.size() - from.shape.size(), 0);
  } else {
    view.layout.offset += node.ints[1] * strides[node.ints[0]];
  }
  return add_view(out, view);
}

bool takes_any_strides(Op op, int input) {
  return op == Op::elementwise || op == Op::reduce || op == Op::pad || op == Op::concat ||
         (op == Op::matmul && input < 2) || (op == Op::recurrence && input == 0);
}

// What BLAS takes: rows or columns that are contiguous and do not overlap.
bool is_library_matrix(const Layout& matrix) {
  const int along = matrix.strides[1] == 1 ? 1 : 0;
  return matrix.strides[along] == 1 && matrix.strides[1 - along] >= matrix.shape[along];
}

Value concat_within(Values parts, int axis, int most) {
  while (count(parts) > most) {
    Values joined;
    for (int first = 0; first < count(parts); first += most) {
      const int last = std::min(first + most, count(parts));
      joined.push_back(concat({parts.begin() + first, parts.begin() + last}, axis));
    }
    parts = joined;
  }
  return concat(parts, axis);
}

// Gives each write a computed storage of its own, so that no write can disturb another.
void separate_writes(Graph& graph) {
  std::set<int> taken;
  for (int index = 0; index < count(graph.arguments()); ++index) {
    const Graph::Argument argument = graph.arguments()[index];
    if (!argument.written()) continue;
    const View view = view_of(graph, argument.latest);
    const bool whole = view.layout.is_dense() &&
                       graph.type(view.storage).bytes() == graph.type(argument.latest).bytes();
    if (whole && graph.producer(view.storage).op != Op::argument &&
        taken.insert(view.storage).second) {
      continue;
    }
    graph.write({&graph, argument.initial}, copy({&graph, argument.latest}));
  }
}

}  // namespace

View view_of(const Graph& graph, int value) {
  const Node& node = graph.producer(value);
  const Shape& shape = graph.type(value).shape;
  if (node.op != Op::view) return {value, Layout::dense(shape)};
  return {node.inputs[0], {shape, {node.ints.begin(), node.ints.end() - 1}, node.ints.back()}};
}

KernelSpec spec_of(const Graph& graph, const Node& node, Precision precision) {
  const auto operand = [&](int value) {
    const View view = view_of(graph, value);
    return Operand{graph.type(value).dtype, view.layout, -1, view.storage,
                   element_count(graph.type(view.storage).shape)};
  };
  KernelSpec spec{node, {}, {}, precision};
  for (const int input : node.inputs) spec.inputs.push_back(operand(input));
  for (const int output : node.outputs) spec.outputs.push_back(operand(output));
  return spec;
}

Graph choose_layouts(const Graph& graph, const Limits& limits) {
  Graph result = rewrite(graph, [&](Graph& out, const Node& node, Values& inputs) -> Values {
    if (node.op >= Op::reshape && node.op <= Op::slice) {
      return {as_view(out, node, inputs[0], graph.type(node.outputs[0]).shape)};
    }
    if (node.op == Op::concat) {
      return {concat_within(inputs, static_cast<int>(node.ints[0]), limits.bindings - 1)};
    }
    for (int i = 0; i < count(inputs); ++i) {
      const View view = view_of(out, inputs[i].id);
      // A subgraph's arguments start at aligned addresses, which a view may not.
      const bool usable =
          node.op == Op::library_product
              ? is_library_matrix(view.layout)
              : view.layout.is_dense() && (!is_host_step(node.op) || view.layout.offset == 0);
      if (!usable && !takes_any_strides(node.op, i)) inputs[i] = copy(inputs[i]);
    }
    return {};
  });
  separate_writes(result);
  // Views of views leave dead nodes, which would look like readers to the fuser.
  return without_dead_nodes(result);
}

}  // namespace kiln
