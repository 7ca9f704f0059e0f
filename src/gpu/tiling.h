// How a product is cut up among blocks and threads.
#pragma once

#include "gpu/product.h"

namespace kiln::gpu {

// What multiplies: each thread by itself, or a subgroup's matrix unit on operands that are rounded
// to the precision, on doubles, or on cooperative matrices, whose slabs hold two halves in a float.
enum class Unit : std::uint8_t { thread, rounded, doubles, cooperative };

struct Tiling {
  // A block's tile, and the depth that it fetches at a time.
  Index rows;
  Index columns;
  Index depth;
  // The tile of one worker: a thread or a subgroup.
  Index worker_rows;
  Index worker_columns;
  Unit unit;
  Index worker_threads;
  // The depth that a worker takes at a time.
  Index step;
  // Teams of workers in a block share the depth, and so do `splits` blocks, for `rounds` fetches.
  Index teams;
  Index splits;
  Index rounds;
  // Fetches in flight, plus the one in use.
  Index buffers;
  // Whether those are the device's own copies.
  bool fetches;
  // A tile too large for shared memory leaves in bands of rows.
  Index bands = 1;

  // Elements from one line of a fetched tile to the next; the excess avoids bank conflicts.
  Index pitch(const Factor& factor, Index extent) const {
    if (unit == Unit::cooperative) return (factor.along_depth ? depth : extent) / 2 + 4;
    return factor.along_depth ? depth + 4 : extent + (unit == Unit::thread ? 0 : 8);
  }
  Index size(const Factor& factor, Index extent) const {
    return pitch(factor, extent) * (factor.along_depth ? extent : depth);
  }
  Index result_pitch() const { return columns + 4; }
  Index result_size() const { return teams * rows / bands * result_pitch(); }

  Index thread_sums() const { return worker_rows * worker_columns / worker_threads; }
  Index resident_blocks() const { return thread_sums() >= 64 ? 1 : 2; }
};

// The choice comes from a model of the device and never from a timing, so results repeat.
Tiling choose_tiling(const Product& product, DType dtype, Precision precision,
                     const Target& target);

}  // namespace kiln::gpu
