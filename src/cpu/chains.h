// Runs of instructions that are compiled into one loop, because they are frequent and touch much
// memory. The evaluator uses one wherever an expression has the same functions and wiring.
#pragma once

#include "graph/elementwise.h"

namespace kiln::cpu {

inline constexpr int max_chain_inputs = 8;
inline constexpr int max_chain_results = 3;

// Registers number the inputs, then the instructions.
struct Chain {
  int inputs;
  int length;
  std::array<Expression::Instruction, 8> instructions;
  int result_count;
  std::array<int, max_chain_results> results;
};

constexpr Chain single(Fn fn) { return {arity_of(fn), 1, {{{fn, {0, 1, 2}}}}, 1, {arity_of(fn)}}; }

// Longest first; every function alone comes last.
// clang-format off
inline constexpr std::array chains{
    // Adam's update.
    Chain{8, 7, {{{Fn::lerp, {0, 1, 2}}, {Fn::mul, {1, 1}}, {Fn::lerp, {3, 9, 4}}, {Fn::sqrt, {10}},
                  {Fn::add, {11, 5}}, {Fn::div, {8, 12}}, {Fn::madd, {13, 6, 7}}}}, 3, {8, 10, 14}},
    // Quantisation, from a value, a scale, zero and the two bounds.
    Chain{5, 6, {{{Fn::div, {0, 1}}, {Fn::equal, {5, 5}}, {Fn::select, {6, 5, 2}}, {Fn::round, {7}},
                  {Fn::max, {8, 3}}, {Fn::min, {9, 4}}}}, 1, {10}},
    // Batch normalisation, and its gradient.
    Chain{4, 2, {{{Fn::sub, {0, 1}}, {Fn::madd, {4, 2, 3}}}}, 1, {5}},
    Chain{3, 2, {{{Fn::sub, {0, 1}}, {Fn::mul, {2, 3}}}}, 1, {4}},
    Chain{2, 2, {{{Fn::sub, {0, 1}}, {Fn::mul, {2, 2}}}}, 1, {3}},
    // GELU and SiLU.
    Chain{1, 2, {{{Fn::normal_cdf, {0}}, {Fn::mul, {0, 1}}}}, 1, {2}},
    Chain{1, 2, {{{Fn::sigmoid, {0}}, {Fn::mul, {0, 1}}}}, 1, {2}},
#define KILN_ROW(name, ...) single(Fn::name),
    KILN_ELEMENTWISE(KILN_ROW)
#undef KILN_ROW
};
// clang-format on

// The registers that one use of a chain reads and writes.
struct Wiring {
  std::array<int, max_chain_inputs> inputs;
  std::array<int, max_chain_results> results;
};

}  // namespace kiln::cpu
