#include "context/tensor.h"

#include <cstring>
#include <utility>

#include "cpu/cpu_device.h"
#include "quant/ops.h"

namespace kiln::context {
namespace {

const auto type_records = [] {
  std::array<TypeRecord, std::size(quant::formats)> records;
  std::ranges::transform(quant::formats, records.begin(), [](const quant::Format& format) {
    TypeRecord record{format.code, format.name, format.block_bytes, format.block_size, {}};
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64, DType::i32}) {
      if (std::string_view(name_of(dtype)) == format.name) record.dtype = dtype;
    }
    return record;
  });
  return records;
}();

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
  if (!record.dtype) fail(ErrorKind::type, "This tensor can't have the type ", record.name, ".");
  return *record.dtype;
}

const Index& held_bytes() { return bytes_held; }

Holding::Holding(Index bytes) : bytes_(bytes) { bytes_held += bytes; }
Holding::~Holding() { bytes_held -= bytes_; }

Block::Block(Index bytes)
    : id(blocks_made++), host(bytes), host_view(host_buffer(host.data())), holding(bytes) {}

void Block::renumber() { id = blocks_made++; }

void Block::catch_up() {
  if (host_behind) device->read({mirror.get()}, host.data(), host.size());
  host_behind = false;
}

Storage::Storage(const TensorType& elements, const quant::Format* blocks)
    : elements(elements),
      blocks(blocks),
      type(blocks ? quant::storage_type(*blocks, element_count(elements.shape)) : elements) {}

Index Storage::counted_bytes(Index stored) const {
  if (blocks == nullptr) return stored;
  if (stored % blocks->block_bytes != 0) {
    fail(ErrorKind::shape, "Offsets and strides in ", blocks->name, " must be multiples of ",
         blocks->block_bytes, " bytes.");
  }
  return stored / blocks->block_bytes * blocks->block_size * 4;
}

const std::shared_ptr<Block>& Storage::current() {
  resident()->catch_up();
  return block_;
}

const std::shared_ptr<Block>& Storage::resident() {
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
  next->mirrored = next->host_behind = false;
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

const TypeRecord& Tensor::stored_type() const {
  return storage->blocks ? type_record(storage->blocks->code) : type_record(dtype());
}

Shape Tensor::stored_nb() const {
  Shape stored = nb;
  for (Index& stride : stored) stride = storage->stored_bytes(stride);
  if (storage->blocks) stored[0] = storage->blocks->block_bytes;
  return stored;
}

void Tensor::make_parameter() {
  if (operation != nullptr)
    fail(ErrorKind::argument, "A parameter can't be an op's result or a view.");
  if (!is_float(dtype())) fail(ErrorKind::type, "A parameter must hold floats, not i32.");
  if (storage->blocks) fail(ErrorKind::type, "A parameter can't be quantised.");
  is_param = true;
}

Index Tensor::span_bytes() const {
  if (elements() == 0) return 0;
  Index bytes = size_of(dtype());
  for (int axis = 0; axis < count(ne); ++axis) bytes += (ne[axis] - 1) * nb[axis];
  return storage->stored_bytes(bytes);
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

TensorPtr Context::tensor(const TypeRecord& type, const Shape& ne) {
  const quant::Format* blocks = type.block_size > 1 ? quant::find_format(type.code) : nullptr;
  const DType dtype = blocks ? DType::f32 : dtype_from_code(type.code);
  const auto made = std::make_shared<Tensor>();
  made->ne = standard_ne(ne);
  if (blocks) quant::require_whole_blocks(*blocks, made->ne[0]);
  made->nb = dense_nb(made->ne, dtype);
  made->storage = std::make_shared<Storage>(TensorType{dtype, reversed(made->ne)}, blocks);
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
  if (const quant::Format* blocks = source->storage->blocks) {
    if (nb[0] != width) fail(ErrorKind::shape, "A view must keep a quantised tensor's first axis.");
    quant::require_whole_blocks(*blocks, ne[0]);
  }
  if (end > static_cast<double>(source->storage->elements.bytes())) {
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
