#include "core/thread_pool.h"
#include "quant/codec.h"
#include "quant/ops.h"

namespace kiln::quant {

void put_rows_on_host(const Rows& table, Index n, void* const* pointers) {
  const auto* rows = static_cast<const float*>(pointers[1]);
  const auto* indices = static_cast<const std::int32_t*>(pointers[2]);
  const Shape& shape = table.layout.shape;
  const Index total = shape[0] * shape[1] * n;
  const int tasks = tasks_for(total * table.width(), 1 << 14);
  parallel(tasks, [&](int task) {
    const Range part = share(total, task, tasks);
    for (Index i = part.begin; i < part.end; ++i) {
      const Index row = indices[i % n];
      if (row < 0 || row >= shape[2]) continue;
      const Index start = table.start(i / n / shape[1], i / n % shape[1], row);
      encode(*table.format, rows + i * table.width(), static_cast<std::byte*>(pointers[3]) + start,
             table.width());
    }
  });
}

}  // namespace kiln::quant
