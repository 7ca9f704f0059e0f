#pragma once

#include <doctest.h>

#include "compile/execution.h"
#include "core/error.h"
#include "graph/nn_ops.h"

namespace kiln::test {

using Numbers = std::vector<double>;

// Binds `inputs` to the first arguments, runs the graph, and returns every written argument.
std::vector<Numbers> run(const Graph& graph, const std::vector<Numbers>& inputs, Device& device,
                         const CompileOptions& options = {});
std::vector<Numbers> run(const std::shared_ptr<const Program>& program,
                         const std::vector<Numbers>& inputs);

// The same in plain loops over doubles, sharing no code with the compiler or the kernels.
std::vector<Numbers> run_reference(const Graph& graph, const std::vector<Numbers>& inputs);

// A device with hidden memory, four bindings, small buffers and deferred execution.
std::unique_ptr<Device> make_tight_device(Index buffer_bytes);

// Seeded values in (-1, 1) that a float holds exactly.
Numbers random_numbers(Index count, std::uint64_t seed);

// The largest difference, relative to the largest expected value or 1. NaNs must match.
double error_between(const Numbers& actual, const Numbers& expected);

template <class Action>
std::string error_kind(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind_name();
  }
  return "none";
}

}  // namespace kiln::test
