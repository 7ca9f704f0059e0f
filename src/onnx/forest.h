// Ensembles of decision trees, laid out so that many rows walk a tree at once with no branch.
#pragma once

#include "graph/elementwise.h"
#include "onnx/array.h"

namespace kiln::onnx {

// A node as a model describes it.
struct TreeNode {
  // In the order of the standard's codes.
  enum class Test : std::uint8_t { at_most, below, at_least, above, equal, unequal, member, leaf };
  Test test = Test::leaf;
  Index feature = 0;
  double threshold = 0;
  Reals members{};
  bool missing_is_true = false;
  Index if_true = 0;
  Index if_false = 0;
  // For a leaf: targets and their weights.
  std::vector<std::pair<Index, double>> votes{};
};

class Forest {
 public:
  // `combine` is add, min or max. Checks that the nodes form trees, and the targets.
  Forest(const std::vector<TreeNode>& nodes, const Integers& roots, Index targets, Fn combine);

  Index tree_count() const { return std::ssize(trees_); }
  // How many it needs.
  Index features() const { return features_; }
  // From rows of features to rows of scores.
  Reals predict(const Array& x) const;

 private:
  using Rank = std::uint32_t;
  // A step goes to `next`, or to the node after it if the column exceeds the threshold. At a leaf
  // it never does, and `next` is the leaf itself.
  struct Step {
    Rank threshold;
    std::uint32_t column;
    std::uint32_t next;
    // For a leaf, its first vote.
    std::uint32_t votes;
  };
  // A feature recoded so that every test of it is one comparison of integers.
  struct Column {
    Index feature;
    bool missing_goes_high;
    // A value becomes its rank among these. With `membership`, it becomes 0 if it is
    // one of them and 1 if not.
    Reals cuts{};
    bool membership = false;
  };
  struct Tree {
    std::uint32_t root;
    int depth;
  };
  struct Vote {
    double weight;
    std::uint32_t target;
    bool last;
  };
  friend class ForestBuilder;

  void recode(const Array& x, Index first, Index rows, Rank* to) const;
  template <class Visit>
  void walk_rows(const Rank* columns, Index rows, const Visit& visit) const;
  template <class Visit>
  void walk_trees(const Rank* columns, const Visit& visit) const;
  void score(const Rank* columns, Index rows, double* totals) const;

  std::vector<Step> steps_;
  std::vector<Column> columns_;
  std::vector<Tree> trees_;
  std::vector<Vote> votes_;
  Index features_ = 1;
  Index targets_;
  Fn combine_;
};

}  // namespace kiln::onnx
