#include <cstring>

#include "gpu/blocks/blocks.h"

namespace kiln::gpu {
namespace {

// Past this many rows, decoding the weights once and using the tiled product is quicker.
constexpr Index direct_rows = 32;

Value lowered_product(const Node& node, Values inputs) {
  const quant::Rows weights = quant::Rows::of(node);
  const Value x = inputs[1];
  const Index tokens = x.extent(0);
  const Index rows = weights.layout.shape[2];
  if (tokens > direct_rows && count(inputs) == 2) {
    const Value decoded = quant::decode_rows({weights, inputs[0]});
    return matmul(x, swap_last_axes(reshape(decoded, {rows, weights.width()})));
  }
  if (weights.format->is_quantized()) {
    const Index units = weights.width() / quant::unit_size;
    inputs[1] =
        x.graph->add_one({.op = Op::round_units}, {reshape(x, {tokens * units, quant::unit_size})},
                         {DType::i32, {tokens, rounded_words(units)}});
  }
  return x.graph->add_one(node, inputs, {DType::f32, {tokens, rows}});
}

// Most encoders search for their scales, which only the host does.
Value put_on_host(const Node& node, const Values& inputs) {
  const auto run = [table = quant::Rows::of(node), rows = inputs[2].extent(0),
                    bytes = inputs[0].type().bytes()](void* const* pointers, Solver*) {
    std::memcpy(pointers[3], pointers[0], bytes);
    quant::put_rows_on_host(table, rows, pointers);
  };
  return foreign({run, {}}, inputs, inputs[0].type());
}

}  // namespace

Values lower_blocks(Graph& /*graph*/, const Node& node, Values& inputs) {
  if (node.op == Op::block_product) return {lowered_product(node, inputs)};
  if (node.op == Op::put_rows && !encodes_rows(quant::Rows::of(node)))
    return {put_on_host(node, inputs)};
  return {};
}

}  // namespace kiln::gpu
