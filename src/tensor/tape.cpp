#include "tensor/tape.h"

#include <cstring>

#include "cpu/cpu_device.h"

namespace kiln::tensor {
namespace {

using Pending = std::map<Index, Tape::Gradient>;

void accumulate(Pending& pending, Tape::Gradient part) {
  const auto found = pending.find(part.node);
  if (found == pending.end()) {
    pending.emplace(part.node, std::move(part));
    return;
  }
  Device& device = part.storage.device == nullptr ? cpu_device() : *part.storage.device;
  const std::array memory{found->second.storage, part.storage,
                          Storage::make(device, part.type.bytes())};
  Plan::find(operation_named("add"), {part.type, part.type}, {}, part.type.dtype, device)
      ->run(memory);
  found->second.storage = memory[2];
}

Storage one(DType dtype) {
  Storage storage = Storage::make(cpu_device(), sizeof(double));
  const float narrow = 1;
  const double wide = 1;
  std::memcpy(storage.data, dtype == DType::f32 ? static_cast<const void*>(&narrow) : &wide,
              size_of(dtype));
  return storage;
}

}  // namespace

void* Tape::remember(const void* data, Index bytes) {
  if (blocks_.empty() || block_used_ + bytes > blocks_.back().size()) {
    blocks_.emplace_back(std::max<Index>(bytes, 16384));
    block_used_ = 0;
  }
  std::byte* const copy = blocks_.back().data() + block_used_;
  block_used_ += round_up(bytes, sizeof(double));
  return std::memcpy(copy, data, bytes);
}

Index Tape::add_leaf() { return add_operation(nullptr, {}); }

Index Tape::add_operation(std::shared_ptr<Differentiable> plan, std::span<const Operand> operands) {
  entries_.push_back({std::move(plan), static_cast<Index>(operands_.size())});
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  return static_cast<Index>(entries_.size()) - 1;
}

std::vector<Tape::Gradient> Tape::backward(Index node, const TensorType& type) const {
  std::vector<Gradient> leaves;
  Pending pending;
  accumulate(pending, {node, type, one(type.dtype)});
  std::vector<Storage> memory;
  std::vector<bool> wanted;
  std::vector<Gradient> parts;
  while (!pending.empty()) {
    // Every use of the latest node comes after it, so its gradient is complete.
    Gradient gradient = std::move(pending.extract(std::prev(pending.end())).mapped());
    const Entry& entry = entries_.at(gradient.node);
    if (!entry.plan) {
      leaves.push_back(std::move(gradient));
      continue;
    }
    const std::vector<TensorType>& types = entry.plan->inputs();
    const std::span operands(operands_.data() + entry.first_operand, types.size());
    memory.clear();
    wanted.clear();
    parts.clear();
    for (int i = 0; i < count(operands); ++i) {
      memory.push_back(operands[i].storage);
      wanted.push_back(operands[i].node != untracked);
      if (wanted.back())
        parts.push_back(
            {operands[i].node, types[i], Storage::make(entry.plan->device(), types[i].bytes())});
    }
    memory.push_back(gradient.storage);
    for (const Gradient& part : parts) memory.push_back(part.storage);
    entry.plan->run_backward(wanted, memory);
    for (Gradient& part : parts) accumulate(pending, std::move(part));
  }
  return leaves;
}

}  // namespace kiln::tensor
