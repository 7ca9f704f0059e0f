#include "tensor/plan.h"

#include <unordered_map>

#include "compile/passes.h"
#include "graph/autodiff.h"
#include "train/settings.h"

namespace kiln::tensor {

std::shared_ptr<Plan> Plan::find(const Operation& operation, const std::vector<TensorType>& inputs,
                                 const Numbers& parameters, DType dtype, Device& device) {
  constexpr std::size_t limit = 4096;
  static std::unordered_map<std::string, std::shared_ptr<Plan>> plans;
  static std::string key;
  key = operation.name;
  key += static_cast<char>(dtype);
  append_key(key, reinterpret_cast<Index>(&device));
  append_key(key, parameters);
  for (const TensorType& type : inputs) {
    key += static_cast<char>(type.dtype);
    append_key(key, type.shape);
  }
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  auto plan = std::make_shared<Plan>(operation, inputs, parameters, dtype, device);
  if (plans.size() == limit) plans.clear();
  return plans[key] = plan;
}

Plan::Plan(const Operation& operation, std::vector<TensorType> inputs, Numbers parameters,
           DType dtype, Device& device)
    : operation_(operation),
      inputs_(std::move(inputs)),
      parameters_(std::move(parameters)),
      dtype_(dtype),
      device_(device) {
  Graph graph;
  Values arguments;
  for (const Value output : build(graph, arguments)) outputs_.push_back(output.type());
}

Values Plan::build(Graph& graph, Values& arguments) const {
  for (const TensorType& type : inputs_) arguments.push_back(graph.argument(type));
  return operation_.apply(arguments, parameters_, dtype_);
}

// Plain numbers and R's copies are doubles even when the work is not.
std::shared_ptr<const Program> Plan::compiled(const Graph& graph) const {
  const bool needs_doubles = dtype_ == DType::f64 && std::string_view(operation_.name) != "copy";
  return compile(
      needs_doubles || device_.limits().computes_in(DType::f64) ? graph : in_floats(graph),
      device_);
}

void Plan::run(std::span<const Storage> memory) {
  if (!forward_) {
    Graph graph;
    Values arguments;
    for (const Value output : build(graph, arguments)) graph.output(output);
    forward_ = compiled(graph);
  }
  run_program(forward_, memory);
}

// Whatever the gradient needs of the forward pass is computed again, so a tape keeps only inputs.
void Plan::run_backward(const std::vector<bool>& wanted, std::span<const Storage> memory) {
  std::shared_ptr<const Program>& program = backward_[wanted];
  if (!program) {
    Graph graph;
    Values arguments;
    const Value output = build(graph, arguments)[0];
    Values chosen;
    for (int i = 0; i < count(arguments); ++i) {
      if (wanted[i]) chosen.push_back(arguments[i]);
    }
    for (const Value gradient : gradients(output, chosen, graph.argument(output.type())))
      graph.output(gradient);
    program = compiled(graph);
  }
  run_program(program, memory);
}

}  // namespace kiln::tensor
