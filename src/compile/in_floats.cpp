#include "compile/passes.h"
#include "core/error.h"

namespace kiln {

Graph in_floats(const Graph& source) {
  const Graph graph = expand(source);
  const auto narrow = [](DType dtype) { return dtype == DType::f64 ? DType::f32 : dtype; };
  Graph out;
  Values arguments;
  Values renamed(graph.value_count());
  // Keys and indices have more digits than a float.
  Values exact(graph.value_count());
  for (const Graph::Argument& argument : graph.arguments()) {
    const Value given = arguments.emplace_back(out.argument(graph.type(argument.initial)));
    exact[argument.initial] = given;
    renamed[argument.initial] = cast(given, narrow(given.dtype()));
  }
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::argument) continue;
    const TensorType& result = graph.type(node.outputs[0]);
    if (node.op == Op::reshape) exact[node.outputs[0]] = exact[node.inputs[0]];
    if (node.op == Op::cast && !is_float(result.dtype) && exact[node.inputs[0]]) {
      renamed[node.outputs[0]] = reshape(cast(exact[node.inputs[0]], result.dtype), result.shape);
      continue;
    }
    if (node.op == Op::gather || node.op == Op::scatter_add) {
      const Index rows = (node.op == Op::gather ? graph.type(node.inputs[0]) : result).shape[0];
      if (rows > 1 << 24)
        fail(ErrorKind::device, "A device with no f64 can index at most 16,777,216 places.");
    }
    // Foreign code runs on the host, which has doubles.
    const auto working = [&](DType dtype) { return node.foreign ? dtype : narrow(dtype); };
    Values inputs;
    for (const int input : node.inputs)
      inputs.push_back(cast(renamed[input], working(graph.type(input).dtype)));
    std::vector<TensorType> types = graph.output_types(node);
    for (TensorType& type : types) type.dtype = working(type.dtype);
    const Values outputs = node.op == Op::cast ? Values{cast(inputs[0], types[0].dtype)}
                                               : out.add(node, inputs, types);
    for (int i = 0; i < count(outputs); ++i)
      renamed[node.outputs[i]] = cast(outputs[i], narrow(types[i].dtype));
  }
  for (int i = 0; i < count(arguments); ++i) {
    const Graph::Argument& argument = graph.arguments()[i];
    if (argument.written())
      out.write(arguments[i], cast(renamed[argument.latest], arguments[i].dtype()));
  }
  return out;
}

}  // namespace kiln
