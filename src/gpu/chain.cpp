#include "gpu/chain.h"

#include <algorithm>
#include <numeric>

namespace kiln::gpu {
namespace {

constexpr int longest_chain = 48;

// The number of equal parts of its storage that the operand visits one after another.
Index ordered_parts(const Operand& operand, int axes) {
  const Layout& layout = operand.layout;
  Index reach = layout.offset;
  for (int axis = 0; axis < count(layout.shape); ++axis)
    reach += (layout.shape[axis] - 1) * layout.strides[axis];
  Index parts = 1;
  Index found = 1;
  for (int axis = 0; axis < axes; ++axis) {
    if (layout.shape[axis] == 1) continue;
    parts *= layout.shape[axis];
    if (parts == 0 || layout.strides[axis] * parts != operand.storage_size) break;
    reach -= (layout.shape[axis] - 1) * layout.strides[axis];
    if (reach < layout.strides[axis]) found = parts;
  }
  return found;
}

bool is_divisible(const Member* member) { return member->stage.kind == Stage::Kind::divisible; }

}  // namespace

Index Chain::units() const {
  if (!std::ranges::all_of(members, is_divisible)) return 1;
  Index units = 0;
  std::map<int, Index> made;
  for (const Member* member : members) {
    const KernelSpec& spec = *member->spec;
    auto axes = member->stage.ordered_axes.begin();
    units = std::gcd(units, member->stage.items);
    for (const Operand& input : spec.inputs) {
      const int own = *axes++;
      if (const auto found = made.find(input.storage); found != made.end())
        units = std::gcd(units, std::gcd(found->second, ordered_parts(input, own)));
    }
    for (const Operand& output : spec.outputs)
      made[output.storage] = ordered_parts(output, *axes++);
  }
  return units;
}

bool Chain::can_run(const Target& target) const {
  return count(members) <= longest_chain && parameters() <= target.parameters &&
         std::ranges::all_of(members, [](const Member* member) {
           return is_divisible(member) || member->stage.one_finisher;
         });
}

Index Chain::block_work(const Target& target) const {
  Index work = 0;
  for (const Member* member : members) work += is_divisible(member) ? member->stage.work : 0;
  return work / std::clamp<Index>(units(), 1, target.processors);
}

Index Chain::units_a_block(const Target& target) const {
  const Index parts = units();
  Index work = 1;
  Index least = 1;
  for (const Member* member : members) {
    if (!is_divisible(member)) continue;
    work = std::max(work, member->stage.work / parts);
    least = std::max(least, ceil_div(member->stage.grain, member->stage.items / parts));
  }
  Index taken = 1;
  while (taken < least || taken * work < block_threads / 2 ||
         (taken * work < 2048 && parts > 2 * target.processors * taken)) {
    taken *= 2;
  }
  return std::min(taken, parts);
}

int Chain::parameters() const {
  int total = 1;
  for (const Member* member : members) {
    const bool claims = !is_divisible(member) || member->spec->node.op == Op::literal;
    total += count(member->spec->inputs) + count(member->spec->outputs) + (claims ? 2 : 0);
  }
  return total;
}

int Chain::tiled_stages() const {
  return count(members) - static_cast<int>(std::ranges::count_if(members, is_divisible));
}

}  // namespace kiln::gpu
