#pragma once

namespace emulated {

inline constexpr int most_threads = 1024;

// Runs a kernel's blocks one after another, each thread up to its next barrier in turn.
void run_blocks(void (*kernel)(void**), void** parameters, const unsigned* grid,
                const unsigned* size, unsigned shared_bytes);

}  // namespace emulated
