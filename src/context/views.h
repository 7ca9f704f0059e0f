// Strided views of a dense value, as graph: slices where the strides nest, else lookups.
#pragma once

#include "graph/ops.h"

namespace kiln::context {

Value read_view(Value storage, const Layout& view);
// The storage with the view's elements replaced by `contents`.
Value write_view(Value storage, const Layout& view, Value contents);
// Throws unless each of the view's elements has a place of its own.
void require_no_overlap(const Layout& view);

// The rows of `table` along `axis` at the i32 `indices`.
Value take(Value table, int axis, Value indices);
// 0, 1, ... along one axis of a value of this rank.
Value positions(Graph& graph, DType dtype, Index length, int axis, int rank);
// A float type that counts exactly to `limit`.
inline DType counting_type(Index limit) { return limit <= (1 << 24) ? DType::f32 : DType::f64; }

}  // namespace kiln::context
