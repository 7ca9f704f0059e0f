// The CPU's kernels for the ops in quant/ops.h.
#pragma once

#include "cpu/backend.h"

namespace kiln::cpu {

struct BlockRoutines;

// Null for other ops.
Run prepare_blocks(const KernelSpec& spec, const InstructionSet& set);

Run prepare_block_product(const KernelSpec& spec, const BlockRoutines& routines);
Run prepare_attention(const KernelSpec& spec, const BlockRoutines& routines);

}  // namespace kiln::cpu
