#include "context/training.h"

#include "context/access.h"
#include "graph/autodiff.h"
#include "train/optimizer.h"

namespace kiln::context {
namespace {

// The sources are the loss, the parameters, then a gradient for each.
Value backward(Call& call) {
  const int parameters = count(call.values) / 2;
  const Value loss = call.floats("a");
  const Values found =
      gradients(loss, {call.values.begin() + 1, call.values.begin() + 1 + parameters});
  for (int i = 0; i < parameters; ++i) call.side_writes.emplace_back(1 + parameters + i, found[i]);
  return sum_all(loss);
}

// The sources are the weight, the controls, the gradient, then the optimiser's state.
Value update(Call& call) {
  const Value weight = call.values[0];
  const Value controls = cast(reshape(call.values[1], {Optimizer::control_count}), weight.dtype());
  const Values next =
      Optimizer(call.settings)
          .step(weight, call.values[2], {call.values.begin() + 3, call.values.end()}, controls);
  for (int i = 1; i < count(next); ++i) call.side_writes.emplace_back(2 + i, next[i]);
  return next[0];
}

}  // namespace

void define_training_ops(Operations& table) {
  table["backward"] = {"backward", backward};
  table["opt_step"] = {"opt_step", update, {}, "a"};
  define(table, "log_soft_max", [](Call& call) { return log_softmax(call.floats("a")); });
}

std::shared_ptr<ComputeGraph> build_backward(Context& context, const ComputeGraph& forward) {
  forward.require_live();
  for (const TensorPtr& node : forward.nodes()) {
    if (node->operation->target != nullptr && node->base->is_param) {
      fail(ErrorKind::argument, "A graph that overwrites a parameter has no gradient for it.");
    }
  }
  auto graph = ComputeGraph::make(context);
  std::vector<Source> sources{{"a", forward.results().back()}};
  for (const TensorPtr& leaf : forward.leaves()) {
    if (!leaf->is_param) continue;
    sources.push_back({"parameter", leaf});
    graph->gradients.emplace_back(leaf, context.tensor(working_dtype(leaf->dtype()), leaf->ne));
  }
  if (graph->gradients.empty()) {
    fail(ErrorKind::argument, "The graph has no parameters: mark some with `ggml_set_param()`.");
  }
  for (const auto& pair : graph->gradients) sources.push_back({side_written, pair.second});
  for (const TensorPtr& result : forward.results()) graph->expand(result);
  graph->expand(record(context, *find_operation("backward"), std::move(sources), {}));
  return graph;
}

Updater::Updater(Context& context, const Settings& settings,
                 const std::vector<std::pair<TensorPtr, TensorPtr>>& gradients)
    : settings_(settings),
      graph_(ComputeGraph::make(context)),
      controls_(context.tensor(DType::f32, {Optimizer::control_count})) {
  const int slots = Optimizer(settings).slots();
  for (const auto& [parameter, gradient] : gradients) {
    std::vector<Source> sources{{"a", parameter}, {"controls", controls_}, {"gradient", gradient}};
    for (int slot = 0; slot < slots; ++slot) {
      sources.push_back({side_written, context.tensor(gradient->dtype(), gradient->ne)});
    }
    graph_->expand(record(context, *find_operation("opt_step"), std::move(sources), settings));
  }
}

void Updater::step(double learning_rate, const Placement& placement) {
  graph_->require_live();
  write_elements(*controls_, 0, Optimizer(settings_).controls(learning_rate, ++steps_));
  graph_->compute(placement);
}

}  // namespace kiln::context
