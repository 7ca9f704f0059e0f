#include "graph/graph.h"

#include <algorithm>
#include <sstream>

#include "core/error.h"

namespace kiln {

const char* name_of(Op op) {
#define KILN_ROW(name) #name,
  static constexpr const char* names[] = {KILN_OPS(KILN_ROW)};
#undef KILN_ROW
  return names[static_cast<int>(op)];
}

TensorType Value::type() const { return graph->type(id); }
DType Value::dtype() const { return graph->type(id).dtype; }
int Value::rank() const { return count(graph->type(id).shape); }

Index Value::extent(int axis) const {
  if (axis >= rank() || axis < -rank()) {
    fail(ErrorKind::shape, "A tensor of shape ", describe(shape()), " has too few axes.");
  }
  return graph->type(id).shape[axis < 0 ? axis + rank() : axis];
}

Value Graph::argument(const TensorType& type) {
  const Value value = add_one({.op = Op::argument, .ints = {count(arguments_)}}, {}, type);
  arguments_.push_back({value.id, value.id});
  return value;
}

Graph::Argument& Graph::argument_of(Value value) {
  if (value.graph != this || producer(value.id).op != Op::argument) {
    fail(ErrorKind::argument, "Only a graph's own arguments have versions.");
  }
  return arguments_[producer(value.id).ints[0]];
}

void Graph::write(Value argument, Value contents) {
  if (contents.graph != this || argument.type() != contents.type()) {
    fail(ErrorKind::shape, "Can't write ", describe(contents.shape()), " ",
         name_of(contents.dtype()), " into ", describe(argument.shape()), " ",
         name_of(argument.dtype()), ".");
  }
  argument_of(argument).latest = contents.id;
}

Value Graph::latest(Value argument) { return {this, argument_of(argument).latest}; }

Values Graph::add(Node node, const Values& inputs, const std::vector<TensorType>& types) {
  node.inputs.clear();
  node.outputs.clear();
  if (node.label < 0) node.label = label;
  for (const Value input : inputs) {
    if (input.graph != this) fail(ErrorKind::argument, "A value belongs to another graph.");
    node.inputs.push_back(input.id);
  }
  for (const TensorType& type : types) {
    if (count(type.shape) > max_rank) {
      fail(ErrorKind::shape, "A tensor may have at most ", max_rank, " axes.");
    }
    if (std::ranges::any_of(type.shape, [](Index extent) { return extent < 0; })) {
      fail(ErrorKind::shape, "The shape ", describe(type.shape), " has a negative extent.");
    }
    element_count(type.shape);
  }
  for (const TensorType& type : types) {
    node.outputs.push_back(value_count());
    values_.push_back({type, count(nodes_)});
  }
  nodes_.push_back(std::move(node));
  return handles(nodes_.back().outputs);
}

std::vector<TensorType> Graph::output_types(const Node& node) const {
  std::vector<TensorType> types;
  types.reserve(node.outputs.size());
  for (const int output : node.outputs) types.push_back(type(output));
  return types;
}

Values Graph::handles(const std::vector<int>& ids) {
  Values values;
  values.reserve(ids.size());
  for (const int id : ids) values.push_back({this, id});
  return values;
}

void Graph::verify() const {
  for (int index = 0; index < count(nodes_); ++index) {
    const Node& node = nodes_[index];
    const bool pointwise = node.op == Op::elementwise || node.op == Op::map;
    bool valid = node.op != Op::elementwise || count(node.inputs) == arity_of(node.fn);
    for (const int input : node.inputs) {
      valid = valid && producer_index(input) < index &&
              (!pointwise || type(input) == type(node.outputs[0]));
    }
    if (!valid) fail(ErrorKind::internal, "Node ", index, " is malformed in:\n", print());
  }
  for (const Argument& argument : arguments_) {
    if (type(argument.initial) != type(argument.latest)) {
      fail(ErrorKind::internal, "A write changes an argument's type in:\n", print());
    }
  }
}

std::string Graph::print() const {
  std::ostringstream out;
  for (const Node& node : nodes_) {
    for (const int output : node.outputs) {
      out << '%' << output << ':' << name_of(type(output).dtype) << '['
          << describe(type(output).shape) << "] ";
    }
    out << "= " << (node.op == Op::elementwise ? name_of(node.fn) : name_of(node.op));
    for (const int input : node.inputs) out << " %" << input;
    for (const Index value : node.ints) out << ' ' << value;
    if (node.op == Op::constant) out << ' ' << node.number;
    if (node.body) {
      out << " {";
      for (const auto& instruction : node.body->instructions) out << ' ' << name_of(instruction.fn);
      out << " }";
    }
    out << '\n';
  }
  for (const Argument& argument : arguments_) {
    if (argument.written()) out << '%' << argument.initial << " <- %" << argument.latest << '\n';
  }
  return out.str();
}

}  // namespace kiln
