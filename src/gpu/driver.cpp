#include "gpu/driver.h"

#include <cstdlib>

#include "core/error.h"

namespace kiln::gpu {

std::string shortfall(Index threads, Index shared_bytes) {
  constexpr Index least_shared_bytes = 32 << 10;
  if (threads >= block_threads && shared_bytes >= least_shared_bytes) return "";
  return text("Its workgroups have ", threads, " threads and ", shared_bytes,
              " bytes of shared memory, and kiln needs ", block_threads, " and ",
              least_shared_bytes, ".");
}

bool is_switched_off(const char* feature) {
  const char* const list = std::getenv("KILN_GPU_WITHOUT");
  return list != nullptr && std::string_view(list).find(feature) != std::string_view::npos;
}

}  // namespace kiln::gpu
