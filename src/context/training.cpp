#include "context/training.h"

#include "context/access.h"
#include "graph/autodiff.h"
#include "train/optimizer.h"

namespace kiln::context {
namespace {

// The sources are the loss, the parameters, a gradient for each, then perhaps the blend.
Value backward(Call& call) {
  const int parameters = (count(call.values) - 1) / 2;
  const Value loss = call.floats("a");
  const Values found =
      gradients(loss, {call.values.begin() + 1, call.values.begin() + 1 + parameters});
  for (int i = 0; i < parameters; ++i) {
    Value gradient = found[i];
    if (call.has("blend")) {
      const Value blend = cast(call.stored("blend"), gradient.dtype());
      gradient = madd(gradient, slice(blend, 3, 1, 1),
                      gate(call.values[1 + parameters + i], slice(blend, 3, 0, 1)));
    }
    call.side_writes.emplace_back(1 + parameters + i, gradient);
  }
  return sum_all(loss);
}

// The sources are the weight, the controls, the gradient, then the optimiser's state.
Value update(Call& call) {
  const Value weight = call.values[0];
  const Value controls = cast(reshape(call.values[1], {Optimizer::control_count}), weight.dtype());
  const Value gradient = call.values[2] * Optimizer::control(controls, Optimizer::gradient_scale);
  const Values next =
      Optimizer(call.settings)
          .step(weight, gradient, {call.values.begin() + 3, call.values.end()}, controls);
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
  const auto new_gradient = [&](const TensorPtr& parameter) {
    return context.tensor(working_dtype(parameter->dtype()), parameter->ne);
  };
  return build_backward(context, forward, new_gradient, nullptr);
}

std::shared_ptr<ComputeGraph> build_backward(
    Context& context, const ComputeGraph& forward,
    const std::function<TensorPtr(const TensorPtr&)>& sum_for, const TensorPtr& blend) {
  forward.require_live();
  if (forward.results().empty()) fail(ErrorKind::argument, "The graph is empty.");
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
    graph->gradients.emplace_back(leaf, sum_for(leaf));
  }
  if (graph->gradients.empty()) {
    fail(ErrorKind::argument, "The graph has no parameters: mark some with `ggml_set_param()`.");
  }
  for (const auto& pair : graph->gradients) sources.push_back({side_written, pair.second});
  if (blend) sources.push_back({"blend", blend});
  for (const TensorPtr& result : forward.results()) graph->expand(result);
  graph->expand(record(context, *find_operation("backward"), std::move(sources), {}));
  return graph;
}

Updater::Updater(Context& context, Settings settings)
    : context_(context),
      settings_(std::move(settings)),
      graph_(ComputeGraph::make(context)),
      controls_(context.tensor(DType::f32, {Optimizer::control_count})) {}

void Updater::add(const TensorPtr& parameter, const TensorPtr& gradient) {
  std::vector<Source> sources{{"a", parameter}, {"controls", controls_}, {"gradient", gradient}};
  for (int slot = Optimizer(settings_).slots(); slot > 0; --slot) {
    state_.push_back(context_.tensor(gradient->dtype(), gradient->ne));
    sources.push_back({side_written, state_.back()});
  }
  graph_->expand(record(context_, *find_operation("opt_step"), std::move(sources), settings_));
}

void Updater::step(double learning_rate, const Placement& placement, double gradient_scale) {
  graph_->require_live();
  Optimizer::Controls controls = Optimizer(settings_).controls(learning_rate, ++steps_);
  controls[Optimizer::gradient_scale] = gradient_scale;
  write_elements(*controls_, 0, controls);
  graph_->compute(placement);
}

void Updater::restart() {
  for (const TensorPtr& array : state_) fill(*array, 0);
  steps_ = 0;
}

}  // namespace kiln::context
