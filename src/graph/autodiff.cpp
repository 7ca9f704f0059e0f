#include "graph/autodiff.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "graph/ops.h"

namespace kiln {
namespace {

// Sums what reaches one value. Gradients of slices are joined, not padded one by one, which would
// cost the square of their number.
class Accumulator {
 public:
  bool empty() const { return !whole_ && slices_.empty(); }
  void add(Value gradient) { whole_ = whole_ ? whole_ + gradient : gradient; }

  void add_slice(int axis, Index begin, Value gradient) {
    Value& piece = slices_[axis][{begin, gradient.extent(axis)}];
    piece = piece ? piece + gradient : gradient;
  }

  Value total(Value target) {
    for (const auto& [axis, pieces] : slices_) {
      Values run;
      Index begin = 0;
      Index end = 0;
      for (const auto& [place, piece] : pieces) {
        if (place[0] != end) add_run(target, axis, begin, run);
        if (run.empty()) begin = place[0];
        run.push_back(piece);
        end = place[0] + place[1];
      }
      add_run(target, axis, begin, run);
    }
    slices_.clear();
    return whole_ ? whole_ : constant_like(target, 0);
  }

 private:
  void add_run(Value target, int axis, Index begin, Values& run) {
    if (run.empty()) return;
    const Value joined = concat(run, axis);
    Shape before(target.rank(), 0);
    Shape after(target.rank(), 0);
    before[axis] = begin;
    after[axis] = target.extent(axis) - begin - joined.extent(axis);
    add(pad(joined, before, after));
    run.clear();
  }

  Value whole_;
  std::map<int, std::map<std::array<Index, 2>, Value>> slices_;
};

std::vector<bool> values_that_depend_on(const Graph& graph, const Values& inputs) {
  std::vector<bool> depends(graph.value_count(), false);
  for (const Value input : inputs) depends[input.id] = true;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, [&](int input) { return depends[input]; })) continue;
    for (const int output : node.outputs) depends[output] = is_float(graph.type(output).dtype);
  }
  return depends;
}

}  // namespace

Values gradients(Value output, const Values& inputs, Value seed) {
  Graph& graph = *output.graph;
  const std::vector<bool> depends = values_that_depend_on(graph, inputs);
  const int label = graph.label;
  std::vector<Accumulator> sums(graph.value_count());
  sums[output.id].add(seed ? seed : constant_like(output, 1));
  for (int index = graph.producer_index(output.id); index >= 0; --index) {
    const Node node = graph.nodes()[index];
    if (std::ranges::none_of(node.inputs, [&](int input) { return depends[input]; })) continue;
    const auto reached = [&](int value) { return !sums[value].empty(); };
    if (std::any_of(node.outputs.begin() + 1, node.outputs.end(), reached)) {
      fail(ErrorKind::argument, "A later output of ", name_of(node.op), " has no gradient.");
    }
    if (!reached(node.outputs[0])) continue;
    graph.label = node.label;
    const Value gradient = sums[node.outputs[0]].total({&graph, node.outputs[0]});
    if (node.op == Op::slice) {
      sums[node.inputs[0]].add_slice(static_cast<int>(node.ints[0]), node.ints[1], gradient);
      continue;
    }
    std::vector<bool> wanted;
    for (const int input : node.inputs) wanted.push_back(depends[input]);
    const Values parts = input_gradients(node, graph.handles(node.inputs),
                                         graph.handles(node.outputs), gradient, wanted);
    for (int i = 0; i < std::min(count(parts), count(node.inputs)); ++i) {
      if (parts[i] && wanted[i]) sums[node.inputs[i]].add(parts[i]);
    }
  }
  graph.label = label;
  Values result;
  for (const Value input : inputs) result.push_back(sums[input.id].total(input));
  return result;
}

}  // namespace kiln
