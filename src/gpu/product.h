// One tiled product serves matrices and convolutions, which differ only in where elements lie.
#pragma once

#include "gpu/stage.h"

namespace kiln::gpu {

// One operand. Its elements are at `i` (a row of the left one, a column of the right one) and depth
// `k` of matrix number `batch`.
struct Factor {
  // Whether neighbours in memory differ in `k`, or else in `i`, and how many form a run.
  bool along_depth;
  Index width;
  // Statements that set `at`, and may clear `valid` to give zeros.
  std::string locate;
};

struct Product {
  Index batches;
  Index rows;
  Index columns;
  Index depth;
  Factor left;
  Factor right;
  // Statements that set `row`, of the whole result, from `batch` and `i`, and may clear `valid`.
  std::string locate_row;
  // The maximum of each run of this many rows makes one row, which is what `i` then counts.
  Index pooled = 1;
};

// The node's first two inputs are the factors; a third of its own is a bias.
Stage product_stage(const KernelSpec& spec, const Target& target, const Product& product);

}  // namespace kiln::gpu
