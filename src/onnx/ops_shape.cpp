// Operators that make constants, or move elements by rules that depend only on shapes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;

Tensor constant_of(C call) {
  for (const char* name : {"sparse_value", "value_float", "value_floats", "value_int", "value_ints",
                           "value_string", "value_strings"}) {
    if (call.has(name)) return call.array(name);
  }
  return call.array("value");
}

Tensor constant_of_shape(C call) {
  const Tensor value = call.has("value") ? call.array("value") : scalar(Type::f32, 0);
  return broadcast(reshape(value, {}), call[0].integers());
}

// A position from the end if it is negative, kept within the bounds.
Index bounded(Index position, Index extent, Index least, Index most) {
  return std::max(least, std::min(position < 0 ? position + extent : position, most));
}

Tensor shape_of(C call) {
  const Shape& shape = call[0].shape();
  const Index rank = call[0].rank();
  const Index start = bounded(call.has("start") ? call.integers("start").at(0) : 0, rank, 0, rank);
  const Index end = bounded(call.has("end") ? call.integers("end").at(0) : rank, rank, start, rank);
  return integer_vector({shape.begin() + start, shape.begin() + end});
}

Tensor range(C call) {
  const Type type = call[0].type();
  const Tensor span = reshape(call[1] - call[0], {});
  const double length = std::ceil(span.real() / call[2].real());
  require(length < 0x1p47, "Its step is zero, or its range is too long.");
  return madd(counting(truncated(std::max(length, 0.0)), type), call[2], call[0]).read();
}

Tensor reshape_to(C call) {
  const Tensor& x = call[0];
  Shape shape = call[1].integers();
  for (int axis = 0; axis < count(shape); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = x.extent(axis);
  }
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = x.size() / std::max<Index>(1, checked_count(shape));
  }
  return reshape(x, shape);
}

Tensor flatten(C call) {
  const Tensor& x = call[0];
  const Index given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  return reshape(x, {x.extents(0, axis), x.extents(axis, x.rank())});
}

Tensor squeeze(C call) {
  const Tensor& x = call[0];
  Shape shape = x.shape();
  const Integers axes = call.integers("axes", 1);
  for (const Index axis : axes) {
    require(x.extent(axis) == 1, "Only an axis of 1 can be removed.");
    shape[x.axis(axis)] = -1;
  }
  std::erase(shape, axes.empty() ? 1 : -1);
  return reshape(x, shape);
}

Tensor unsqueeze(C call) {
  Integers axes = call.integers("axes", 1);
  Shape shape = call[0].shape();
  for (Index& axis : axes) axis = checked_index(axis, std::ssize(shape) + std::ssize(axes));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "An axis is named twice.");
  for (const Index axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(call[0], shape);
}

Tensor permute(C call) {
  Axes order = axes_between(0, call[0].rank());
  std::ranges::reverse(order);
  return transpose(call[0], call.has("perm") ? call.integers("perm") : order);
}

Tensor tile(C call) {
  Tensor x = call[0];
  const Integers repeats = call[1].integers();
  require(count(repeats) == x.rank(), "It needs a number of repeats for each axis.");
  for (int axis = 0; axis < x.rank(); ++axis) {
    Shape shape = x.shape();
    const Shape spread{x.extents(0, axis), repeats[axis], x.extents(axis, x.rank())};
    shape[axis] = checked_count({shape[axis], repeats[axis]});
    if (repeats[axis] != 1)
      x = reshape(broadcast(reshape(x, {spread[0], 1, spread[2]}), spread), shape);
  }
  return x;
}

Tensor slice_of(C call) {
  Tensor x = call[0];
  const Integers starts = call.integers("starts", 1);
  const Integers ends = call.integers("ends", 2);
  const Integers axes = call.integers("axes", 3);
  const Integers steps = call.integers("steps", 4);
  for (int i = 0; i < count(starts); ++i) {
    const Index axis = axes.empty() ? i : axes.at(i);
    const Index extent = x.extent(axis);
    const Index step = std::clamp(steps.empty() ? 1 : steps.at(i), -extent - 1, extent + 1);
    require(step != 0, "A step is zero.");
    const Index last = step > 0 ? extent : extent - 1;
    const Index begin = bounded(starts[i], extent, 0, last);
    const Index end = bounded(ends.at(i), extent, step > 0 ? 0 : -1, last);
    const Index distance =
        extent == 0 ? 0 : std::max<Index>(0, step > 0 ? end - begin : begin - end);
    x = slice(x, axis, begin, ceil_div(distance, std::abs(step)), step);
  }
  return x;
}

Tensors split_of(C call) {
  const Index axis = call.integer("axis", 0);
  Integers lengths = call.integers("split", 1);
  if (lengths.empty()) {
    const Index extent = call[0].extent(axis);
    const Index each = ceil_div(extent, call.output_count());
    for (int i = 0; i < call.output_count(); ++i)
      lengths.push_back(std::clamp<Index>(extent - i * each, 0, each));
  }
  return split(call[0], axis, lengths);
}

Tensor pad_of(C call) {
  enum { constant, reflect, edge, wrap };
  const int mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Tensor x = call[0];
  const Integers amounts = call.integers("pads", 1);
  const Integers axes = call.optional(3) ? call[3].integers() : axes_between(0, x.rank());
  require(amounts.size() == 2 * axes.size(), "It needs two amounts for each axis.");
  Tensor filler = x.type() == Type::string ? Tensor(Array({}, Strings(1))) : call.real("value", 0);
  if (call.optional(2) && call[2].size() > 0) filler = call[2];
  for (int i = 0; i < count(axes); ++i) {
    const Index before = amounts[i];
    const Index after = amounts[i + count(axes)];
    if (mode == constant || (before <= 0 && after <= 0)) {
      x = pad(x, axes[i], before, after, filler);
      continue;
    }
    const Index extent = x.extent(axes[i]);
    require(extent > 0 && std::min(before, after) >= -extent && std::max(before, after) < INT32_MAX,
            "The axis is empty, or the padding is out of range.");
    const Index period = mode == wrap ? extent : std::max<Index>(1, 2 * extent - 2);
    Integers sources(checked_count({before + extent + after}));
    for (Index at = 0; at < std::ssize(sources); ++at) {
      const Index phase = ((at - before) % period + period) % period;
      sources[at] = mode == edge ? std::clamp<Index>(at - before, 0, extent - 1)
                                 : (phase < extent ? phase : period - phase);
    }
    x = take(x, axes[i], integer_vector(sources));
  }
  return x;
}

Tensor center_crop_pad(C call) {
  Tensor x = call[0];
  const Integers axes = call.has("axes") ? call.integers("axes") : axes_between(0, x.rank());
  const Integers shape = call[1].integers();
  for (int i = 0; i < count(axes); ++i) {
    const Index change = checked_count({shape.at(i)}) - x.extent(axes[i]);
    x = pad(x, axes[i], change / 2, change - change / 2);
  }
  return x;
}

Index block_size(C call) {
  const Index block = call.integer("blocksize");
  require(block > 0 && block < 1 << 16 && call[0].rank() == 4, "It needs images and a block size.");
  return block;
}

// Both work on channels-last images, so that the convolutions around them need no copy.
Tensor depth_to_space(C call) {
  const Index b = block_size(call);
  const Shape& in = call[0].shape();
  const Index channels = in[1] / (b * b);
  const Tensor x = move_axis(call[0], 1, 3);
  const Tensor blocks =
      call.choice("mode", {"DCR", "CRD"}) == 0
          ? transpose(reshape(x, {in[0], in[2], in[3], b, b, channels}), {0, 1, 3, 2, 4, 5})
          : transpose(reshape(x, {in[0], in[2], in[3], channels, b, b}), {0, 1, 4, 2, 5, 3});
  return move_axis(reshape(blocks, {in[0], in[2] * b, in[3] * b, channels}), 3, 1);
}

Tensor space_to_depth(C call) {
  const Index b = block_size(call);
  const Shape& in = call[0].shape();
  const Tensor blocks =
      reshape(move_axis(call[0], 1, 3), {in[0], in[2] / b, b, in[3] / b, b, in[1]});
  return move_axis(
      reshape(transpose(blocks, {0, 1, 3, 2, 4, 5}), {in[0], in[2] / b, in[3] / b, in[1] * b * b}),
      3, 1);
}

// For each element of the last two axes, its column less its row.
Tensor diagonals(const Tensor& x) {
  return counting(x.extent(-1)) - along(counting(x.extent(-2)), 0, 2);
}

Tensor triangle(C call) {
  const Tensor k = call.optional(1) ? reshape(call[1], {}) : 0.0;
  const Tensor offsets = diagonals(call[0]);
  return select(call.flag("upper", true) ? less(offsets, k) : less(k, offsets), 0.0, call[0]);
}

Tensor eye_like(C call) {
  return cast(equal(diagonals(call[0]), static_cast<double>(call.integer("k", 0))),
              call.type("dtype", call[0].type()));
}

Tensor one_hot(C call) {
  const Index depth = call[1].integer();
  const Tensor indices = cast(call[0], Type::i64);
  const Tensor wrapped = select(less(indices, 0.0), indices + static_cast<double>(depth), indices);
  const Tensor column = move_axis(with_rank(wrapped, indices.rank() + 1), 0, -1);
  const Tensor hot = move_axis(equal(column, counting(depth)), -1, call.integer("axis", -1));
  return select(hot, pick(call[2], 0, 1), pick(call[2], 0, 0));
}

Tensor expand(C call) {
  return broadcast(call[0], common_shape(call[0].shape(), call[1].integers()));
}

// clang-format off
constexpr Operator shape_table[] = {
    {"Identity", [](C call) { return call[0]; }},
    {"Constant", constant_of}, {"ConstantOfShape", constant_of_shape}, {"Range", range},
    {"EyeLike", eye_like}, {"OneHot", one_hot}, {"Shape", shape_of},
    {"Size", [](C call) { return reshape(integer_vector({call[0].size()}), {}); }},
    {"Reshape", reshape_to}, {"Flatten", flatten}, {"Squeeze", squeeze}, {"Unsqueeze", unsqueeze},
    {"Transpose", permute}, {"Expand", expand}, {"Tile", tile}, {"Slice", slice_of},
    {"Concat", [](C call) { return concat(call.inputs(), call.integer("axis")); }},
    {"Split", split_of}, {"Pad", pad_of}, {"CenterCropPad", center_crop_pad},
    {"DepthToSpace", depth_to_space}, {"SpaceToDepth", space_to_depth}, {"Trilu", triangle}};
// clang-format on

}  // namespace

Tensors split(const Tensor& x, Index axis, const Integers& lengths) {
  Tensors parts;
  Index begin = 0;
  for (const Index length : lengths) {
    parts.push_back(slice(x, axis, begin, length));
    begin += length;
  }
  require(begin == x.extent(axis), "The parts do not add up to the axis.");
  return parts;
}

Operators shape_operators() { return shape_table; }

}  // namespace kiln::onnx
