#include "context/window.h"

#include <cstring>

namespace kiln::context {

bool LeafWindow::suits(const Tensor& tensor) {
  return tensor.base && tensor.base->operation == nullptr &&
         tensor.elements() < tensor.base->elements();
}

bool LeafWindow::same_place(const Tensor& a, const Tensor& b) {
  return a.storage == b.storage && a.offset == b.offset && a.ne == b.ne && a.nb == b.nb;
}

LeafWindow::LeafWindow(const Tensor& view)
    : view_(view),
      part_({view.dtype(), {view.elements() / view.ne[0], view.ne[0]}}, view.storage->blocks),
      packed_{reversed(view.ne), Shape(view.ne.size(), 0), 0},
      run_bytes_(size_of(view.dtype())) {
  const Index width = run_bytes_;
  const int rank = count(view.ne);
  Axes order = axes_between(0, rank);
  std::ranges::stable_sort(order, {}, [&](Index axis) { return view.nb[axis]; });
  Index stride = width;
  for (const Index axis : order) {
    const Index extent = view.ne[axis];
    if (extent == 1) continue;
    packed_.strides[rank - 1 - axis] = stride / width;
    has_gaps_ = has_gaps_ || view.nb[axis] != stride;
    if (has_gaps_) {
      axes_.insert(axes_.begin(), {extent, view.nb[axis], stride});
    } else {
      run_bytes_ *= extent;
    }
    stride *= extent;
  }
}

template <class Visit>
void LeafWindow::each_run(int axis, Index in_leaf, Index in_part, const Visit& visit) const {
  if (axis == count(axes_)) return visit(part_.stored_bytes(in_leaf), part_.stored_bytes(in_part));
  const auto [extent, leaf_stride, part_stride] = axes_[axis];
  for (Index i = 0; i < extent; ++i)
    each_run(axis + 1, in_leaf + i * leaf_stride, in_part + i * part_stride, visit);
}

void LeafWindow::load() {
  const std::byte* leaf = view_.storage->current()->host.data();
  std::byte* part = part_.writable(true);
  each_run(0, view_.offset, 0, [&](Index in_leaf, Index in_part) {
    std::memcpy(part + in_part, leaf + in_leaf, part_.stored_bytes(run_bytes_));
  });
}

void LeafWindow::store() {
  const std::byte* part = part_.current()->host.data();
  std::byte* leaf = view_.storage->writable(false);
  each_run(0, view_.offset, 0, [&](Index in_leaf, Index in_part) {
    std::memcpy(leaf + in_leaf, part + in_part, part_.stored_bytes(run_bytes_));
  });
}

}  // namespace kiln::context
