// Nodes are grouped in one sweep. A group stays open until something outside it reads one of its
// values, and runs at the position of its last node; merging open groups so never makes a cycle.
#include <algorithm>
#include <map>

#include "compile/passes.h"

namespace kiln {
namespace {

struct Group {
  std::vector<int> nodes;
  // A node that is not elementwise, whose result the others take as it is produced.
  int anchor = -1;
  bool open = false;
};

// What a group exchanges with the rest of the graph.
struct Boundary {
  std::vector<int> inputs;
  std::vector<int> constants;
  std::vector<int> outputs;
};

bool contains(const std::vector<int>& items, int item) {
  return std::ranges::find(items, item) != items.end();
}

class Fuser {
 public:
  Fuser(const Graph& graph, const Device& device, bool merge)
      : graph_(graph),
        device_(device),
        merge_(merge),
        readers_(graph.value_count()),
        groups_(graph.nodes().size()),
        group_of_(graph.nodes().size()) {
    for (int index = 0; index < count(groups_); ++index) {
      for (const int input : node(index).inputs) readers_[input].push_back(index);
    }
    for (const Graph::Argument& argument : graph.arguments()) {
      readers_[argument.latest].push_back(outside);
    }
    for (int index = 0; index < count(groups_); ++index) place(index);
  }

  Graph build() {
    Graph out;
    renamed_.resize(graph_.value_count());
    for (const Group& group : groups_) {
      if (!group.nodes.empty()) emit(out, group);
    }
    for (const Graph::Argument& argument : graph_.arguments()) {
      out.write(renamed_[argument.initial], renamed_[argument.latest]);
    }
    return out;
  }

 private:
  static constexpr int outside = -1;

  const Node& node(int index) const { return graph_.nodes()[index]; }
  bool is(int index, Op op) const { return index != outside && node(index).op == op; }

  Boundary boundary(const Group& group) const {
    Boundary found;
    for (const int index : group.nodes) {
      const int result = node(index).outputs[0];
      const auto inside = [&](int reader) { return contains(group.nodes, reader); };
      if (!is(index, Op::reduce) && !std::ranges::all_of(readers_[result], inside)) {
        found.outputs.push_back(result);
      }
      if (index == group.anchor) continue;
      for (const int input : node(index).inputs) {
        const int source = graph_.producer_index(input);
        std::vector<int>& list = is(source, Op::constant) ? found.constants : found.inputs;
        if (!inside(source) && !contains(list, input)) list.push_back(input);
      }
    }
    return found;
  }

  // An epilogue sees its operands as rows, each contiguous or one repeated element.
  bool suits_epilogue(int value) const {
    const Layout layout = view_of(graph_, value).layout;
    return layout.has_uniform_rows() && layout.column_stride() <= 1;
  }

  bool is_legal(const Group& group) const {
    const Boundary edge = boundary(group);
    const int last = group.nodes.back();
    int operands = count(edge.inputs) + count(edge.outputs) + (is(last, Op::reduce) ? 1 : 0);
    if (group.anchor >= 0) {
      const Node& anchor = node(group.anchor);
      operands += count(anchor.inputs) + count(anchor.outputs) - 1;
      // A value that only a reduction reads is better never stored.
      const std::vector<int>& readers = readers_[node(last).outputs[0]];
      const bool only_reduced = readers.size() == 1 && is(readers[0], Op::reduce);
      if (is(last, Op::reduce) || only_reduced ||
          !std::ranges::all_of(edge.inputs, [&](int input) { return suits_epilogue(input); })) {
        return false;
      }
    }
    return operands <= std::min(device_.limits().bindings, max_fused_operands) &&
           count(group.nodes) + count(edge.constants) < max_fused_instructions;
  }

  void try_merging(Group& group, Group& source) {
    if (group.anchor >= 0 && source.anchor >= 0) return;
    Group merged{{}, std::max(group.anchor, source.anchor), group.open};
    std::ranges::merge(group.nodes, source.nodes, std::back_inserter(merged.nodes));
    if (!is_legal(merged)) return;
    for (const int index : source.nodes) group_of_[index] = merged.nodes.back();
    source.nodes.clear();
    group = merged;
  }

  void place(int index) {
    const Node& current = node(index);
    const bool anchors = device_.takes_epilogue(current.op);
    const bool joins = merge_ && (is(index, Op::elementwise) || is(index, Op::reduce));
    Group& group = groups_[index];
    group = {{index}, anchors ? index : -1, anchors || is(index, Op::elementwise)};
    group_of_[index] = index;
    const auto later_output = [&](int input) { return graph_.producer(input).outputs[0] != input; };
    for (const int input : current.inputs) {
      if (later_output(input)) groups_[group_of_[graph_.producer_index(input)]].open = false;
    }
    for (const int input : current.inputs) {
      Group& source = groups_[group_of_[graph_.producer_index(input)]];
      if (&source == &group || !source.open) continue;
      if (joins) try_merging(group, source);
      source.open = false;
    }
  }

  void emit_constant(Graph& out, const Node& constant) {
    const int value = constant.outputs[0];
    const auto embeds = [&](int reader) {
      return is(reader, Op::elementwise) || is(reader, Op::reduce);
    };
    if (std::ranges::all_of(readers_[value], embeds)) return;
    const Expression body{0, {constant.number}, {{Fn::copy, {0, 0, 0}}}, {1}};
    renamed_[value] = out.add_one({.op = Op::map, .body = std::make_shared<Expression>(body)}, {},
                                  graph_.type(value));
  }

  Expression expression(const Group& group, const Boundary& edge) const {
    Expression body;
    std::map<int, int> registers;
    if (group.anchor >= 0) registers[node(group.anchor).outputs[0]] = body.inputs++;
    for (const int input : edge.inputs) registers[input] = body.inputs++;
    for (const int constant : edge.constants) {
      registers[constant] = body.first_computed();
      body.constants.push_back(graph_.producer(constant).number);
    }
    const auto append = [&](Fn fn, const std::vector<int>& inputs) {
      body.instructions.push_back({fn, {}});
      for (int i = 0; i < count(inputs); ++i) {
        body.instructions.back().operands[i] = registers.at(inputs[i]);
      }
      return body.first_computed() + count(body.instructions) - 1;
    };
    for (const int index : group.nodes) {
      const Node& member = node(index);
      if (is(index, Op::elementwise))
        registers[member.outputs[0]] = append(member.fn, member.inputs);
      if (is(index, Op::reduce)) body.results.push_back(registers.at(member.inputs[0]));
    }
    for (const int output : edge.outputs) {
      const bool computed = registers.at(output) >= body.first_computed();
      body.results.push_back(computed ? registers.at(output) : append(Fn::copy, {output}));
    }
    return body;
  }

  void emit(Graph& out, const Group& group) {
    Node fused = node(group.anchor >= 0 ? group.anchor : group.nodes.back());
    if (fused.op == Op::argument) {
      renamed_[fused.outputs[0]] = out.argument(graph_.type(fused.outputs[0]));
      return;
    }
    if (fused.op == Op::constant) return emit_constant(out, fused);
    std::vector<int> inputs = fused.inputs;
    std::vector<int> outputs = fused.outputs;
    fused.own_inputs = count(inputs);
    if (group.nodes.size() > 1 || fused.op == Op::elementwise || fused.op == Op::reduce) {
      const Boundary edge = boundary(group);
      fused.body = std::make_shared<Expression>(expression(group, edge));
      if (group.anchor < 0) inputs.clear();
      fused.own_inputs = count(inputs);
      inputs.insert(inputs.end(), edge.inputs.begin(), edge.inputs.end());
      outputs.insert(outputs.begin() + 1, edge.outputs.begin(), edge.outputs.end());
      if (fused.op != Op::reduce) outputs.erase(outputs.begin());
      if (fused.op == Op::elementwise) fused.op = Op::map;
    }
    Values operands;
    for (const int input : inputs) operands.push_back(renamed_[input]);
    fused.outputs = outputs;
    const Values results = out.add(fused, operands, graph_.output_types(fused));
    for (int i = 0; i < count(outputs); ++i) renamed_[outputs[i]] = results[i];
  }

  const Graph& graph_;
  const Device& device_;
  bool merge_;
  std::vector<std::vector<int>> readers_;
  // A group is kept at the index of its last node.
  std::vector<Group> groups_;
  std::vector<int> group_of_;
  Values renamed_;
};

}  // namespace

Graph fuse(const Graph& graph, const Device& device, bool merge) {
  return Fuser(graph, device, merge).build();
}

}  // namespace kiln
