// What the operating system allows this process.
#pragma once

#include "core/types.h"

namespace kiln {

// The least of the processor count, the affinity mask and the container's quota.
int usable_processors();
// usable_processors(), lowered by OMP_NUM_THREADS, OMP_THREAD_LIMIT and CRAN's limit of two.
int default_thread_count();
// The lesser of physical memory and the container's limit, in bytes.
Index usable_memory();
Index level2_cache_bytes();

}  // namespace kiln
