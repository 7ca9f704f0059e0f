// The engine's graphs have fixed shapes. So the pass is built for three batch sizes, and whatever
// differs between them is written as a straight line in the number of rows.
#include "onnx/export.h"

#include <bit>
#include <map>

#include "compile/passes.h"
#include "core/error.h"
#include "onnx/export_ops.h"

namespace kiln::onnx {
namespace {

using Names = ModelWriter::Names;

// Unlikely to equal another extent, which would let a builder skip a node.
constexpr std::array<Index, 3> batch_sizes{241, 251, 263};

[[noreturn]] void fail_not_linear() {
  fail(ErrorKind::argument,
       "A layer of `model` depends on the number of rows in a way that can't be exported.");
}

Graph prediction_graph(const Network& network, const std::vector<Port>& inputs,
                       const std::vector<Port>& outputs, Index rows) {
  Graph graph;
  const auto row_of = [&](const std::vector<double>& numbers) {
    return literal(graph, numbers, {DType::f32, {count(numbers)}});
  };
  Values values = input_arguments(graph, network, rows);
  for (int i = 0; i < count(inputs); ++i) {
    if (!inputs[i].center.empty())
      values[i] = (values[i] - row_of(inputs[i].center)) / row_of(inputs[i].scale);
  }
  const Forward pass = forward(network, values);
  for (int i = 0; i < count(outputs); ++i) {
    const Value y = flatten(pass.nodes[network.outputs[i]].value);
    graph.output(outputs[i].center.empty()
                     ? y
                     : madd(y, row_of(outputs[i].scale), row_of(outputs[i].center)));
  }
  return rewrite(graph, [](Graph&, const Node& node, Values& operands) {
    return node.op == Op::standardize ? definition(node, operands) : Values{};
  });
}

class Exporter {
 public:
  Exporter(const std::vector<Graph>& graphs, ModelWriter& out)
      : graphs_(graphs), graph_(graphs[0]), out_(out), written_(graph_.value_count()) {
    for (const Graph& other : graphs) {
      if (!std::ranges::equal(graph_.nodes(), other.nodes(), {}, &Node::inputs, &Node::inputs))
        fail_not_linear();
    }
  }

  // The first argument must be bound first.
  void bind(int argument, const std::string& name) {
    written_[graph_.arguments()[argument].initial] = {name, true};
    if (argument == 0) rows_ = out_.node("Shape", {name}, {{"end", 1}});
  }

  void write_nodes() {
    for (int index = 0; index < count(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      if (node.op != Op::argument) written_[node.outputs[0]] = write(node, index);
    }
  }

  std::string whole(int value) {
    Written& found = written_[value];
    return found.whole ? found.name : out_.node("Expand", {found.name, shape_of(value)});
  }

 private:
  // Broadcasting waits until something needs it.
  struct Written {
    std::string name;
    bool whole;
  };

  // `get` reads some numbers from one of the graphs.
  template <class Get>
  std::string varying(DType dtype, const Get& get) {
    std::vector<double> base;
    std::vector<double> slope;
    for (const auto number : get(graph_)) {
      const auto at = [&](int which) {
        return static_cast<double>(get(graphs_[which])[base.size()]);
      };
      const bool fixed = std::bit_cast<Index>(at(0)) == std::bit_cast<Index>(at(1));
      slope.push_back(fixed ? 0 : (at(1) - at(0)) / (batch_sizes[1] - batch_sizes[0]));
      if (!fixed && at(2) != at(0) + slope.back() * (batch_sizes[2] - batch_sizes[0]))
        fail_not_linear();
      base.push_back(static_cast<double>(number) - slope.back() * batch_sizes[0]);
    }
    const auto written = [&](const std::vector<double>& numbers) {
      return dtype == DType::i64 ? out_.integers({numbers.begin(), numbers.end()})
                                 : out_.numbers(numbers, {dtype, {}});
    };
    if (std::ranges::count(slope, 0) == count(slope)) return written(base);
    const std::string rows =
        dtype == DType::i64 ? rows_ : cast(out_.node("Squeeze", {rows_}), dtype);
    return out_.node("Add", {out_.node("Mul", {rows, written(slope)}), written(base)});
  }

  std::string shape_of(int value) {
    std::string& name = shapes_[{graph_.type(value).shape, graphs_[1].type(value).shape}];
    if (name.empty())
      name = varying(DType::i64, [&](const Graph& graph) { return graph.type(value).shape; });
    return name;
  }

  std::string cast(const std::string& x, DType dtype) {
    return out_.node("Cast", {x}, {{"to", ModelWriter::type_code(dtype)}});
  }
  std::string scalar(double number, DType dtype) { return out_.numbers({number}, {dtype, {}}); }
  std::string column(const std::string& x) {
    return out_.node("Unsqueeze", {x, out_.integers({1})});
  }

  // Moves indices that are out of range to 0, and says which rows those are not.
  std::pair<std::string, std::string> checked_indices(const std::string& given, int table) {
    const std::string indices = cast(given, DType::i64);
    const std::string rows =
        varying(DType::i64, [&](const Graph& graph) { return Shape{graph.type(table).shape[0]}; });
    const std::string zero = out_.integers({0});
    const std::string valid = out_.node(
        "And", {out_.node("GreaterOrEqual", {indices, zero}), out_.node("Less", {indices, rows})});
    return {out_.node("Where", {valid, indices, zero}), column(valid)};
  }

  Written write(const Node& node, int index) {
    const DType dtype = graph_.type(node.outputs[0]).dtype;
    if (node.op == Op::broadcast) return {written_[node.inputs[0]].name, false};
    if (node.op == Op::constant) {
      const auto number = [&](const Graph& graph) {
        return std::array{graph.nodes()[index].number};
      };
      return {varying(dtype, number), false};
    }
    Names inputs;
    bool any_whole = false;
    for (const int input : node.inputs) {
      inputs.push_back(node.op == Op::elementwise ? written_[input].name : whole(input));
      any_whole = any_whole || written_[input].whole;
    }
    if (node.op == Op::elementwise)
      return {write_function(out_, node.fn, dtype, inputs), any_whole};
    return {write_whole(node, index, inputs), true};
  }

  std::string write_whole(const Node& node, int index, const Names& in) {
    const int result = node.outputs[0];
    const TensorType& type = graph_.type(result);
    const auto ints = [&](const Graph& graph) -> const Shape& { return graph.nodes()[index].ints; };
    switch (node.op) {
      case Op::iota:
        return cast(
            out_.node("Range", {scalar(0, DType::i64), out_.node("Squeeze", {shape_of(result)}),
                                scalar(1, DType::i64)}),
            type.dtype);
      case Op::literal: {
        if (ints(graphs_[1]) != node.ints) fail_not_linear();
        std::vector<double> numbers(node.ints.size());
        std::ranges::transform(node.ints, numbers.begin(), std::bit_cast<double, Index>);
        return out_.numbers(numbers, type);
      }
      case Op::cast:
        return cast(in[0], type.dtype);
      case Op::reshape:
        return out_.node("Reshape", {in[0], shape_of(result)}, {{"allowzero", 1}});
      case Op::transpose:
        return out_.node("Transpose", in, {{"perm", node.ints}});
      case Op::slice: {
        const auto begin = [&](const Graph& graph) { return Shape{ints(graph)[1]}; };
        const auto end = [&](const Graph& graph) {
          return Shape{ints(graph)[1] + graph.type(result).shape[node.ints[0]]};
        };
        return out_.node("Slice", {in[0], varying(DType::i64, begin), varying(DType::i64, end),
                                   out_.integers({node.ints[0]})});
      }
      case Op::pad:
        return out_.node("Pad", {in[0], varying(DType::i64, [&](const Graph& graph) {
                                   Shape amounts = ints(graph);
                                   for (int axis = 0; axis < count(type.shape); ++axis)
                                     amounts.push_back(graph.type(result).shape[axis] -
                                                       graph.type(node.inputs[0]).shape[axis] -
                                                       amounts[axis]);
                                   return amounts;
                                 })});
      case Op::concat:
        return out_.node("Concat", in, {{"axis", node.ints[0]}});
      case Op::gather: {
        const auto [indices, valid] = checked_indices(in[1], node.inputs[0]);
        return out_.node("Where",
                         {valid, out_.node("Gather", {in[0], indices}), scalar(0, type.dtype)});
      }
      case Op::scatter_add: {
        const auto [indices, valid] = checked_indices(in[1], result);
        const std::string zero = scalar(0, type.dtype);
        return out_.node("ScatterElements",
                         {out_.node("Expand", {zero, shape_of(result)}),
                          out_.node("Expand", {column(indices), shape_of(node.inputs[0])}),
                          out_.node("Where", {valid, in[0], zero})},
                         {{"reduction", "add"}});
      }
      case Op::reduce: {
        Axes axes = axes_between(0, count(type.shape));
        std::erase_if(axes, [&](Index axis) { return type.shape[axis] != 1; });
        if (node.fn == Fn::add) return out_.node("ReduceSum", {in[0], out_.integers(axes)});
        return out_.node(node.fn == Fn::max ? "ReduceMax" : "ReduceMin", in, {{"axes", axes}});
      }
      case Op::argmax:
        return cast(out_.node("ArgMax", in, {{"axis", -1}}), type.dtype);
      case Op::matmul: {
        const std::string product = out_.node("MatMul", {in[0], in[1]});
        return count(in) == 3 ? out_.node("Add", {product, in[2]}) : product;
      }
      case Op::softmax:
        return out_.node("Softmax", in);
      case Op::log_softmax:
        return out_.node("LogSoftmax", in);
      default:
        return write_layer(out_, graph_, node, in);
    }
  }

  const std::vector<Graph>& graphs_;
  const Graph& graph_;
  ModelWriter& out_;
  std::vector<Written> written_;
  std::map<std::pair<Shape, Shape>, std::string> shapes_;
  std::string rows_;
};

}  // namespace

void save(const Network& network, const std::vector<WeightView>& weights,
          const std::vector<Port>& inputs, const std::vector<Port>& outputs,
          const std::string& path) {
  const std::vector<Weight> wanted = describe(network).weights;
  if (!std::ranges::equal(wanted, weights, {}, &Weight::shape, &WeightView::shape))
    fail(ErrorKind::shape, "The weights do not match the layers of `model`.");
  std::vector<Graph> graphs;
  graphs.reserve(batch_sizes.size());
  for (const Index rows : batch_sizes)
    graphs.push_back(prediction_graph(network, inputs, outputs, rows));
  ModelWriter out;
  Exporter exporter(graphs, out);
  int argument = 0;
  for (const Port& input : inputs) {
    out.input(input.name, {input.dtype, network.inputs[argument]});
    exporter.bind(argument++, input.dtype == DType::f32
                                  ? input.name
                                  : out.node("Cast", {input.name},
                                             {{"to", ModelWriter::type_code(DType::f32)}}));
  }
  for (int i = 0; i < count(weights); ++i) {
    const std::string name = network.layers[wanted[i].layer].name + "/" + wanted[i].name;
    exporter.bind(argument++, out.tensor({DType::f32, weights[i].shape}, weights[i].data, name));
  }
  exporter.write_nodes();
  for (const Port& output : outputs) {
    const int value = graphs[0].arguments()[argument++].latest;
    out.output(output.name, exporter.whole(value), {DType::f32, {graphs[0].type(value).shape[1]}});
  }
  out.save(path);
}

}  // namespace kiln::onnx
