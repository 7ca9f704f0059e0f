// The intermediate form: immutable typed values, made by nodes that are kept in dependency order.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/solver.h"
#include "core/types.h"
#include "graph/elementwise.h"

// What each op takes and gives is stated beside its builder, in ops.h, nn_ops.h or control.h.
// Those from `view` on appear only in compilation.
// clang-format off
#define KILN_OPS(X)                                                                       \
  X(argument) X(constant) X(iota) X(literal) X(foreign) X(uniform) X(elementwise) X(cast)                       \
  X(reshape) X(transpose) X(broadcast) X(slice) X(pad) X(concat) X(gather) X(scatter_add) \
  X(reduce) X(argmax) X(matmul) X(conv) X(conv_input_grad) X(conv_kernel_grad)            \
  X(max_pool) X(max_pool_grad) X(average_pool) X(average_pool_grad)                       \
  X(softmax) X(log_softmax) X(standardize) X(recurrence) X(recurrence_grad)               \
  X(grouped_conv) X(padded_pool)                                                          \
  X(decode_rows) X(put_rows) X(block_product) X(attention) X(round_units)                 \
  X(branch) X(loop) X(with_size) X(draw)                                                  \
  X(view) X(map) X(pooled_conv) X(pooled_kernel_grad) X(scan) X(scan_grad) X(library_product) \
  X(packed_conv) X(winograd_conv) X(channel_conv) X(channel_pool)
// clang-format on

namespace kiln {

enum class Op : std::uint8_t {
#define KILN_ROW(name) name,
  KILN_OPS(KILN_ROW)
#undef KILN_ROW
};
const char* name_of(Op op);

class Graph;

// A handle to one value of a graph. The default handle means "no value".
struct Value {
  Graph* graph = nullptr;
  int id = -1;

  explicit operator bool() const { return graph != nullptr; }
  // By value, because adding a node may move the graph's tables.
  TensorType type() const;
  Shape shape() const { return type().shape; }
  DType dtype() const;
  int rank() const;
  // A negative axis counts from the end.
  Index extent(int axis) const;
};
using Values = std::vector<Value>;

// An op computed by code outside the engine, on dense tensors in host memory.
struct Foreign {
  // Takes the inputs, then the output; and the device's solver, if it has one.
  std::function<void(void* const*, Solver*)> run;
  // From the inputs, the output and its gradient to the inputs' gradients. May be empty.
  std::function<Values(const Values&, Value, Value)> gradients;
};

struct Node {
  Op op = Op::argument;
  Fn fn = Fn::copy;
  std::vector<Index> ints{};
  double number = 0;
  std::vector<std::shared_ptr<const Graph>> subgraphs{};
  std::function<Graph(Index)> specialize{};
  std::shared_ptr<const Foreign> foreign{};
  // Set by fusion. A `map` is only its body. A `reduce` reduces its body's first result. Any other
  // op reads the first `own_inputs` inputs, and its result is the body's first input.
  std::shared_ptr<const Expression> body{};
  int own_inputs = 0;
  std::vector<int> inputs{};
  std::vector<int> outputs{};
  // Set by scheduling: neighbours with the same number run as one launch.
  int launch = -1;
  // The part of a model that the node serves, for profiles.
  int label = -1;
};

// A graph's only link to the outside is its arguments: storages that are bound when it runs.
// Writing one makes a new version of it; values read from earlier versions keep their contents.
class Graph {
 public:
  struct Argument {
    int initial;
    int latest;
    bool written() const { return initial != latest; }
  };

  Value argument(const TensorType& type);
  void write(Value argument, Value contents);
  Value latest(Value argument);
  // A new argument that receives `contents`.
  void output(Value contents) { write(argument(contents.type()), contents); }

  Values add(Node node, const Values& inputs, const std::vector<TensorType>& types);
  Value add_one(Node node, const Values& inputs, const TensorType& type) {
    return add(std::move(node), inputs, {type})[0];
  }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Argument>& arguments() const { return arguments_; }
  int value_count() const { return count(values_); }
  const TensorType& type(int value) const { return values_[value].type; }
  std::vector<TensorType> output_types(const Node& node) const;
  int producer_index(int value) const { return values_[value].node; }
  const Node& producer(int value) const { return nodes_[producer_index(value)]; }
  Values handles(const std::vector<int>& ids);

  // Throws an internal error unless every value is defined before use and types agree.
  void verify() const;
  std::string print() const;

  // For nodes added without a label of their own.
  int label = -1;

 private:
  struct ValueRecord {
    TensorType type;
    int node;
  };
  Argument& argument_of(Value value);

  std::vector<Node> nodes_;
  std::vector<ValueRecord> values_;
  std::vector<Argument> arguments_;
};

}  // namespace kiln
