#pragma once

#include "core/thread_pool.h"

namespace kiln {

// Has the system map new memory, whose contents are lost. It maps a large page at a time, so
// threads that first met it in small shares would queue.
inline void touch_pages(void* data, Index bytes) {
  const int tasks = tasks_for(bytes, 1 << 20);
  parallel(tasks, [&](int task) {
    const Range part = share(bytes, task, tasks);
    for (Index at = part.begin; at < part.end; at += 4096) static_cast<char*>(data)[at] = 0;
  });
}

}  // namespace kiln
