#include "compile/device.h"

#include <cstring>

#include "core/error.h"
#include "core/memory.h"
#include "core/thread_pool.h"

namespace kiln {

Precision precision_named(const std::string& name) {
  constexpr std::array names{"f32", "tf32", "bf16", "f16"};
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) fail(ErrorKind::argument, "There is no `precision` called ", name, ".");
  return static_cast<Precision>(found - names.begin());
}

std::unique_ptr<Buffer> Device::borrow(const void* host, Index bytes) {
  std::unique_ptr<Buffer> buffer = allocate(bytes);
  write({buffer.get()}, host, bytes);
  return buffer;
}

void Device::write_with(Address to, Index bytes, const std::function<void(std::byte*)>& fill) {
  const HostMemory staged(bytes);
  fill(staged.data());
  write(to, staged.data(), bytes);
}

void Device::write_rows(Address to, const void* table, Index row_bytes,
                        std::span<const Index> rows) {
  const auto* first = static_cast<const std::byte*>(table);
  write_with(to, count(rows) * row_bytes, [&](std::byte* staged) {
    const int tasks = tasks_for(count(rows) * row_bytes, 1 << 16);
    // Shuffled rows miss every cache, so several are requested before the first is copied.
    const Index ahead = 1 + 2048 / (row_bytes + cache_line);
    parallel(tasks, [&](int task) {
      const Range part = share(count(rows), task, tasks);
      for (Index i = part.begin - ahead; i < part.end; ++i) {
        for (Index at = 0; i + ahead < part.end && at < std::min<Index>(row_bytes, 4096);
             at += cache_line) {
          __builtin_prefetch(first + rows[i + ahead] * row_bytes + at);
        }
        if (i < part.begin) continue;
        std::memcpy(staged + i * row_bytes, first + rows[i] * row_bytes, row_bytes);
      }
    });
  });
}

}  // namespace kiln
