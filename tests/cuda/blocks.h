#pragma once

namespace emulated {

// Runs a kernel's blocks one after another, each thread up to its next barrier in turn.
void run_blocks(void (*kernel)(void**), void** parameters, unsigned blocks, unsigned shared_bytes);

}  // namespace emulated
