#include "onnx/forest.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/interrupt.h"
#include "core/thread_pool.h"

namespace kiln::onnx {
namespace {

using Test = TreeNode::Test;

// Independent walks that hide each other's waits for memory.
constexpr int abreast = 8;
// Rows that share one pass over the trees.
constexpr Index block_rows = 256;

}  // namespace

class ForestBuilder {
 public:
  ForestBuilder(Forest& forest, const std::vector<TreeNode>& nodes)
      : forest_(forest), nodes_(nodes) {
    // A leaf reads the first column, so there must be one.
    forest_.columns_.push_back({0, false});
  }

  // Breadth first, so that the two children of a node are neighbours.
  void add_tree(Index root) {
    std::vector<Forest::Step>& steps = forest_.steps_;
    Forest::Tree tree{static_cast<std::uint32_t>(steps.size()), 0};
    std::vector<std::pair<Index, int>> order{{root, 0}};
    for (std::size_t at = 0; at < order.size(); ++at) {
      // Only a leaf has several parents in practice, so a far larger tree means a cycle.
      require(steps.size() < 4 * nodes_.size() + 16, "The nodes do not form trees.");
      const auto [number, depth] = order[at];
      const TreeNode& node = nodes_.at(number);
      tree.depth = depth;
      if (node.test == Test::leaf) {
        add_leaf(node);
        continue;
      }
      require(node.feature >= 0 && node.feature < INT32_MAX, "A feature's number is out of range.");
      forest_.features_ = std::max(forest_.features_, node.feature + 1);
      const bool true_is_high =
          node.test == Test::at_least || node.test == Test::above || node.test == Test::unequal;
      steps.push_back({0, column_for(node, node.missing_is_true == true_is_high),
                       static_cast<std::uint32_t>(tree.root + order.size()), 0});
      const bool strict = node.test == Test::below || node.test == Test::at_least;
      const double cut = strict ? std::nextafter(node.threshold, -INFINITY) : node.threshold;
      if (node.test < Test::equal)
        cuts_.emplace_back(steps.size() - 1, std::isnan(cut) ? -INFINITY : cut);
      order.emplace_back(true_is_high ? node.if_false : node.if_true, depth + 1);
      order.emplace_back(true_is_high ? node.if_true : node.if_false, depth + 1);
    }
    forest_.trees_.push_back(tree);
  }

  // Ranks are exact for doubles and for infinite values, where a float threshold would not be.
  void rank_thresholds() {
    for (const auto& [step, cut] : cuts_)
      forest_.columns_[forest_.steps_[step].column].cuts.push_back(cut);
    for (Forest::Column& column : forest_.columns_) {
      std::ranges::sort(column.cuts);
      column.cuts.erase(std::unique(column.cuts.begin(), column.cuts.end()), column.cuts.end());
    }
    for (const auto& [step, cut] : cuts_) {
      const Reals& cuts = forest_.columns_[forest_.steps_[step].column].cuts;
      forest_.steps_[step].threshold =
          static_cast<Forest::Rank>(std::ranges::lower_bound(cuts, cut) - cuts.begin());
    }
  }

 private:
  void add_leaf(const TreeNode& node) {
    std::vector<Forest::Vote>& votes = forest_.votes_;
    const auto [found, fresh] = leaves_.emplace(&node, votes.size());
    forest_.steps_.push_back(
        {UINT32_MAX, 0, static_cast<std::uint32_t>(forest_.steps_.size()), found->second});
    if (!fresh) return;
    for (const auto& [target, weight] : node.votes) {
      require(target >= 0 && target < forest_.targets_, "A leaf votes for an unknown target.");
      votes.push_back({weight, static_cast<std::uint32_t>(target), false});
    }
    if (node.votes.empty()) votes.push_back({forest_.combine_ == Fn::add ? 0 : NAN, 0, false});
    votes.back().last = true;
  }

  std::uint32_t column_for(const TreeNode& node, bool missing_goes_high) {
    const bool membership = node.test >= Test::equal;
    Reals members =
        node.test == Test::member ? node.members : Reals(membership ? 1 : 0, node.threshold);
    std::erase_if(members, [](double member) { return std::isnan(member); });
    // NaN is unequal to everything.
    missing_goes_high = missing_goes_high || node.test == Test::unequal;
    Reals key{static_cast<double>(node.feature), missing_goes_high ? 1.0 : 0.0,
              membership ? 1.0 : 0.0};
    key.insert(key.end(), members.begin(), members.end());
    const auto [found, fresh] = known_.emplace(key, forest_.columns_.size());
    if (fresh) forest_.columns_.push_back({node.feature, missing_goes_high, members, membership});
    return found->second;
  }

  Forest& forest_;
  const std::vector<TreeNode>& nodes_;
  std::map<Reals, std::uint32_t> known_;
  std::map<const TreeNode*, std::uint32_t> leaves_;
  std::vector<std::pair<std::size_t, double>> cuts_;
};

Forest::Forest(const std::vector<TreeNode>& nodes, const Integers& roots, Index targets, Fn combine)
    : targets_(targets), combine_(combine) {
  require(targets > 0 && nodes.size() < 1 << 28, "It needs targets, and under 2^28 nodes.");
  ForestBuilder builder(*this, nodes);
  for (const Index root : roots) builder.add_tree(root);
  builder.rank_thresholds();
}

void Forest::recode(const Array& x, Index first, Index rows, Rank* to) const {
  const Index width = std::ssize(columns_);
  for (Index c = 0; c < width; ++c) {
    const Column& column = columns_[c];
    const double* const cuts = column.cuts.data();
    const auto size = static_cast<Index>(column.cuts.size());
    for (Index row = 0; row < rows; ++row) {
      const double value = x.real((first + row) * x.shape()[1] + column.feature);
      // A search with no branch to mispredict.
      Index rank = 0;
      for (Index left = size; left > 1; left -= left / 2)
        rank += (cuts[rank + left / 2 - 1] < value) * (left / 2);
      rank += size > 0 && cuts[rank] < value ? 1 : 0;
      if (column.membership) rank = rank < size && cuts[rank] == value ? 0 : 1;
      if (std::isnan(value)) rank = column.missing_goes_high ? size + 1 : 0;
      to[row * width + c] = static_cast<Rank>(rank);
    }
  }
}

// `abreast` rows in each tree.
template <class Visit>
void Forest::walk_rows(const Rank* columns, Index rows, const Visit& visit) const {
  const Index width = std::ssize(columns_);
  const Step* const steps = steps_.data();
  for (const Tree& tree : trees_) {
    for (Index first = 0; first < rows; first += abreast) {
      const Rank* const block = columns + first * width;
      std::uint32_t at[abreast];
      std::fill_n(at, abreast, tree.root);
      for (int level = 0; level < tree.depth; ++level) {
        std::uint32_t moved = 0;
#pragma GCC unroll 8
        for (int i = 0; i < abreast; ++i) {
          const Step& step = steps[at[i]];
          const std::uint32_t next =
              step.next + (block[i * width + step.column] > step.threshold ? 1 : 0);
          moved |= next ^ at[i];
          at[i] = next;
        }
        if (moved == 0) break;
      }
#pragma GCC unroll 8
      for (int i = 0; i < abreast; ++i) visit(first + i, steps[at[i]].votes);
    }
  }
}

// One row in many trees, a level at a time.
template <class Visit>
void Forest::walk_trees(const Rank* columns, const Visit& visit) const {
  constexpr Index together = 64;
  const Step* const steps = steps_.data();
  for (Index first = 0; first < tree_count(); first += together) {
    const Index some = std::min(together, tree_count() - first);
    std::uint32_t at[together];
    int depth = 0;
    for (Index i = 0; i < some; ++i) {
      at[i] = trees_[first + i].root;
      depth = std::max(depth, trees_[first + i].depth);
    }
    for (std::uint32_t moved = 1; moved != 0 && depth > 0; --depth) {
      moved = 0;
#pragma GCC unroll 4
      for (Index i = 0; i < some; ++i) {
        const Step& step = steps[at[i]];
        const std::uint32_t next = step.next + (columns[step.column] > step.threshold ? 1 : 0);
        moved |= next ^ at[i];
        at[i] = next;
      }
    }
    for (Index i = 0; i < some; ++i) visit(steps[at[i]].votes);
  }
}

void Forest::score(const Rank* columns, Index rows, double* totals) const {
  const auto with = [&](const auto& combine) {
    const auto count_votes = [&, votes = votes_.data(), targets = targets_](Index row,
                                                                            std::uint32_t first) {
      for (const Vote* vote = votes + first;; ++vote) {
        double& total = totals[row * targets + vote->target];
        total = combine(total, vote->weight);
        if (vote->last) break;
      }
    };
    const Index whole = rows / abreast * abreast;
    if (whole > 0) walk_rows(columns, whole, count_votes);
    for (Index row = whole; row < rows; ++row)
      walk_trees(columns + row * std::ssize(columns_),
                 [&](std::uint32_t first) { count_votes(row, first); });
  };
  if (combine_ == Fn::add) return with([](double a, double b) { return a + b; });
  // These ignore NaN, which stands for no vote.
  std::fill_n(totals, rows * targets_, NAN);
  with([&](double a, double b) { return combine_ == Fn::max ? std::fmax(a, b) : std::fmin(a, b); });
  std::replace_if(
      totals, totals + rows * targets_, [](double total) { return std::isnan(total); }, 0);
}

Reals Forest::predict(const Array& x) const {
  const Index rows = x.shape()[0];
  Reals totals(checked_count({rows, targets_}));
  // Checks the element type here, because a task must not throw.
  if (rows > 0) x.real(0);
  const int tasks = tasks_for(rows * tree_count(), 4096);
  const Index room = checked_count({std::min(rows, block_rows), std::ssize(columns_)});
  std::vector<Rank> columns(tasks * room);
  for (Index first = 0; first < rows; first += tasks * block_rows) {
    poll_interrupt();
    parallel(tasks, [&](int task) {
      const Range part = share(std::min(rows - first, tasks * block_rows), task, tasks, abreast);
      if (part.size() == 0) return;
      recode(x, first + part.begin, part.size(), &columns[task * room]);
      score(&columns[task * room], part.size(), &totals[(first + part.begin) * targets_]);
    });
  }
  return totals;
}

}  // namespace kiln::onnx
