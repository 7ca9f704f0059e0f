// What the generator knows of a GPU and of its language.
#pragma once

#include <string>

#include "compile/device.h"

namespace kiln::gpu {

// Every kernel has blocks of this many threads, so that any stages can share one.
inline constexpr Index block_threads = 256;

struct Parameter {
  std::string name;
  DType dtype;
  bool written;
};

// Some of a block's memory, from byte `offset` on. Arrays that are not in use at once may overlap.
struct SharedArray {
  std::string name;
  DType dtype;
  Index offset;
  Index count;
};

// Kernels are printed in a subset of C, with no pointers, in which a dialect defines these names:
//   BLOCK, THREAD          the numbers of the block, and of the thread in it
//   u32, u64, i32, i64     integer types, beside float and double
//   AS(type, x)            a conversion
//   UNROLL, UNROLL_BY(n)   hints before a loop
//   BARRIER                waits for the block's threads, and shares their writes
//   LOAD(n, array, i, memory, at), STORE(...)   move n elements, aligned as a whole
//   LAST_OF(n, counter, i, shared)   true in the last of n blocks to get here, which then sees
//                          what the others wrote
//   SET_BITS(shared, i, bits), COUNT_BITS(x)    an atomic `or`; the number of ones
//   BITS_OF(x), FROM_BITS(bits)                 a float as a u32, and back
//   TO_HALF(x), FROM_HALF(bits)                 the same for f16, in the low bits
//   DOT_BYTES(a, b, c)     c plus the products of the four signed bytes of two i32
// Functions use the C library's mathematics. These names are needed only if the Target says so:
//   EXCHANGE(x, mask)      x in the subgroup's thread whose number differs by the bits of `mask`
//   FETCH(n, shared, i, memory, at, valid)      starts copying n elements, or zeros
//   FETCHES_END, FETCHES_WAIT(n)                close a group of those; wait for all but n groups
//   FORESEE(element)       a hint that it will be read
//   OPERAND_tf32(x), OPERAND_bf16(x, y), MULTIPLY_tf32(...) and the like
//                          a subgroup's product of 16 rows by 8 columns, as product.cpp uses it
//   SUBGROUP, LEFT_MATRIX, RIGHT_MATRIX, SUM_MATRIX, PRODUCT_PLUS(a, b, c)   cooperative matrices
//   LOAD_MATRIX(matrix, shared, at, pitch, by_rows), STORE_MATRIX(matrix, shared, at, pitch)
//   HALVES(x, y)           two numbers in f16, as the bits of one float
struct KernelParts {
  // Those that the body calls.
  std::string functions;
  const std::vector<Parameter>& parameters;
  const std::vector<SharedArray>& shared;
  Index shared_bytes;
  std::string body;
  // The blocks that a processor should be able to hold.
  Index resident_blocks;

  bool uses(const char* name) const { return body.find(name) != std::string::npos; }
};

// A product that `threads` of a subgroup do together, of f16 with sums in f32. Zeros if there is
// none.
struct Cooperation {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Index threads = 0;
};

struct Target {
  // Makes the whole source.
  std::string (*dialect)(const KernelParts& kernel, const Target& target);
  // Multiprocessors.
  Index processors;
  // The most that one block can have, and what a processor shares among its blocks.
  Index shared_bytes;
  Index processor_shared_bytes;
  // The most that a kernel can have. Each starts at a multiple of 16 bytes.
  int parameters;
  bool doubles = false;
  // Threads that EXCHANGE reaches; 1 without it.
  Index subgroup = 1;
  // Whether it has FETCH and FORESEE.
  bool fetches = false;
  // Whether it has the MULTIPLY operations that round; and MULTIPLY_f64, as quick as f32 is without
  // it. f32 products then take it too: it rounds no operand, and is far easier to keep busy.
  bool matrix_units = false;
  bool double_units = false;
  Cooperation cooperation{};
  // For a dialect in which that is optional: whether DOT_BYTES is one instruction.
  bool byte_dots = false;
};

}  // namespace kiln::gpu
