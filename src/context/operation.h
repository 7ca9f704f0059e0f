// An op is a recipe for engine graph. It runs once on placeholders when the op is written, which
// checks the arguments and gives the shape, and again when a graph is compiled.
#pragma once

#include <map>

#include "context/tensor.h"
#include "context/views.h"
#include "quant/ops.h"

namespace kiln::context {

// Named tensors and numbers. Each getter throws an error that names a missing or bad argument.
struct Arguments {
  const std::vector<Source>& sources;
  const Settings& settings;

  bool has(std::string_view name) const;
  const TensorPtr& tensor(std::string_view name) const;
  double number(std::string_view name) const;
  // Whole numbers from `least` to `most`.
  Index whole(std::string_view name, Index least = 0, Index most = INT32_MAX) const;
  Shape wholes(std::string_view name, Index least = 0, Index most = INT32_MAX) const;
  Index bytes(std::string_view name) const { return whole(name, 0, Index{1} << 48); }
  bool flag(std::string_view name) const { return whole(name, 0, 1) == 1; }
  DType dtype(std::string_view name) const { return dtype_from_code(whole(name)); }
  // The arguments ne0, ne1 and so on, for as many as there are.
  Shape extents() const;
};

// Indices that must be below a limit, which only a run can tell.
struct IndexCheck {
  // Above zero if one is out of range.
  Value excess;
  std::string message;
};

// What a recipe sees. Values have their tensor's axes reversed, so a row is the last axis.
struct Call : Arguments {
  Graph& graph;
  // One for each source: 16-bit floats as f32, the other types as they are.
  Values values;
  std::vector<IndexCheck>& checks;
  // The type to store, if not the value's own.
  std::optional<DType> result_dtype{};
  // New contents for other sources, by their place among them.
  std::vector<std::pair<int, Value>> side_writes{};
  // The number that Operation::variable names, as one f32.
  Value variable{};

  // For each source whose bytes can be read as they are, how. Empty for placeholders.
  std::vector<std::optional<quant::Packed>> packed{};
  // Whether the program finds gradients, which the ops on those bytes lack.
  bool differentiated = false;
  // If set, the target's whole storage, in place of the op's value.
  Value new_bytes{};

  const quant::Packed* packed_source(std::string_view name) const;
  Value stored(std::string_view name) const;
  // Floats, as f64 if any source is and otherwise as f32.
  Value floats(std::string_view name) const;
  // The same, for ops that know only four axes.
  Value floats4(std::string_view name) const;
  Value integers(std::string_view name) const;
  // An i32 tensor whose elements must be from 0 to `limit` - 1.
  Value indices(std::string_view name, Index limit) const;
  // Unless `holds`, throws a shape error that gives the rule and each source's shape.
  void require(bool holds, const char* rule) const;
};

// The name of each source that an op changes through `side_writes`.
inline constexpr const char* side_written = "written";

// A call whose sources are new arguments of `graph`.
Call placeholder_call(const Arguments& given, Graph& graph, std::vector<IndexCheck>& checks);

struct Operation {
  std::string name;
  // Empty for a view.
  std::function<Value(Call&)> build;
  // For a view: makes it.
  std::function<TensorPtr(Context&, const Arguments&)> view{};
  // The source that receives the result, if no new storage does.
  const char* target = nullptr;
  // Its only setting, if that reaches the program at run time, so that a new one compiles nothing.
  const char* variable = nullptr;
};

using Operations = std::map<std::string, Operation, std::less<>>;
// Defines the op `name`, and `name`_inplace, which overwrites `a`.
void define(Operations& table, const std::string& name, const std::function<Value(Call&)>& build);
void define_arithmetic(Operations& table);
void define_movement(Operations& table);
void define_sequence_ops(Operations& table);
void define_image_ops(Operations& table);
void define_custom_ops(Operations& table);
void define_training_ops(Operations& table);
void define_objectives(Operations& table);

// Null if there is none.
const Operation* find_operation(std::string_view name);
// Records an op in a context, and gives its result.
TensorPtr record(Context& context, const Operation& operation, std::vector<Source> sources,
                 Settings settings);

inline DType working_dtype(DType dtype) { return size_of(dtype) == 2 ? DType::f32 : dtype; }
// Adds leading axes of one.
Value with_rank(Value x, int rank);
bool divides(const Shape& part, const Shape& whole);
// Repeats x to fill a shape that it divides.
Value tile(Value x, const Shape& shape);

}  // namespace kiln::context
