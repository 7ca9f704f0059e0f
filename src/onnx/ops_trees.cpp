// The three operators for tree ensembles, which differ in how attributes spell the trees.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "onnx/forest.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using Test = TreeNode::Test;

Reals numbers_of(C call, const std::string& name) {
  return call.reals(call.has(name + "_as_tensor") ? name + "_as_tensor" : name);
}

// What the two spellings share.
std::vector<TreeNode> branches_of(C call, const Reals& thresholds) {
  const Integers features = call.integers("nodes_featureids");
  const Integers missing = call.integers("nodes_missing_value_tracks_true");
  const Integers if_true = call.integers("nodes_truenodeids");
  const Integers if_false = call.integers("nodes_falsenodeids");
  std::vector<TreeNode> nodes;
  nodes.reserve(features.size());
  for (std::size_t i = 0; i < features.size(); ++i) {
    nodes.push_back({Test::leaf,
                     features[i],
                     thresholds.at(i),
                     {},
                     !missing.empty() && missing.at(i) != 0,
                     if_true.at(i),
                     if_false.at(i)});
  }
  return nodes;
}

struct Trees {
  std::vector<TreeNode> nodes;
  Integers roots;
};

// Nodes and votes are named by a tree's number and their own.
Trees named_trees(C call, const std::string& prefix, bool one_target) {
  Trees made{branches_of(call, numbers_of(call, "nodes_values")), {}};
  const Integers trees = call.integers("nodes_treeids");
  const Integers names = call.integers("nodes_nodeids");
  const Strings& tests = call.array("nodes_modes").strings();
  std::map<std::pair<Index, Index>, Index> numbers;
  for (Index i = 0; i < std::ssize(made.nodes); ++i) numbers[{trees.at(i), names.at(i)}] = i;
  const auto number_of = [&](Index tree, Index name) {
    const auto found = numbers.find({tree, name});
    require(found != numbers.end(), "A tree names a node that it lacks.");
    return found->second;
  };
  std::set<Index> started;
  for (Index i = 0; i < std::ssize(made.nodes); ++i) {
    constexpr std::string_view known[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                          "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    TreeNode& node = made.nodes[i];
    if (started.insert(trees[i]).second) made.roots.push_back(i);
    if (tests.at(i) == "LEAF") continue;
    node.test = static_cast<Test>(std::ranges::find(known, tests[i]) - known);
    require(node.test < Test::member, "A node has an unknown mode.");
    node.if_true = number_of(trees[i], node.if_true);
    node.if_false = number_of(trees[i], node.if_false);
  }
  const Integers voting_trees = call.integers(prefix + "_treeids");
  const Integers leaves = call.integers(prefix + "_nodeids");
  const Integers targets = call.integers(prefix + "_ids");
  const Reals weights = numbers_of(call, prefix + "_weights");
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    made.nodes[number_of(voting_trees.at(i), leaves[i])].votes.emplace_back(
        one_target ? 0 : targets.at(i), weights.at(i));
  }
  return made;
}

// Leaves are numbered apart from branches.
Trees numbered_trees(C call) {
  Trees made{branches_of(call, call.reals("nodes_splits")), call.integers("tree_roots")};
  const Index branches = std::ssize(made.nodes);
  const Integers tests = call.integers("nodes_modes");
  const Integers true_leaves = call.integers("nodes_trueleafs");
  const Integers false_leaves = call.integers("nodes_falseleafs");
  const Reals members = call.reals("membership_values");
  const Reals weights = call.reals("leaf_weights");
  std::size_t member = 0;
  for (Index i = 0; i < branches; ++i) {
    TreeNode& node = made.nodes[i];
    node.test = static_cast<Test>(checked_index(tests.at(i), static_cast<Index>(Test::leaf)));
    if (true_leaves.at(i) != 0)
      node.if_true = branches + checked_index(node.if_true, std::ssize(weights));
    if (false_leaves.at(i) != 0)
      node.if_false = branches + checked_index(node.if_false, std::ssize(weights));
    if (node.test != Test::member) continue;
    while (member < members.size() && !std::isnan(members[member++]))
      node.members.push_back(members[member - 1]);
  }
  const Integers targets = call.integers("leaf_targetids");
  for (std::size_t i = 0; i < weights.size(); ++i)
    made.nodes.push_back({.votes = {{targets.at(i), weights[i]}}});
  return made;
}

enum Aggregate { average, total, least, most };

// A forest is built once, and shared by the plans for every number of rows.
Tensor scores_of(C call, const std::function<Trees()>& trees, Index targets, Index aggregate,
                 Type type) {
  const Tensor x = feature_rows(call[0]);
  constexpr Fn combinations[] = {Fn::add, Fn::add, Fn::min, Fn::max};
  const std::shared_ptr<const Forest> forest = call.memo([&](C) {
    const Trees made = trees();
    return std::make_shared<const Forest>(made.nodes, made.roots, targets,
                                          combinations[checked_index(aggregate, 4)]);
  });
  if (x.extent(1) < forest->features())
    fail(ErrorKind::shape, "Its trees read ", forest->features(), " features, but it has ",
         x.extent(1), ".");
  const Reals base = numbers_of(call, "base_values");
  const double scale = aggregate == average ? 1 / static_cast<double>(forest->tree_count()) : 1;
  const Shape shape{x.extent(0), targets};
  require(base.empty() || std::ssize(base) >= targets, "It needs a base value for each target.");
  return on_host({x}, type, shape, [=](const Arrays& in) {
    Reals scores = forest->predict(in[0]);
    for (std::size_t i = 0; i < scores.size(); ++i)
      scores[i] = scores[i] * scale + (base.empty() ? 0 : base[i % targets]);
    return Array(type, shape, scores);
  });
}

Tensor regressor(C call) {
  constexpr Aggregate aggregates[] = {total, average, least, most};
  const Aggregate aggregate =
      aggregates[call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
  const auto trees = [&] { return named_trees(call, "target", false); };
  return post_transformed(
      call, scores_of(call, trees, call.integer("n_targets", 1), aggregate, Type::f32));
}

// With two classes, exporters may give one score: a probability if no weight is negative and there
// is no transformation, and otherwise a margin.
Tensors classifier(C call) {
  const Tensor labels = class_labels(call);
  const Integers voted = call.integers("class_ids");
  const bool one_score =
      labels.size() == 2 && std::set<Index>(voted.begin(), voted.end()).size() == 1;
  const auto trees = [&] { return named_trees(call, "class", one_score); };
  Tensor scores = scores_of(call, trees, one_score ? 1 : labels.size(), total, Type::f32);
  if (one_score) {
    const Reals base = numbers_of(call, "base_values");
    if (base.size() == 2) scores = scores + (base[1] - base[0]);
    Reals weights = numbers_of(call, "class_weights");
    weights.push_back(0);
    const std::string transformation = call.word("post_transform", "NONE");
    const bool chance = std::ranges::min(weights) >= 0 && transformation != "LOGISTIC";
    scores = concat({chance ? 1.0 - scores : -scores, scores}, 1);
  }
  const Tensor best = reshape(position_of(Fn::max, scores, 1), {scores.extent(0)});
  return {take(labels, 0, best), post_transformed(call, scores)};
}

Tensor ensemble(C call) {
  return post_transformed(call,
                          scores_of(
                              call, [&] { return numbered_trees(call); }, call.integer("n_targets"),
                              call.integer("aggregate_function", total), call[0].type()));
}

constexpr Operator trees_table[] = {{"TreeEnsembleRegressor", regressor},
                                    {"TreeEnsembleClassifier", classifier},
                                    {"TreeEnsemble", ensemble}};

}  // namespace

Operators tree_operators() { return trees_table; }

}  // namespace kiln::onnx
