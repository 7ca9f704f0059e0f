// A stage is the code for one node. A kernel holds any number of them, side by side in different
// blocks, or chained one after another in the same blocks.
#pragma once

#include <set>

#include "gpu/access.h"
#include "gpu/target.h"

namespace kiln::gpu {

// What a kernel's stages claim as they are printed.
struct Resources {
  std::vector<Parameter> parameters;
  std::vector<SharedArray> shared_arrays;
  std::set<std::pair<Fn, DType>> functions;
  bool random = false;
  // Shared memory in use at this point of the code, and the most so far.
  Index shared_bytes = 0;
  Index shared_peak = 0;
  // Global memory that lasts for the launch; counters that start and end at zero; fixed numbers.
  Index temporary_bytes = 0;
  Index counters = 0;
  std::vector<std::byte> constants;

  // The parameters that follow those of the operands.
  enum class Pool : std::uint8_t { temporary, counters, constants };
  std::vector<std::pair<Pool, Index>> pooled;

  Memory shared(DType dtype, Index count);
  Memory temporary(DType dtype, Index count);
  Memory constant(DType dtype, std::span<const std::byte> bytes);
  // A call of LAST_OF for counter `which` of `among` new ones.
  std::string last_of(Index blocks, const std::string& which = "0u", Index among = 1);
  std::string call(Fn fn, DType dtype, const std::string& operands);

 private:
  Memory pooled_memory(Pool pool, Index offset, DType dtype);
};

// A stage's place in its kernel. `block` is its block's number, and `Ix` is the type of an index.
struct Context {
  Resources& resources;
  std::vector<Memory> inputs;
  // Each output goes to global memory, to shared memory for later stages, to both or nowhere.
  std::vector<std::vector<Memory>> outputs;
  // For a divisible stage: the items that each block takes.
  Index share = 0;
};

struct Stage {
  enum class Kind : std::uint8_t {
    // Any number of blocks can share its items, in order. Every thread runs the code to its end.
    divisible,
    // It has `blocks` of its own, and sets `finished` in one that has written a last result.
    tiled,
    // Tiled, and too hungry for registers to share a kernel.
    alone,
    // The host or a library computes it.
    outside
  };
  Kind kind = Kind::divisible;
  std::function<std::string(Context&)> print{};
  // In elements visited, roughly.
  Index work = 0;
  Index items = 0;
  // The fewest items that a block should take.
  Index grain = 1;
  // For each input, then output: how many leading axes follow the items in order.
  std::vector<int> ordered_axes{};
  Index blocks = 0;
  // Whether one block writes all the results, so that small stages can follow in it.
  bool one_finisher = false;
  // The blocks that a processor should be able to hold.
  Index resident_blocks = 4;
};

// `spec` must outlive the stage.
Stage plan_stage(const KernelSpec& spec, const Target& target);

Stage pointwise_stage(const KernelSpec& spec);
Stage reduction_stage(const KernelSpec& spec, const Target& target);
Stage matmul_stage(const KernelSpec& spec, const Target& target);
Stage convolution_stage(const KernelSpec& spec, const Target& target);
Stage scatter_stage(const KernelSpec& spec, const Target& target);
Stage scan_stage(const KernelSpec& spec, const Target& target);

}  // namespace kiln::gpu
