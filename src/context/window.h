// A view of part of a leaf, such as some rows of a key-value cache. A program sees only the part,
// without its gaps. So one program serves every offset, and costs nothing for the rest of the leaf.
#pragma once

#include "context/tensor.h"

namespace kiln::context {

class LeafWindow {
 public:
  static bool suits(const Tensor& tensor);
  // Whether two tensors are the same elements of one storage.
  static bool same_place(const Tensor& a, const Tensor& b);

  explicit LeafWindow(const Tensor& view);
  // Where the view's elements lie in `part()`.
  const Layout& layout() const { return packed_; }
  bool has_gaps() const { return has_gaps_; }
  Storage& part() { return part_; }

  // Copy the elements from the leaf to `part()`, and back.
  void load();
  void store();

 private:
  struct Axis {
    Index extent;
    Index leaf_stride;
    Index part_stride;
  };
  template <class Visit>
  void each_run(int axis, Index in_leaf, Index in_part, const Visit& visit) const;

  const Tensor& view_;
  Storage part_;
  Layout packed_;
  bool has_gaps_ = false;
  // From the slowest, in bytes. Below them lie `run_bytes_` consecutive bytes.
  std::vector<Axis> axes_;
  Index run_bytes_;
};

}  // namespace kiln::context
