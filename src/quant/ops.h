// Builders for the ops that work on stored bytes: blocks, f16, bf16 or f32. None has a gradient.
#pragma once

#include "graph/ops.h"
#include "quant/formats.h"

namespace kiln::quant {

// Where rows of whole blocks lie among some bytes. The layout has four axes, and counts elements.
struct Rows {
  const Format* format;
  Layout layout;

  Index width() const { return layout.shape[3]; }
  Index stride_bytes(int axis) const { return format->bytes(layout.strides[axis]); }
  Index start(Index outer, Index matrix, Index row) const {
    return format->bytes(layout.offset) + outer * stride_bytes(0) + matrix * stride_bytes(1) +
           row * stride_bytes(2);
  }
  // For a node's input number `which`.
  static Rows of(const Node& node, int which = 0);
};

// Rows in a value, whose own type only says how many bytes it has.
struct Packed : Rows {
  Value storage;
};

// Whether a layout of four axes picks rows of whole blocks. 16-bit floats go in pairs.
bool is_packable(const Format& format, const Layout& layout);
// For any f32 value of four axes.
Packed packed_floats(Value x);
// The type that holds this many elements.
TensorType storage_type(const Format& format, Index elements);

// As f32. With the i32 `indices` [n], each matrix gives those rows. One out of range gives zeros.
Value decode_rows(const Packed& table, Value indices = {});
// The storage, with `rows` encoded at the distinct `indices` [n] of each matrix. It needs no copy
// where the new version can take the old one's place. An index out of range is left out.
Value put_rows(const Packed& table, Value rows, Value indices);
// What that op computes once its output is a copy of the table. `pointers` are those of its inputs
// and output.
void put_rows_on_host(const Rows& table, Index n, void* const* pointers);

// x [m, k] by the transpose of `weights` [1, matrices, n, k]. The i32 `choices` [m] say which
// matrix each row takes. Against blocks, a device may round x to bytes, with a scale for each unit.
Value block_product(const Packed& weights, Value x, Value choices = {});

struct Attention {
  double scale;
  // For ALiBi's slopes, and for the scores' soft limit. 0 for none.
  double max_bias;
  double cap;
  bool masked = false;
  bool limited = false;

  static Attention of(const Node& node);
  // What the mask is multiplied by for a head.
  double slope(Index head, Index heads) const;
};

// `queries` are [batch, queries, heads, size], as the result is. `keys` and `values` are [batch,
// groups, keys, size], and `mask` [batch, heads, queries, keys]; their leading axes may be
// divisors. The i32 `limits` [queries] give the last key that each query sees. One that sees none
// gives zeros. No score is stored, so memory is linear in the length.
Value attention(Attention settings, Value queries, const Packed& keys, const Packed& values,
                const Packed* mask, Value limits);

}  // namespace kiln::quant
