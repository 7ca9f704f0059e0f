// Where a tensor's elements are: in host memory, or in a buffer of a GPU.
#pragma once

#include <span>

#include "compile/execution.h"

namespace kiln::tensor {

struct Storage {
  // Host memory, or with `device` a Buffer of its.
  void* data = nullptr;
  Device* device = nullptr;
  // Empty for memory that someone else keeps alive.
  std::shared_ptr<void> owner{};

  static Storage make(Device& device, Index bytes);
  Address address() const { return {static_cast<Buffer*>(data)}; }
};

void copy(const Storage& from, const Storage& to, Index bytes);

// `memory` has a storage for each of the program's arguments. Those that are not on its device are
// copied there, and back if it writes them.
void run_program(const std::shared_ptr<const Program>& program, std::span<const Storage> memory,
                 const std::shared_ptr<const Workspace>& workspace = nullptr);

}  // namespace kiln::tensor
