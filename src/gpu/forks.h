// No driver survives a fork, as its threads and its link to the device stay with the parent.
#pragma once

namespace kiln::gpu {

// Called when a driver starts.
void watch_for_forks();
// Whether this process is a fork of one that had started a driver.
bool forked();
// Throws a device error that gives this advice.
void refuse_forks();
inline constexpr const char* fork_advice =
    "A GPU can't be used in a process forked after its driver had started. Use socket workers, as "
    "from parallel::makeCluster() or future::multisession, or the CPU.";

}  // namespace kiln::gpu
