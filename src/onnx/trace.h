// What the primitives of tensor.h have recorded so far: steps for the host, then one engine graph.
#pragma once

#include <map>

#include "onnx/tensor.h"

namespace kiln::onnx {

struct HostStep {
  HostFunction compute;
  std::vector<int> inputs;
  int output;
};

// Where an argument of the graph comes from: a register of the host, or else a constant.
struct Feed {
  int index = -1;
  Array constant;
};

class Trace {
 public:
  enum class Mode : std::uint8_t {
    // To be compiled and replayed.
    planned,
    // Every input is known, and the results are wanted once.
    eager,
    // Into a graph that someone else runs and differentiates, where the host has no steps.
    embedded
  };

  // Primitives record in the thread's newest trace.
  explicit Trace(Mode mode, Graph* graph = nullptr);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  static Trace& current();

  Mode mode() const { return mode_; }
  Graph& graph() const { return graph_; }
  const std::vector<Feed>& feeds() const { return feeds_; }

  // A register that is filled before each run.
  Tensor variable(Type type, const Shape& shape);
  int register_of(const Tensor& x);
  // The argument, or the constant, for a tensor that is known or on the host.
  Value feed(const Tensor& x, DType dtype);

  // Whether a value of the graph depends only on constants.
  bool is_constant(Value value);
  // For such a value: equal in any trace that computes it in the same way.
  std::uint64_t identity(Value value);
  // Computes such a value on the CPU.
  void evaluate(Value value, std::byte* to);

  // What the registers hold at the start of a run.
  Arrays registers;
  std::vector<HostStep> steps;

 private:
  Mode mode_;
  Graph own_;
  Graph& graph_;
  Trace* outer_;
  std::vector<Feed> feeds_;
  std::map<std::vector<Index>, Value> fed_;
  // By value; 0 if it varies.
  std::vector<std::uint64_t> identities_;
};

}  // namespace kiln::onnx
