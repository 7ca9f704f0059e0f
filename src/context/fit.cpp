#include "context/fit.h"

#include <cmath>

#include "context/access.h"
#include "context/halves.h"

namespace kiln::context {
namespace {

void require_floats_hold(const Tensor& tensor, const char* what) {
  if (tensor.dtype() == DType::f64) {
    fail(ErrorKind::type, "A fit computes in f32, but ", what,
         " is f64. `ggml_opt_epoch()` keeps that precision.");
  }
  if (tensor.dtype() == DType::i32 &&
      std::ranges::any_of(read_all(tensor), [](double x) { return std::fabs(x) > 0x1p24; })) {
    fail(ErrorKind::value, "A fit takes integers up to 2^24, but ", what, " has a larger one.");
  }
}

// Joins each sample's rows from `parts`, in the dataset's order.
std::shared_ptr<const Table> table_of(const Samples& samples, const std::vector<TensorPtr>& parts,
                                      Device& device) {
  Index width = 0;
  for (const TensorPtr& part : parts) width += part->ne[0];
  const HostMemory memory(samples.size() * width * float_bytes);
  auto* const floats = reinterpret_cast<float*>(memory.data());
  float* to = floats;
  for (Index place = 0; place < samples.size(); ++place) {
    for (const TensorPtr& part : parts)
      to = std::ranges::copy(samples.rows(*part, {place, place + 1}), to).out;
  }
  kiln::Source source{"dataset", samples.size(), width, std::vector<Column>(width)};
  source.floats = floats;
  auto table = std::make_shared<const Table>(source, device);
  if (!table->finite()) fail(ErrorKind::value, "`dataset` has a missing or infinite value.");
  return table;
}

// A context's graph as a function of its inputs and its leaves.
struct Replay {
  std::vector<TensorPtr> nodes;
  TensorPtr inputs;
  TensorPtr outputs;
  std::vector<TensorPtr> leaves;
  Index batch;
  // In the graph that is being built: the leaves' values, and what is above zero if an index is out
  // of range.
  Values weights{};
  Value excess{};

  // The graph takes whole batches, so a short one repeats its samples.
  Value outputs_for(Value samples) {
    Graph& graph = *samples.graph;
    const Index rows = samples.extent(0);
    const Shape repeated{round_up(batch, rows), samples.extent(1)};
    std::unordered_map<const Storage*, Value> versions;
    const auto start = [&](const Tensor& leaf, Value x) {
      versions[leaf.storage.get()] =
          reshape(cast(x, working_dtype(leaf.dtype())), reversed(leaf.ne));
    };
    const auto read = [&](const Tensor& x) {
      return read_view(versions.at(x.storage.get()), x.layout());
    };
    start(*inputs, slice(tile(samples, repeated), 0, 0, batch));
    for (int i = 0; i < count(leaves); ++i) start(*leaves[i], weights[i]);
    std::vector<IndexCheck> checks;
    for (const TensorPtr& node : nodes) {
      if (node->operation->view) continue;
      Call call{{node->sources, node->settings}, graph, {}, checks};
      call.differentiated = true;
      for (const Source& source : node->sources) call.values.push_back(read(*source.tensor));
      if (const char* name = node->operation->variable)
        call.variable = constant(graph, call.number(name), {DType::f32, {}});
      const Value value =
          reshape(as_stored(node->operation->build(call), node->dtype()), reversed(node->ne));
      Value& version = versions[node->storage.get()];
      version = node->base ? write_view(version, node->layout(), value) : value;
    }
    excess = constant(graph, 0, {DType::f32, {1, 1}});
    for (const IndexCheck& check : checks) excess = max(excess, reshape(check.excess, {1, 1}));
    const Value all =
        reshape(cast(read(*outputs), DType::f32), {batch, outputs->elements() / batch});
    return slice(all, 0, 0, rows);
  }
};

// A target is a sample's labels, then its weight. The result is [samples, terms].
Value terms_by_sample(const Objective& objective, Index width, Value target, Value output,
                      bool counts_correct) {
  const Shape by_sample{output.extent(0), output.extent(1) / width};
  const Shape terms{element_count(by_sample), width};
  const Value labels =
      objective.has_labels() ? reshape(slice(target, 1, 0, output.extent(1)), terms) : Value{};
  if (counts_correct) return reshape(objective.correct(reshape(output, terms), labels), by_sample);
  const Value loss = reshape(objective.terms(reshape(output, terms), labels), by_sample);
  if (objective.is_weighted()) return loss * slice(target, 1, output.extent(1), 1);
  return objective.is_sum() ? sum(loss, {1}) : loss;
}

void require_trainable(const ComputeGraph& graph, const TensorPtr& inputs) {
  if (std::ranges::count(graph.leaves(), inputs) == 0 || inputs->is_param) {
    fail(ErrorKind::argument,
         "`inputs` must be a tensor that `outputs` depends on, and no view, result or parameter.");
  }
  if (std::ranges::none_of(graph.leaves(), &Tensor::is_param))
    fail(ErrorKind::argument, "The graph has no parameters: mark some with `ggml_set_param()`.");
  for (const TensorPtr& leaf : graph.leaves()) require_floats_hold(*leaf, "a tensor of the graph");
  for (const TensorPtr& node : graph.nodes()) {
    const bool overwrites = node->operation->target != nullptr &&
                            node->base->operation == nullptr && node->base != inputs;
    if (overwrites || std::ranges::count(node->sources, side_written, &Source::name) > 0) {
      fail(ErrorKind::argument,
           "A fit can't run a graph that overwrites a leaf. `ggml_opt_epoch()` can.");
    }
  }
}

// A step is one program, so it goes to a device that has every op.
Device& device_for_all(const ComputeGraph& graph, const Placement& placement) {
  for (Device* device : placement.devices) {
    const auto runs = [&](const TensorPtr& node) { return supports(*device, *node); };
    if (std::ranges::all_of(graph.nodes(), runs)) return *device;
  }
  fail(ErrorKind::device, "None of the scheduler's back ends can run every op of the graph.");
}

}  // namespace

Fit::Fit(const Arguments& given, Samples& samples, const Placement& placement)
    : objective_(given), batch_(samples.batch_size(*given.tensor("inputs"))) {
  const TensorPtr& outputs = given.tensor("outputs");
  if (!is_float(outputs->dtype())) fail(ErrorKind::type, "`outputs` must hold floats, not i32.");
  objective_.require_fit(*outputs, samples, batch_);
  ComputeGraph graph;
  graph.expand(outputs);
  graph.require_live();
  require_trainable(graph, given.tensor("inputs"));
  if (given.tensor("inputs")->dtype() == DType::i32)
    require_floats_hold(*samples.data(), "`dataset`");
  Device& device = device_for_all(graph, placement);
  session_ = std::make_unique<Session>(
      plan_for(given, graph, samples), device, true,
      Progress{static_cast<std::uint64_t>(given.whole("seed", 0, Index{1} << 53))});
  std::vector<TensorPtr> target{samples.weights()};
  if (objective_.has_labels()) target.insert(target.begin(), samples.labels());
  tables_ = {table_of(samples, {samples.data()}, device), table_of(samples, target, device)};
}

TrainingPlan Fit::plan_for(const Arguments& given, const ComputeGraph& graph,
                           const Samples& samples) {
  const TensorPtr& inputs = given.tensor("inputs");
  const TensorPtr& outputs = given.tensor("outputs");
  // A layer trains all its weights or none, so the first only holds the fixed ones.
  std::vector<Layer> layers{{"custom", "constants", {}, {0}, -1, false},
                            {"custom", "graph", {}, {1}}};
  for (Layer& layer : layers) {
    for (const TensorPtr& leaf : graph.leaves()) {
      if (leaf == inputs || leaf->is_param != layer.trainable) continue;
      Shape ne = leaf->ne;
      while (ne.size() > 1 && ne.back() == 1) ne.pop_back();
      layer.weight_shapes.emplace_back(leaf->name, reversed(ne));
      leaves_.push_back(leaf);
    }
  }
  const auto replay =
      std::make_shared<Replay>(Replay{graph.nodes(), inputs, outputs, leaves_, batch_});
  static Index fits = 0;
  layers[0].function = {[replay](const Values& arguments, Value) {
                          replay->weights.assign(arguments.begin() + 1, arguments.end());
                          return arguments[0];
                        },
                        text("ggml fit ", ++fits)};
  layers[1].function.build = [replay](const Values& arguments, Value) {
    replay->weights.insert(replay->weights.end(), arguments.begin() + 1, arguments.end());
    return replay->outputs_for(arguments[0]);
  };

  const Index accumulation = std::max<Index>(1, given.whole("nbatch_logical", 1) / batch_);
  Goal goal{Settings().set_word("name", "loss"), {"excess"}};
  // The session follows the gradient of a mean.
  if (objective_.is_sum()) goal.loss.set("weight", {static_cast<double>(batch_ * accumulation)});
  if (objective_.has_classes()) goal.metrics.emplace_back("correct");
  goal.target_shape = {objective_.has_labels() ? samples.labels()->ne[0] + 1 : 1};
  goal.functions["excess"].build = [replay](const Values&, Value) { return replay->excess; };
  for (const bool counts : {false, true}) {
    goal.functions[counts ? "correct" : "loss"].build = [objective = objective_,
                                                         width = objective_.term_width(*outputs),
                                                         counts](const Values& pair, Value) {
      return terms_by_sample(objective, width, pair[0], pair[1], counts);
    };
  }
  return {{{{samples.data()->ne[0]}}, std::move(layers), {2}},
          {std::move(goal)},
          Optimizer(optimizer_settings(given)),
          accumulation};
}

void Fit::begin(Range places, std::optional<double> learning_rate) {
  // A callback may have changed any of them, or freed the graph.
  for (int i = 0; i < count(leaves_); ++i) {
    leaves_[i]->require_live();
    const std::vector<double> numbers = read_all(*leaves_[i]);
    session_->write(i, 0, std::vector<float>(numbers.begin(), numbers.end()).data());
  }
  pass_ = {places, batch_, learning_rate.has_value(), true, learning_rate.value_or(0), {0}};
  session_->begin(tables_, pass_);
}

void Fit::store_parameters() {
  // Reading refuses a weight that is not finite, so all are read before any is stored.
  std::vector<std::vector<float>> trained(leaves_.size());
  for (int i = 0; i < count(leaves_); ++i) {
    if (!session_->weights()[i].trained) continue;
    trained[i].resize(leaves_[i]->elements());
    session_->read(i, 0, trained[i].data());
  }
  for (int i = 0; i < count(leaves_); ++i) {
    if (trained[i].empty()) continue;
    leaves_[i]->require_live();
    write_elements(*leaves_[i], 0, std::vector<double>(trained[i].begin(), trained[i].end()));
  }
}

std::array<double, 2> Fit::finish() {
  session_->flush();
  // The weighted loss, the loss, the excess, then the accuracy.
  const std::vector<double> scores = session_->take_scores();
  if (scores[2] > 0) fail(ErrorKind::value, "`dataset` leads to an index that is out of range.");
  if (pass_.train) store_parameters();
  return {scores[1] * (objective_.is_sum() ? static_cast<double>(pass_.rows.size()) : 1),
          objective_.has_classes() ? scores[3] : NAN};
}

}  // namespace kiln::context
