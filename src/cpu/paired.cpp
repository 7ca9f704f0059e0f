// Two bf16 numbers from along the summed axis fill the room of one float. So a product in bf16 is
// the usual one, on operands of half the depth and with other tiles.
#include <algorithm>
#include <optional>

#include "cpu/backend.h"

namespace kiln::cpu {
namespace {

// Rounding an element must be repaid by this many multiplications.
constexpr Index least_uses = 32;

// An operand with no gaps, as [outer, depth, inner] in memory.
struct Pairing {
  Index outer = 1;
  Index depth;
  Index inner = 1;
  Layout paired;

  static std::optional<Pairing> along(const Layout& layout, int summed) {
    Axes order = axes_between(0, count(layout.shape));
    std::erase_if(order,
                  [&](Index axis) { return layout.shape[axis] == 1 || layout.strides[axis] == 0; });
    std::ranges::sort(order, {}, [&](Index axis) { return layout.strides[axis]; });
    if (std::ranges::count(order, summed) == 0) return std::nullopt;
    Pairing found{.depth = layout.shape[summed], .paired = layout};
    found.paired.shape[summed] = ceil_div(found.depth, 2);
    Index stride = 1;
    Index paired_stride = 1;
    for (const Index axis : order) {
      if (layout.strides[axis] != stride) return std::nullopt;
      if (axis != summed)
        (stride < layout.strides[summed] ? found.inner : found.outer) *= layout.shape[axis];
      found.paired.strides[axis] = paired_stride;
      stride *= layout.shape[axis];
      paired_stride *= found.paired.shape[axis];
    }
    return found;
  }

  Index size() const { return outer * ceil_div(depth, 2) * inner; }

  void run(const Routines<float>& routines, const float* from, float* to) const {
    const int tasks = tasks_for(size(), element_grain / 2);
    const Index half = ceil_div(depth, 2);
    const std::vector<float> zeros(depth % 2 * inner);
    parallel(tasks, [&](int task) {
      const Range rows = share(outer * half, task, tasks);
      for (Index row = rows.begin, some = 1; row < rows.end; row += some) {
        const float* const first = from + (row / half * depth + row % half * 2) * inner;
        const Index whole = depth % 2 == 0 ? rows.end - row : depth / 2 - row % half;
        some = inner == 1 ? std::clamp<Index>(whole, 1, rows.end - row) : 1;
        const float* const second =
            whole == 0 ? zeros.data() : (inner == 1 ? nullptr : first + inner);
        routines.pair(first, second, to + row * inner, some * inner);
      }
    });
  }
};

}  // namespace

Run prepare_paired(const KernelSpec& spec, const Routines<float>& paired) {
  const Op op = spec.node.op;
  if (op != Op::pooled_conv && (op < Op::matmul || op > Op::conv_kernel_grad)) return {};
  const Layout& a = spec.inputs[0].layout;
  const Layout& b = spec.inputs[1].layout;
  const int last = count(a.shape) - 1;
  const int summed = op == Op::conv_kernel_grad ? 0 : last;
  const auto left = Pairing::along(a, summed);
  const auto right =
      Pairing::along(b, op == Op::conv_input_grad || summed == 0 ? summed : last - 1);
  if (!left || !right || left->depth < 8) return {};
  // The products that each element of the operand with pixels, or of the left one, is in.
  const Index uses =
      op == Op::matmul
          ? b.shape[last]
          : (op == Op::conv_kernel_grad ? element_count(spec.outputs[0].layout.shape) / a.shape[3]
                                        : right->size() / left->paired.shape[3]);
  if (left->size() * uses < least_uses * (left->size() + right->size())) return {};

  KernelSpec halved = spec;
  halved.inputs[0].layout = left->paired;
  halved.inputs[1].layout = right->paired;
  return [left = *left, right = *right, &paired, inner = prepare_run(halved, paired),
          operands = count(spec.inputs) + count(spec.outputs)](Pointers pointers) {
    const Index start = round_up(left.size(), paired.lanes);
    auto* const room = scratch<float>(Scratch::paired, start + right.size());
    left.run(paired, static_cast<float*>(pointers[0]), room);
    right.run(paired, static_cast<float*>(pointers[1]), room + start);
    std::vector<void*> replaced(pointers, pointers + operands);
    replaced[0] = room;
    replaced[1] = room + start;
    inner(replaced.data());
  };
}

}  // namespace kiln::cpu
