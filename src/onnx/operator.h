// What an operator's definition works with. A new operator is a function and a row in a table.
#pragma once

#include <span>

#include "onnx/model.h"
#include "onnx/tensor.h"

namespace kiln::onnx {

// What a few operators ask of the program around the engine, which knows Unicode and has a seed.
struct Services {
  std::function<Strings(const Strings&, bool upper)> change_case;
  std::function<Integers(const Strings&, const std::string& pattern)> match_whole;
  std::function<std::uint64_t()> draw_seed;
};

// Whatever is walking through a model's blocks.
class Walker {
 public:
  virtual ~Walker() = default;
  virtual const Model& model() const = 0;
  // Null unless an operator is being run, with all its inputs known.
  virtual const Services* services() const = 0;
  virtual Tensors enter(const Block& block, const Tensors& inputs) = 0;
};

// One use of an operator.
class Call {
 public:
  Call(const Operation& operation, Tensors inputs, Walker& walker);

  const char* operator_name() const;
  Index opset() const { return operation_.opset; }
  const Tensors& inputs() const { return inputs_; }
  // An input that must be there, and one that may be absent.
  const Tensor& operator[](int index) const;
  Tensor optional(int index) const;
  bool is_only_reader(int input) const;
  int output_count() const { return count(operation_.outputs); }
  bool wants(int output) const {
    return output < output_count() && operation_.outputs[output] >= 0;
  }

  // Attributes. One with no `usual` value must be there, except that a list may be left out.
  bool has(std::string_view name) const;
  const Array& array(std::string_view name) const;
  Index integer(std::string_view name) const;
  Index integer(std::string_view name, Index usual) const;
  bool flag(std::string_view name, bool usual = false) const;
  double real(std::string_view name, double usual) const;
  std::string word(std::string_view name, const char* usual) const;
  // The position of a word among `choices`, of which the first is usual.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Type type(std::string_view name, Type usual) const;
  Integers integers(std::string_view name) const;
  Reals reals(std::string_view name) const;
  Strings words(std::string_view name) const;
  // A list that is an attribute in early opsets and an input in later ones.
  Integers integers(std::string_view name, int input) const;
  const Block& block(std::string_view name) const;

  Tensors enter(const Block& block, const Tensors& inputs) const {
    return walker_.enter(block, inputs);
  }
  // These two throw NotKnown until the operator is being run.
  const Services& services() const;
  void require_running() const { services(); }

  // What `make` gave on the first call of this node.
  template <class Make>
  const auto& memo(const Make& make) const {
    using Made = decltype(make(*this));
    if (!operation_.memo) operation_.memo = std::make_shared<const Made>(make(*this));
    return *static_cast<const Made*>(operation_.memo.get());
  }

 private:
  const Attribute* find(std::string_view name) const;

  const Operation& operation_;
  Tensors inputs_;
  Walker& walker_;
};

struct Operator {
  constexpr Operator(const char* name, Tensor (*one)(const Call&)) : name(name), one(one) {}
  constexpr Operator(const char* name, Tensors (*many)(const Call&)) : name(name), many(many) {}
  const char* name;
  Tensor (*one)(const Call&) = nullptr;
  Tensors (*many)(const Call&) = nullptr;
};
using Operators = std::span<const Operator>;

struct OperatorGroup {
  const char* domain;
  const char* topic;
  Operators (*operators)();
};
std::span<const OperatorGroup> operator_groups();
// Null if there is none.
const Operator* find_operator(Bytes domain, Bytes name);

// One result for each of the operation's outputs. An error names the node.
Tensors invoke(const Operation& operation, Tensors inputs, Walker& walker);
[[noreturn]] void fail_at(const Operation& operation, const Error& error);

Operators math_operators();
Operators shape_operators();
Operators index_operators();
Operators reduction_operators();
Operators network_operators();
Operators window_operators();
Operators image_operators();
Operators recurrent_operators();
Operators control_operators();
Operators quantized_operators();
Operators signal_operators();
Operators text_operators();
Operators ml_operators();
Operators tree_operators();

// Shared by several operators.
Tensor convolve(const Call& call, const Tensor& x, const Tensor& kernel, const Tensor& bias,
                bool bytes = false);
// If both were dequantised from bytes, what `multiply` makes of those, scaled along its `axis`.
// Absent unless `x` has one scale, and `weights` has one, or one for each position of `their_axis`.
Tensor product_of_bytes(const Tensor& x, const Tensor& weights, Index their_axis, Index axis,
                        const std::function<Tensor(const Tensor&, const Tensor&)>& multiply);
// x * scale + shift along axis 1, inside the convolution that made x. Absent if none did.
Tensor folded_into_convolution(const Tensor& x, const Tensor& scale, const Tensor& shift);
// Positions along an axis, which stays.
Tensor position_of(Fn extreme, const Tensor& x, Index axis, bool last = false);
Tensor take_elements(const Tensor& x, Index axis, const Tensor& indices);
Tensors split(const Tensor& x, Index axis, const Integers& lengths);
// By the operator's name, in any case. `parameters` gives the next alpha or beta, from its default.
using Parameters = std::function<double(const char* name, double usual)>;
Tensor activate(std::string name, const Tensor& x, const Parameters& parameters);
// Scores [n, classes] after the `post_transform` of ai.onnx.ml.
Tensor post_transformed(const Call& call, const Tensor& scores);
Tensor class_labels(const Call& call);
Tensor feature_rows(const Tensor& x);

}  // namespace kiln::onnx
