// The primitives of tensor.h on host arrays, where integers are exact and strings are allowed.
// Callers have checked the shapes.
#pragma once

#include "graph/elementwise.h"
#include "onnx/array.h"

namespace kiln::onnx::host {

// Calls visit(offset) for each element of the layout, in row-major order.
void each_offset(const Layout& layout, const std::function<void(Index)>& visit);
Integers offsets_of(const Layout& layout);
// How `from` looks when it is broadcast to `to`.
Layout broadcast_layout(const Shape& from, const Shape& to);

// For each of `starts`, that many times `run` elements in, the next `run` elements.
Array runs(const Array& x, const Integers& starts, Index run, const Shape& shape);
Array strided(const Array& x, const Layout& layout);
Array concat(const Arrays& parts, int axis, const Shape& shape);
Array cast(const Array& x, Type type);
// Computes in `type`, and gives `result`.
Array apply(Fn fn, const Arrays& operands, Type type, Type result, const Shape& shape);
Index apply_to_integers(Fn fn, Index a, Index b, Index c, bool is_signed);
Array reduce(Fn fn, const Array& x, const Shape& kept);

}  // namespace kiln::onnx::host
