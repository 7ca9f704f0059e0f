#include "train/step.h"

#include "graph/autodiff.h"

namespace kiln {
namespace {

Values arguments_like(Graph& graph, const Values& models, int copies) {
  Values arguments;
  for (const Value model : models) {
    for (int i = 0; i < copies; ++i) arguments.push_back(graph.argument(model.type()));
  }
  return arguments;
}

Value penalty_of(const Forward& pass, Value zero) {
  Value total = zero;
  for (int i = 0; i < count(pass.weights); ++i) {
    const Value w = pass.weight_values[i];
    if (pass.weights[i].l1 > 0) total = madd(sum_all(abs(w)), pass.weights[i].l1, total);
    if (pass.weights[i].l2 > 0) total = madd(sum_all(w * w), pass.weights[i].l2, total);
  }
  return total;
}

}  // namespace

std::string TrainingPlan::key() const {
  std::string key = network.key();
  for (const Goal& goal : goals) {
    goal.loss.append_key(key);
    append_key(key, Shape{goal.ranked, count(goal.metrics)});
    for (const auto& [name, function] : goal.functions) append_key(key, name + function.identity);
    append_key(key, goal.target_shape);
    for (const std::string& metric : goal.metrics) append_key(key, metric);
  }
  optimizer.append_key(key);
  return key;
}

int TrainingPlan::total_count() const {
  int totals = 2;
  for (const Goal& goal : goals) totals += 1 + count(goal.metrics);
  return totals;
}

Graph step_graph(const TrainingPlan& plan, const StepForm& form, DType dtype) {
  const auto& [kind, rows, weighted, indexed] = form;
  const Network& network = plan.network;
  const Description description = describe(network);
  Graph graph;
  const Values inputs = input_arguments(graph, network, rows, dtype);
  Values targets;
  for (int i = 0; i < count(plan.goals); ++i) {
    Shape shape = description.shapes[network.outputs[i]];
    if (!plan.goals[i].target_shape.empty()) shape = plan.goals[i].target_shape;
    if (indexed[i] != 0) shape.back() = 1;
    shape.insert(shape.begin(), rows);
    targets.push_back(graph.argument({dtype, shape}));
  }
  const Value row_weights = weighted ? graph.argument({dtype, {rows}}) : Value{};
  const Value key = graph.argument({DType::i64, {}});
  const Value controls = graph.argument({dtype, {Optimizer::control_count}});
  const Value zero = constant(graph, 0, {dtype, {}});
  const Values totals = arguments_like(graph, {zero}, plan.total_count());
  const Forward pass = forward(network, inputs, kind == StepKind::evaluate ? Value{} : key);

  const auto add_to = [&](Value total, Value amount) { graph.write(total, total + amount); };
  const Value mass = weighted ? sum_all(row_weights) : zero + static_cast<double>(rows);
  Value loss = penalty_of(pass, zero) * mass;
  auto next_total = totals.begin() + 2;
  for (int i = 0; i < count(plan.goals); ++i) {
    const Goal& goal = plan.goals[i];
    const Comparison comparison(goal, pass.nodes[network.outputs[i]], targets[i]);
    const Value own = sum_all(weighted ? comparison.loss() * row_weights : comparison.loss());
    loss = loss + own * goal.loss.number_or("weight", 1);
    add_to(*next_total++, own);
    for (const std::string& name : goal.metrics)
      add_to(*next_total++, sum_all(comparison.metric(name)));
    if (goal.ranked) graph.output(comparison.ranking());
  }
  add_to(totals[0], loss);
  add_to(totals[1], mass);
  if (kind == StepKind::evaluate) return graph;

  Values trained;
  for (int i = 0; i < count(pass.weights); ++i) {
    if (pass.weights[i].trained) trained.push_back(pass.weight_values[i]);
  }
  if (kind == StepKind::train) {
    const Values state = arguments_like(graph, trained, plan.optimizer.slots());
    plan.optimizer.update(trained, gradients(loss * (1 / static_cast<double>(rows)), trained),
                          state, controls);
  } else {
    const Values sums = arguments_like(graph, trained, 1);
    const Values parts = gradients(loss, trained);
    for (int i = 0; i < count(sums); ++i) add_to(sums[i], parts[i]);
  }
  return graph;
}

Graph update_graph(const Optimizer& optimizer, const std::vector<Weight>& weights) {
  Graph graph;
  const Value controls = graph.argument({DType::f32, {Optimizer::control_count}});
  Values trained;
  for (const Weight& weight : weights) {
    if (weight.trained) trained.push_back(graph.argument({DType::f32, weight.shape}));
  }
  const Values state = arguments_like(graph, trained, optimizer.slots());
  const Values sums = arguments_like(graph, trained, 1);
  Values means;
  for (const Value sum : sums)
    means.push_back(sum * Optimizer::control(controls, Optimizer::gradient_scale));
  optimizer.update(trained, means, state, controls);
  for (const Value sum : sums) graph.write(sum, constant_like(sum, 0));
  return graph;
}

}  // namespace kiln
