#include "compile/passes.h"

namespace kiln {

Graph join_pooling(const Graph& source, const Device& device) {
  const Graph graph = without_dead_nodes(source);
  const std::vector<int> uses = use_counts(graph);
  return rewrite(graph, [&](Graph& out, const Node& node, Values& inputs) -> Values {
    const auto only_reader_of = [&](int input, Op op) {
      return uses[node.inputs[input]] == 1 && graph.producer(node.inputs[input]).op == op;
    };
    const auto wanted = [&](Op op, const Node& pool) {
      return device.joins_pooling(op, Window::unpack(pool.ints));
    };
    const auto joined = [&](Op op, const Node& conv, const Node& pool, const Values& operands) {
      Node both{.op = op, .ints = conv.ints, .label = conv.label};
      both.ints.insert(both.ints.end(), pool.ints.begin(), pool.ints.end());
      return out.add(both, operands, graph.output_types(node));
    };
    if (node.op == Op::max_pool && only_reader_of(0, Op::conv) && wanted(Op::pooled_conv, node)) {
      const Node conv = out.producer(inputs[0].id);
      return joined(Op::pooled_conv, conv, node, out.handles(conv.inputs));
    }
    if (node.op == Op::conv_kernel_grad && only_reader_of(1, Op::max_pool_grad) &&
        wanted(Op::pooled_kernel_grad, graph.producer(node.inputs[1]))) {
      const Node unpool = out.producer(inputs[1].id);
      const Values pooled = out.handles(unpool.inputs);
      return joined(Op::pooled_kernel_grad, node, unpool, {inputs[0], pooled[0], pooled[1]});
    }
    return {};
  });
}

}  // namespace kiln
