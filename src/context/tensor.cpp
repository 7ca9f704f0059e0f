#include "context/tensor.h"

#include <cstring>
#include <utility>

#include "cpu/cpu_device.h"

namespace kiln::context {
namespace {

constexpr TypeRecord type_records[] = {
    {0, "f32", 4, 1, DType::f32},  {1, "f16", 2, 1, DType::f16},  {2, "q4_0", 18, 32, {}},
    {3, "q4_1", 20, 32, {}},       {6, "q5_0", 22, 32, {}},       {7, "q5_1", 24, 32, {}},
    {8, "q8_0", 34, 32, {}},       {10, "q2_K", 84, 256, {}},     {11, "q3_K", 110, 256, {}},
    {12, "q4_K", 144, 256, {}},    {13, "q5_K", 176, 256, {}},    {14, "q6_K", 210, 256, {}},
    {26, "i32", 4, 1, DType::i32}, {28, "f64", 8, 1, DType::f64}, {30, "bf16", 2, 1, DType::bf16}};

// Far above any memory, and low enough that sums of spans can't overflow.
constexpr double most_bytes = 0x1p48;

Index blocks_made = 0;
Index bytes_held = 0;

}  // namespace

const TypeRecord& type_record(Index code) {
  for (const TypeRecord& record : type_records) {
    if (record.code == code) return record;
  }
  fail(ErrorKind::type, "There is no tensor type ", code, ".");
}

const TypeRecord& type_record(DType dtype) {
  return *std::ranges::find(type_records, std::optional(dtype), &TypeRecord::dtype);
}

DType dtype_from_code(Index code) {
  const TypeRecord& record = type_record(code);
  if (!record.dtype)
    fail(ErrorKind::type, "A tensor can't have the quantised type ", record.name, ".");
  return *record.dtype;
}

const Index& held_bytes() { return bytes_held; }

Holding::Holding(Index bytes) : bytes_(bytes) { bytes_held += bytes; }
Holding::~Holding() { bytes_held -= bytes_; }

Block::Block(Index bytes)
    : id(blocks_made++), host(bytes), host_view(host_buffer(host.data())), holding(bytes) {}

void Block::renumber() { id = blocks_made++; }

const std::shared_ptr<Block>& Storage::current() {
  if (recover_) {
    replace(recover_());
  } else if (!block_) {
    block_ = std::make_shared<Block>(type.bytes());
    std::memset(block_->host.data(), 0, type.bytes());
  }
  if (pinned_) block_->mirrored = false;
  return block_;
}

std::byte* Storage::writable(bool whole) {
  if (pinned_) take_back_pinned_memory();
  if (!whole) current();
  std::shared_ptr<Block> next = blank(false);
  if (!whole && next != block_) std::memcpy(next->host.data(), block_->host.data(), type.bytes());
  next->mirrored = false;
  replace(std::move(next));
  return block_->host.data();
}

std::shared_ptr<Block> Storage::blank(bool keep_current) {
  if (!keep_current && block_.use_count() == 1) return block_;
  return spare_.use_count() == 1 ? spare_ : std::make_shared<Block>(type.bytes());
}

void Storage::replace(std::shared_ptr<Block> block) {
  recover_ = nullptr;
  if (block == block_) return;
  if (pinned_) {
    take_back_pinned_memory();
    std::memcpy(block_->host.data(), block->host.data(), type.bytes());
    spare_ = std::move(block);
  } else {
    spare_ = std::exchange(block_, std::move(block));
  }
}

void Storage::defer(std::function<std::shared_ptr<Block>()> recover) {
  if (pinned_) return replace(recover());
  recover_ = std::move(recover);
}

std::byte* Storage::pin() {
  std::byte* const data = current()->host.data();
  pinned_ = true;
  return data;
}

// Leaves a copy to the past computes that hold the block.
void Storage::take_back_pinned_memory() {
  if (block_.use_count() == 1) return;
  auto own = std::make_shared<Block>(type.bytes());
  std::memcpy(own->host.data(), block_->host.data(), type.bytes());
  std::swap(own->host, block_->host);
  std::swap(own->host_view, block_->host_view);
  block_->renumber();
  block_ = std::move(own);
}

// A long chain of tensors would overflow the stack if each destroyed the next.
Tensor::~Tensor() {
  std::vector<TensorPtr> orphans;
  const auto release = [&](Tensor& tensor) {
    for (Source& source : tensor.sources) orphans.push_back(std::move(source.tensor));
    if (tensor.base) orphans.push_back(std::move(tensor.base));
    tensor.sources.clear();
  };
  release(*this);
  while (!orphans.empty()) {
    const TensorPtr last = std::move(orphans.back());
    orphans.pop_back();
    if (last.use_count() == 1) release(*last);
  }
}

void Tensor::require_live() const {
  if (!storage || (base && !base->storage)) {
    fail(ErrorKind::argument, "A tensor's context has been freed or reset.");
  }
}

Index Tensor::span_bytes() const {
  if (elements() == 0) return 0;
  Index bytes = size_of(dtype());
  for (int axis = 0; axis < count(ne); ++axis) bytes += (ne[axis] - 1) * nb[axis];
  return bytes;
}

bool Tensor::is_contiguous(int free_axes) const {
  Index expected = size_of(dtype());
  for (int axis = 0; axis < count(ne); ++axis) {
    if (ne[axis] == 1) continue;
    if (axis >= 1 && axis <= free_axes) expected = nb[axis];
    if (nb[axis] != expected) return false;
    expected *= ne[axis];
  }
  return true;
}

Layout Tensor::layout() const {
  Layout result{reversed(ne), reversed(nb), offset / size_of(dtype())};
  for (Index& stride : result.strides) stride /= size_of(dtype());
  return result;
}

Shape reversed(Shape shape) {
  std::ranges::reverse(shape);
  return shape;
}

Shape dense_nb(const Shape& ne, DType dtype) {
  Shape nb = reversed(dense_strides(reversed(ne)));
  for (Index& stride : nb) stride *= size_of(dtype);
  return nb;
}

Shape standard_ne(Shape ne) {
  while (count(ne) > 4 && ne.back() == 1) ne.pop_back();
  if (count(ne) > max_rank)
    fail(ErrorKind::shape, "A tensor may have at most ", max_rank, " axes.");
  double elements = 1;
  for (const Index extent : ne) {
    if (extent < 1) fail(ErrorKind::shape, "Each extent must be at least 1, not ", extent, ".");
    elements *= static_cast<double>(extent);
  }
  if (elements > most_bytes)
    fail(ErrorKind::memory, "A tensor of ", describe(ne), " is too large.");
  ne.resize(std::max(4, count(ne)), 1);
  return ne;
}

TensorPtr Context::adopt(TensorPtr tensor, Index data_bytes) {
  tensor->position = count(tensors_);
  used_ += tensor_overhead + (no_alloc ? 0 : data_bytes);
  return tensors_.emplace_back(std::move(tensor));
}

TensorPtr Context::tensor(DType dtype, const Shape& ne) {
  const auto made = std::make_shared<Tensor>();
  made->ne = standard_ne(ne);
  made->nb = dense_nb(made->ne, dtype);
  made->storage = std::make_shared<Storage>(TensorType{dtype, reversed(made->ne)});
  return adopt(made, made->storage->type.bytes());
}

TensorPtr Context::view(const TensorPtr& source, Shape ne, Shape nb, Index offset) {
  const Index width = size_of(source->dtype());
  ne = standard_ne(std::move(ne));
  nb.resize(std::min(nb.size(), ne.size()));
  auto end = static_cast<double>(source->offset + offset + width);
  for (int axis = 0; axis < count(nb); ++axis) {
    end += static_cast<double>(ne[axis] - 1) * static_cast<double>(nb[axis]);
  }
  const auto splits_element = [&](Index bytes) { return bytes % width != 0; };
  if (splits_element(offset) || std::ranges::any_of(nb, splits_element)) {
    fail(ErrorKind::shape, "A view's offset and strides must be multiples of ", width, " bytes.");
  }
  if (end > static_cast<double>(source->storage->type.bytes())) {
    fail(ErrorKind::shape, "A view of ", describe(ne), " runs past the ",
         source->storage->type.bytes(), " bytes of its source.");
  }
  while (nb.size() < ne.size()) nb.push_back(nb.back() * ne[nb.size() - 1]);
  const auto made = std::make_shared<Tensor>();
  made->ne = std::move(ne);
  made->nb = std::move(nb);
  made->offset = source->offset + offset;
  made->storage = source->storage;
  made->base = source->base ? source->base : source;
  return adopt(made, 0);
}

void Context::reset() {
  for (const TensorPtr& tensor : tensors_) {
    tensor->storage = nullptr;
    tensor->base = nullptr;
    tensor->sources.clear();
  }
  tensors_.clear();
  for (const auto& release : std::exchange(on_reset, {})) release();
  used_ = 0;
}

}  // namespace kiln::context
