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

// Makes the arguments that change from step to step.
class Feed {
 public:
  Feed(Graph& graph, const StepForm& form, DType dtype)
      : graph_(graph), form_(form), dtype_(dtype) {
    if (form.drawn.empty()) return;
    cursor_ = graph.argument({dtype, {}});
    order_ = graph.argument({DType::i32, {0}});
  }

  Value next_batch(Shape sample) {
    const bool drawn = cursor_ && form_.drawn[batches_++] != 0;
    sample.insert(sample.begin(), drawn ? 0 : form_.rows);
    const Value argument = graph_.argument({dtype_, sample});
    return drawn ? draw(argument, cursor_, form_.rows, order_) : argument;
  }

  Value setting(const TensorType& type) {
    if (!cursor_) return graph_.argument(type);
    const Value table = graph_.argument({type.dtype, {0, element_count(type.shape)}});
    return reshape(draw(table, cursor_, 1), type.shape);
  }

  void advance() {
    if (cursor_) graph_.write(cursor_, cursor_ + 1);
  }

 private:
  Graph& graph_;
  const StepForm& form_;
  DType dtype_;
  Value cursor_;
  Value order_;
  int batches_ = 0;
};

// Gradients of `share` times the loss. Most would underflow in f16, so they are found magnified.
Values gradients_at(Precision precision, Value loss, double share, const Values& weights) {
  if (precision != Precision::f16) return gradients(loss * share, weights);
  constexpr double magnification = 64;
  Values found = gradients(loss * magnification, weights);
  for (Value& gradient : found) gradient = gradient * (share / magnification);
  return found;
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
  append_key(key, static_cast<Index>(precision));
  return key;
}

int TrainingPlan::total_count() const {
  int totals = 2;
  for (const Goal& goal : goals) totals += 1 + count(goal.metrics);
  return totals;
}

Graph step_graph(const TrainingPlan& plan, const StepForm& form, DType dtype) {
  const auto& [kind, rows, weighted, indexed, drawn] = form;
  const Network& network = plan.network;
  const Description description = describe(network);
  Graph graph;
  Feed feed(graph, form, dtype);
  Values inputs;
  for (const Shape& shape : network.inputs) inputs.push_back(feed.next_batch(shape));
  Values targets;
  for (int i = 0; i < count(plan.goals); ++i) {
    Shape shape = description.shapes[network.outputs[i]];
    if (!plan.goals[i].target_shape.empty()) shape = plan.goals[i].target_shape;
    if (indexed[i] != 0) shape.back() = 1;
    targets.push_back(feed.next_batch(shape));
  }
  const Value row_weights = weighted ? feed.next_batch({}) : Value{};
  const Value key = feed.setting({DType::i64, {}});
  const Value controls = feed.setting({dtype, {Optimizer::control_count}});
  feed.advance();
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
    const double share = 1 / static_cast<double>(rows);
    plan.optimizer.update(trained, gradients_at(plan.precision, loss, share, trained), state,
                          controls);
  } else {
    const Values sums = arguments_like(graph, trained, 1);
    const Values parts = gradients_at(plan.precision, loss, 1, trained);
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
