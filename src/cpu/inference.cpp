#include "cpu/inference.h"

#include "graph/byte_products.h"

namespace kiln::cpu {
namespace {

// The sums of this many products of bytes, less their zero points, still fit 32 bits.
constexpr Index longest_integer_sum = 32768;

// Bytes are widened only so that long sums stay exact, which integer sums do anyway.
Value narrowed(Value x) {
  const Node& source = x.graph->producer(x.id);
  if (source.op == Op::cast) x = {x.graph, source.inputs[0]};
  return cast(x, DType::f32);
}

Terms terms_for(const InstructionSet& set, const Node& node, Value kernel, Precision precision) {
  if (kernel.extent(2) % 2 != 0) return Terms::floats;
  const Index depth = element_count(kernel.shape()) / kernel.extent(3);
  if (multiplies_bytes(node)) return depth <= longest_integer_sum ? Terms::integers : Terms::floats;
  return precision == Precision::bf16 && set.paired != nullptr ? Terms::bf16 : Terms::floats;
}

}  // namespace

Value inference_form(const InstructionSet& set, const Node& node, const Values& inputs,
                     bool constant_weights, Precision precision) {
  const bool product = node.op == Op::matmul && inputs[0].rank() == 2;
  const bool pools = node.op == Op::padded_pool;
  if (!product && !pools && node.op != Op::conv && node.op != Op::grouped_conv) return {};
  const auto is_empty = [](Value x) { return x.type().bytes() == 0; };
  if (std::ranges::any_of(inputs, is_empty)) return {};
  Graph& graph = *inputs[0].graph;
  const TensorType result = graph.type(node.outputs[0]);
  const bool single = result.dtype == DType::f32;
  if (pools || (node.op == Op::grouped_conv && inputs[1].extent(2) == 1 &&
                inputs[1].extent(3) == inputs[0].extent(3))) {
    const Op op = pools ? Op::channel_pool : Op::channel_conv;
    const Fn fn = pools ? node.fn : Fn::madd;
    return single ? graph.add_one({.op = op, .fn = fn, .ints = node.ints}, inputs, result)
                  : Value{};
  }
  if (!constant_weights) return {};
  const Window window = product ? Window{} : Window::unpack(node.ints);
  const auto as_images = [&](Values operands) {
    if (!product) return operands;
    operands[0] = reshape(operands[0], {1, inputs[0].extent(0), 1, inputs[0].extent(1)});
    operands[1] = reshape(operands[1], {1, 1, inputs[1].extent(0), inputs[1].extent(1)});
    return operands;
  };
  const Values operands = as_images(inputs);
  const Terms terms = terms_for(set, node, operands[1], precision);
  if (!single) {
    if (terms != Terms::integers || count(inputs) > 2) return {};
    const Values bytes = as_images({narrowed(inputs[0]), narrowed(inputs[1])});
    return cast(packed_conv(set, bytes, window, terms, {DType::i32, result.shape}), result.dtype);
  }
  if (node.op == Op::conv && terms == Terms::floats && !multiplies_bytes(node)) {
    if (const Value y = winograd_conv(set, operands, window, result)) return y;
  }
  return packed_conv(set, operands, window, terms, result);
}

PackedMatrix::PackedMatrix(const Routines<float>& routines, Index depth, Index columns,
                           Index groups)
    : lanes(routines.lanes) {
  for (Index group = 0; group < groups; ++group) {
    const Parts parts({group * columns / groups, (group + 1) * columns / groups},
                      lanes * routines.tile_vectors, lanes);
    for (Index i = 0; i < parts.size(); ++i) {
      const Index vectors = ceil_div(parts[i].size(), lanes);
      panels.push_back({parts[i], group, vectors, vectors * lanes, size});
      size += depth * vectors * lanes;
    }
  }
  tile_rows = routines.tile_rows[panels[0].vectors - 1];
}

void share_out(int tasks, Index rows, Index panels, const std::function<double(Index, Index)>& cost,
               const std::function<void(Range, Range)>& work) {
  int across = 1;
  const auto longest = [&](int parts) {
    return cost(ceil_div(rows, tasks / parts), ceil_div(panels, parts));
  };
  for (int parts = 2; parts <= std::min<Index>(tasks, panels); ++parts) {
    if (longest(parts) < longest(across)) across = parts;
  }
  const int down = tasks / across;
  parallel(down * across, [&](int task) {
    const Range some = share(rows, task / across, down);
    if (some.size() > 0) work(some, share(panels, task % across, across));
  });
}

Ending::Ending(const KernelSpec& spec, const Routines<float>& routines, bool takes_residual)
    : rest(spec, routines), output_(count(spec.inputs)), bias_(spec.node.own_inputs == 3 ? 2 : -1) {
  if (!spec.node.body) return;
  Ending tried = *this;
  whole_ = false;
  if (tried.absorb(spec, takes_residual)) *this = tried;
}

bool Ending::absorb(const KernelSpec& spec, bool takes_residual) {
  const Expression& body = *spec.node.body;
  int current = 0;
  for (int index = 0; index < count(body.instructions); ++index) {
    const auto [fn, operands] = body.instructions[index];
    if (operands[0] != current && (arity_of(fn) != 2 || operands[1] != current)) return false;
    const int other = operands[0] == current ? operands[1] : operands[0];
    current = body.first_computed() + index;
    const bool constant = other >= body.inputs && other < body.first_computed() &&
                          std::isfinite(body.constants[other - body.inputs]);
    const bool unbounded = finish_.low == -INFINITY && finish_.high == INFINITY;
    if (fn == Fn::add && unbounded && other > 0 && other < body.inputs) {
      const int input = spec.node.own_inputs + other - 1;
      const Layout& layout = spec.inputs[input].layout;
      const bool is_bias = bias_ < 0 && layout.row_stride() == 0;
      if (layout.column_stride() != 1 || (!is_bias && (residual_ >= 0 || !takes_residual)))
        return false;
      (is_bias ? bias_ : residual_) = input;
      if (!is_bias) finish_.addend_stride = layout.row_stride();
    } else if (unbounded && (fn == Fn::relu || (fn == Fn::max && constant))) {
      finish_.low = fn == Fn::relu ? 0 : static_cast<float>(body.constants[other - body.inputs]);
    } else if (fn == Fn::min && constant && finish_.high == INFINITY) {
      finish_.high = static_cast<float>(body.constants[other - body.inputs]);
    } else {
      return false;
    }
  }
  return body.results == std::vector{current} && spec.outputs[0].overwrites < 0;
}

}  // namespace kiln::cpu
