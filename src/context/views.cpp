#include "context/views.h"

#include <algorithm>
#include <optional>

#include "core/error.h"

namespace kiln::context {
namespace {

// The axes that move through memory, from the longest stride.
Axes moving_axes(const Layout& view) {
  Axes axes;
  for (int axis = 0; axis < count(view.shape); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] > 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, std::greater{}, [&](Index axis) { return view.strides[axis]; });
  return axes;
}

// A view as a box in the storage, once that is given the shape `grid`.
struct Box {
  Shape grid;
  Shape corner;
  Shape extents;
};

std::optional<Box> box_of(const Layout& view, const Axes& moving, Index elements) {
  Box box;
  Index outer = elements;
  Index offset = view.offset;
  const auto add_axis = [&](Index extent, Index stride) {
    box.grid.push_back(outer / stride);
    box.corner.push_back(offset / stride);
    box.extents.push_back(extent);
    const bool fits = outer % stride == 0 && offset / stride + extent <= outer / stride;
    offset %= stride;
    outer = stride;
    return fits;
  };
  for (int i = 0; i < count(moving);) {
    // Axes that continue each other count as one, which may then start anywhere.
    Index extent = view.shape[moving[i]];
    for (++i; i < count(moving) &&
              view.strides[moving[i]] * view.shape[moving[i]] == view.strides[moving[i - 1]];
         ++i) {
      extent *= view.shape[moving[i]];
    }
    if (!add_axis(extent, view.strides[moving[i - 1]])) return std::nullopt;
  }
  if (outer > 1 || box.grid.empty()) add_axis(1, 1);
  return count(box.grid) <= max_rank ? std::optional(box) : std::nullopt;
}

Value element_numbers(Graph& graph, const Layout& view, Index elements) {
  if (elements > INT32_MAX)
    fail(ErrorKind::shape, "A view with such strides needs a smaller source.");
  const DType dtype = counting_type(elements);
  Value numbers = constant(graph, static_cast<double>(view.offset), {dtype, view.shape});
  for (const Index axis : moving_axes(view)) {
    numbers = madd(positions(graph, dtype, view.shape[axis], axis, count(view.shape)),
                   static_cast<double>(view.strides[axis]), numbers);
  }
  return reshape(cast(numbers, DType::i32), {element_count(view.shape)});
}

// The moving axes, then the others.
Axes memory_order(const Layout& view) {
  Axes order = moving_axes(view);
  for (int axis = 0; axis < count(view.shape); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return order;
}

Value replace_box(Value grid, const Box& box, Value contents, int axis) {
  if (axis == count(box.grid)) return contents;
  const Index begin = box.corner[axis];
  const Index end = begin + box.extents[axis];
  Values parts;
  if (begin > 0) parts.push_back(slice(grid, axis, 0, begin));
  parts.push_back(replace_box(slice(grid, axis, begin, end - begin), box, contents, axis + 1));
  if (end < box.grid[axis]) parts.push_back(slice(grid, axis, end, box.grid[axis] - end));
  return concat(parts, axis);
}

}  // namespace

Value read_view(Value storage, const Layout& view) {
  const Index elements = element_count(storage.shape());
  if (view.is_dense() && element_count(view.shape) == elements) return reshape(storage, view.shape);
  const Axes moving = moving_axes(view);
  const std::optional<Box> box = box_of(view, moving, elements);
  if (!box) {
    const Value numbers = element_numbers(*storage.graph, view, elements);
    return reshape(gather(reshape(storage, {elements, 1}), numbers), view.shape);
  }
  Value part = reshape(storage, box->grid);
  for (int axis = 0; axis < count(box->grid); ++axis) {
    part = slice(part, axis, box->corner[axis], box->extents[axis]);
  }
  const Axes order = memory_order(view);
  Shape shape;
  Axes back(order.size());
  for (int i = 0; i < count(order); ++i) {
    shape.push_back(i < count(moving) ? view.shape[order[i]] : 1);
    back[order[i]] = i;
  }
  return broadcast(transpose(reshape(part, shape), back), view.shape);
}

Value write_view(Value storage, const Layout& view, Value contents) {
  const Index elements = element_count(storage.shape());
  if (const std::optional<Box> box = box_of(view, moving_axes(view), elements)) {
    const Value part = reshape(transpose(contents, memory_order(view)), box->extents);
    return reshape(replace_box(reshape(storage, box->grid), *box, part, 0), storage.shape());
  }
  const DType dtype = is_float(storage.dtype()) ? storage.dtype() : DType::f64;
  const Value numbers = element_numbers(*storage.graph, view, elements);
  const auto spread = [&](Value x) {
    return reshape(scatter_add(reshape(x, {numbers.extent(0), 1}), numbers, elements),
                   storage.shape());
  };
  contents = cast(contents, dtype);
  return cast(select(spread(constant_like(contents, 1)), spread(contents), cast(storage, dtype)),
              storage.dtype());
}

void require_no_overlap(const Layout& view) {
  Axes moving = moving_axes(view);
  std::ranges::reverse(moving);
  Index reach = 1;
  Index distinct = 1;
  for (const Index axis : moving) {
    if (view.strides[axis] >= reach) distinct *= view.shape[axis];
    reach += (view.shape[axis] - 1) * view.strides[axis];
  }
  if (distinct != element_count(view.shape)) {
    fail(ErrorKind::shape, "Can't write to a view whose rows overlap.");
  }
}

Value take(Value table, int axis, Value indices) {
  Axes order = axes_between(0, table.rank());
  std::swap(order[0], order[axis]);
  table = transpose(table, order);
  Shape shape = table.shape();
  const Value rows = reshape(table, {shape[0], element_count(shape) / shape[0]});
  shape[0] = element_count(indices.shape());
  return transpose(reshape(gather(rows, reshape(indices, {shape[0]})), shape), order);
}

Value positions(Graph& graph, DType dtype, Index length, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = length;
  return reshape(iota(graph, dtype, length), shape);
}

}  // namespace kiln::context
