#include "tensor/storage.h"

#include <cstring>

#include "core/memory.h"
#include "cpu/cpu_device.h"

namespace kiln::tensor {

Storage Storage::make(Device& device, Index bytes) {
  if (device.limits().separate_memory) {
    const std::shared_ptr<Buffer> buffer = device.allocate(bytes);
    return {buffer.get(), &device, buffer};
  }
  const auto memory = std::make_shared<HostMemory>(bytes);
  return {memory->data(), nullptr, memory};
}

void copy(const Storage& from, const Storage& to, Index bytes) {
  if (from.device == nullptr && to.device == nullptr) {
    std::memcpy(to.data, from.data, bytes);
  } else if (from.device == nullptr) {
    to.device->write(to.address(), from.data, bytes);
  } else if (to.device == nullptr) {
    from.device->read(from.address(), to.data, bytes);
  } else if (from.device == to.device) {
    to.device->copy(from.address(), to.address(), bytes);
  } else {
    const Storage between = Storage::make(cpu_device(), bytes);
    copy(from, between, bytes);
    copy(between, to, bytes);
  }
}

void run_program(const std::shared_ptr<const Program>& program, std::span<const Storage> memory,
                 const std::shared_ptr<const Workspace>& workspace) {
  Device& device = *program->device;
  const Device* const home = device.limits().separate_memory ? &device : nullptr;
  const Graph& graph = program->graph;
  const auto bytes_of = [&](int i) { return graph.type(graph.arguments()[i].initial).bytes(); };
  std::vector<std::pair<int, Storage>> visitors;
  std::vector<std::unique_ptr<Buffer>> buffers;
  std::vector<Address> arguments;
  buffers.reserve(memory.size());
  arguments.reserve(memory.size());
  for (int i = 0; i < count(memory); ++i) {
    const Storage* storage = &memory[i];
    if (storage->device != home) {
      storage = &visitors.emplace_back(i, Storage::make(device, bytes_of(i))).second;
      if (program->memory.last_readers[graph.arguments()[i].initial] >= 0)
        copy(memory[i], *storage, bytes_of(i));
    }
    arguments.push_back(home != nullptr
                            ? storage->address()
                            : Address{buffers.emplace_back(host_buffer(storage->data)).get()});
  }
  Execution(program, std::move(arguments), workspace).run();
  for (const auto& [i, storage] : visitors) {
    if (graph.arguments()[i].written()) copy(storage, memory[i], bytes_of(i));
  }
}

}  // namespace kiln::tensor
