#include "quant/ops.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln::quant {
namespace {

// A node's `ints` start with this many for each packed input.
constexpr int rows_ints = 10;

// Past this many rows, decoding 16-bit weights once and using the tiled product is quicker.
constexpr Index few_rows = 8;

void add_rows(Node& node, Values& inputs, const Packed& packed) {
  const Layout& layout = packed.layout;
  node.ints.insert(node.ints.end(), {packed.format->code, layout.offset});
  node.ints.insert(node.ints.end(), layout.shape.begin(), layout.shape.end());
  for (int axis = 0; axis < 4; ++axis)
    node.ints.push_back(layout.shape[axis] == 1 ? 0 : layout.strides[axis]);
  inputs.push_back(packed.storage);
}

Value on_rows(Op op, const Packed& packed, const Values& others, const TensorType& type) {
  Node node{.op = op};
  Values inputs;
  add_rows(node, inputs, packed);
  for (const Value other : others) {
    if (other) inputs.push_back(other);
  }
  return packed.storage.graph->add_one(node, inputs, type);
}

}  // namespace

Rows Rows::of(const Node& node, int which) {
  const auto ints = node.ints.begin() + which * rows_ints;
  return {find_format(ints[0]), {{ints + 2, ints + 6}, {ints + 6, ints + 10}, ints[1]}};
}

bool is_packable(const Format& format, const Layout& layout) {
  if (count(layout.shape) != 4 || (layout.shape[3] > 1 && layout.strides[3] != 1)) return false;
  const Index grain = format.block_bytes == 2 ? 2 : format.block_size;
  for (int axis = 0; axis < 3; ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] % grain != 0) return false;
  }
  return layout.offset % grain == 0 && layout.shape[3] % grain == 0;
}

Packed packed_floats(Value x) { return {{&types::f32, Layout::dense(x.shape())}, x}; }

TensorType storage_type(const Format& format, Index elements) {
  return {DType::i32, {ceil_div(format.bytes(elements), 4)}};
}

Value decode_rows(const Packed& table, Value indices) {
  Shape shape = table.layout.shape;
  if (indices) shape[2] = indices.extent(0);
  return on_rows(Op::decode_rows, table, {indices}, {DType::f32, shape});
}

Value put_rows(const Packed& table, Value rows, Value indices) {
  return on_rows(Op::put_rows, table, {rows, indices}, table.storage.type());
}

Value block_product(const Packed& weights, Value x, Value choices) {
  const Shape& shape = weights.layout.shape;
  if (!weights.format->is_quantized() && !choices && x.extent(0) > few_rows)
    return matmul(x, swap_last_axes(reshape(decode_rows(weights), {shape[2], shape[3]})));
  return on_rows(Op::block_product, weights, {x, choices}, {DType::f32, {x.extent(0), shape[2]}});
}

Attention Attention::of(const Node& node) {
  const auto ints = node.ints.end() - 5;
  return {std::bit_cast<double>(ints[0]), std::bit_cast<double>(ints[1]),
          std::bit_cast<double>(ints[2]), ints[3] != 0, ints[4] != 0};
}

// Press et al. 2022. Heads past a power of two take the slopes in between.
double Attention::slope(Index head, Index heads) const {
  if (max_bias <= 0) return 1;
  const auto regular = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  const double step = head < regular ? head + 1.0 : head - regular + 0.5;
  return std::exp2(-step * max_bias / static_cast<double>(regular));
}

Value attention(Attention settings, Value queries, const Packed& keys, const Packed& values,
                const Packed* mask, Value limits) {
  Node node{.op = Op::attention};
  Values inputs;
  add_rows(node, inputs, keys);
  add_rows(node, inputs, values);
  if (mask != nullptr) add_rows(node, inputs, *mask);
  inputs.push_back(queries);
  if (limits) inputs.push_back(limits);
  for (const double number : {settings.scale, settings.max_bias, settings.cap})
    node.ints.push_back(std::bit_cast<Index>(number));
  node.ints.insert(node.ints.end(), {mask != nullptr ? 1 : 0, limits ? 1 : 0});
  Shape shape = queries.shape();
  shape[3] = values.width();
  return queries.graph->add_one(node, inputs, {DType::f32, shape});
}

}  // namespace kiln::quant
