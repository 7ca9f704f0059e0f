// A block's threads combine the terms of some items, in a fixed order. Reductions and small
// products are made of this.
#pragma once

#include "gpu/stage.h"

namespace kiln::gpu {

struct Fold {
  Fn fn;
  DType dtype;
  // The block takes `items` from `first_item` on, and `terms` of each from `first_term` on.
  Index items;
  std::string first_item;
  Index item_limit;
  Index terms;
  std::string first_term;
  Index term_limit;
  // Whether neighbours in memory are an item's terms, or else one term of several items.
  bool along_terms;
  // How many such neighbours may be taken at once.
  Index widest;
  // Fills `value` for `width` neighbours, from `item` and `term`.
  std::function<std::string(Index width)> term;
  // Takes the totals in `value`, for `width` items from `item`.
  std::function<std::string(Index width)> finish;
};

std::string print_fold(const Fold& fold, Resources& resources, const Target& target);

}  // namespace kiln::gpu
