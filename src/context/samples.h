// ggml's datasets: samples with their labels and weights, in an order that can be shuffled.
#pragma once

#include "context/operation.h"
#include "core/thread_pool.h"

namespace kiln::context {

class Samples {
 public:
  // Takes the arguments of ggml_opt_dataset_init().
  explicit Samples(const Arguments& given);
  void free_tensors() { context_.reset(); }

  Index size() const { return data_->ne[1]; }
  const TensorPtr& data() const { return data_; }
  // Null if there are none.
  const TensorPtr& labels() const { return labels_; }
  // Ones until they are set.
  const TensorPtr& weights();

  // Shuffles the shards that lie within the first `samples`.
  void shuffle(Index samples, std::uint64_t seed);
  // The rows of one of its tensors at these places in the order, one after another.
  std::vector<double> rows(const Tensor& table, Range places) const;
  // Fills `batch` with such rows, repeating them if they are too few.
  void copy_rows(const Tensor& table, Range places, const Tensor& batch) const;
  // How many samples a tensor of inputs holds.
  Index batch_size(const Tensor& inputs) const;

 private:
  Index row_at(Index place) const { return order_[place / shard_] * shard_ + place % shard_; }

  Context context_{0, false};
  TensorPtr data_;
  TensorPtr labels_;
  TensorPtr weights_;
  Index shard_;
  std::vector<Index> order_;
};

}  // namespace kiln::context
