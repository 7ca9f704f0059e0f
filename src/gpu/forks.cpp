#include "gpu/forks.h"

#ifndef _WIN32
#include <pthread.h>
#endif

#include "core/error.h"

namespace kiln::gpu {
namespace {

bool in_child = false;

}  // namespace

void watch_for_forks() {
#ifndef _WIN32
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { in_child = true; });
#endif
}

bool forked() { return in_child; }

void refuse_forks() {
  if (in_child) fail(ErrorKind::device, fork_advice);
}

}  // namespace kiln::gpu
