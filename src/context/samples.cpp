#include "context/samples.h"

#include <cstring>
#include <numeric>

#include "context/access.h"
#include "core/random.h"

namespace kiln::context {

Samples::Samples(const Arguments& given) {
  const Index size = given.whole("ndata", 1);
  shard_ = given.whole("ndata_shard", 1, size);
  if (size % shard_ != 0) fail(ErrorKind::argument, "`ndata_shard` must divide `ndata`.");
  data_ = context_.tensor(given.dtype("type_data"), {given.whole("ne_datapoint", 1), size});
  if (const Index width = given.whole("ne_label"); width > 0)
    labels_ = context_.tensor(given.dtype("type_label"), {width, size});
  require_memory(data_->span_bytes() + size * 8, "The dataset");
  order_.resize(size / shard_);
  std::iota(order_.begin(), order_.end(), 0);
}

const TensorPtr& Samples::weights() {
  if (!weights_) {
    weights_ = context_.tensor(DType::f32, {1, size()});
    fill(*weights_, 1);
  }
  return weights_;
}

void Samples::shuffle(Index samples, std::uint64_t seed) {
  for (Index i = samples / shard_ - 1; i > 0; --i)
    std::swap(order_[i], order_[derive_key(seed, i) % (i + 1)]);
}

std::vector<double> Samples::rows(const Tensor& table, Range places) const {
  const Index width = table.ne[0];
  std::vector<double> numbers(places.size() * width);
  for (Index i = 0; i < places.size(); ++i) {
    read_elements(table, row_at(places.begin + i) * width,
                  std::span(numbers).subspan(i * width, width));
  }
  return numbers;
}

void Samples::copy_rows(const Tensor& table, Range places, const Tensor& batch) const {
  const Index width = table.ne[0];
  const Index wanted = batch.elements() / width;
  if (batch.dtype() != table.dtype() || !batch.is_contiguous() || batch.base ||
      batch.storage->blocks) {
    std::vector<double> numbers = rows(table, places);
    const Index found = std::ssize(numbers);
    numbers.resize(batch.elements());
    for (Index i = found; i < batch.elements(); ++i) numbers[i] = numbers[i - found];
    return write_elements(batch, 0, numbers);
  }
  const std::shared_ptr<Block> from = table.storage->current();
  std::byte* const to = batch.storage->writable(true);
  const Index bytes = table.nb[1];
  for (Index i = 0; i < wanted; ++i) {
    const Index row = row_at(places.begin + i % places.size());
    std::memcpy(to + i * bytes, from->host.data() + row * bytes, bytes);
  }
}

Index Samples::batch_size(const Tensor& inputs) const {
  if (inputs.elements() % data_->ne[0] != 0) {
    fail(ErrorKind::shape, "A batch of ", describe(inputs.ne), " can't hold whole samples of ",
         data_->ne[0], " elements.");
  }
  return inputs.elements() / data_->ne[0];
}

}  // namespace kiln::context
