// Contexts and their tensors, in ggml's terms: `ne` lists extents from the fastest axis, and `nb`
// their strides in bytes.
#pragma once

#include <optional>
#include <utility>

#include "compile/device.h"
#include "core/error.h"
#include "core/memory.h"
#include "quant/formats.h"
#include "train/settings.h"

namespace kiln::context {

// The numbers and sizes of ggml's types. A tensor's has a `dtype`, or is stored in blocks.
struct TypeRecord {
  int code;
  const char* name;
  Index block_bytes;
  Index block_size;
  std::optional<DType> dtype;
};
const TypeRecord& type_record(Index code);
const TypeRecord& type_record(DType dtype);
DType dtype_from_code(Index code);

// The bytes that contexts' tensors and graphs hold, on any device.
const Index& held_bytes();

// Counts toward held_bytes() while it lives.
class Holding {
 public:
  explicit Holding(Index bytes);
  ~Holding();
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;

 private:
  Index bytes_;
};

// One version of a storage's bytes, with its copy on the GPU that last used it.
struct Block {
  explicit Block(Index bytes);
  // Gives it a new `id`, for when its buffers change.
  void renumber();
  // Fetches what only the mirror has.
  void catch_up();
  // Never used twice, unlike an address.
  Index id;
  HostMemory host;
  std::unique_ptr<Buffer> host_view;
  Device* device = nullptr;
  std::unique_ptr<Buffer> mirror;
  bool mirrored = false;
  // Whether only the mirror has the latest rows.
  bool host_behind = false;
  Holding holding;
};

// What a tensor shares with its views. A block that a past compute still holds is never changed, so
// that the compute can be repeated to find the values that it fused away.
class Storage {
 public:
  explicit Storage(const TensorType& elements, const quant::Format* blocks = nullptr);
  // Quantised elements count as f32, also in their tensors' offsets and strides.
  const TensorType elements;
  const quant::Format* const blocks;
  // What a block holds.
  const TensorType type;
  // Turns such an offset or stride into the bytes that are stored, and back.
  Index stored_bytes(Index bytes) const { return blocks ? blocks->bytes(bytes / 4) : bytes; }
  Index counted_bytes(Index stored) const;

  // Zeros, if nothing has been written.
  const std::shared_ptr<Block>& current();
  // The same, but its host memory may be behind.
  const std::shared_ptr<Block>& resident();
  // With `whole`, the caller replaces every byte.
  std::byte* writable(bool whole);
  // Memory for the next version, which `replace` then makes current.
  std::shared_ptr<Block> blank(bool keep_current);
  void replace(std::shared_ptr<Block> block);
  // Leaves the contents to be made when they are first needed.
  void defer(std::function<std::shared_ptr<Block>()> recover);

  // From now on the contents stay at the address that this gives, where anyone may change them.
  std::byte* pin();
  bool is_pinned() const { return pinned_; }
  // Whether a graph writes to part of it.
  bool patched = false;

 private:
  void take_back_pinned_memory();
  bool pinned_ = false;
  std::shared_ptr<Block> block_;
  std::shared_ptr<Block> spare_;
  std::function<std::shared_ptr<Block>()> recover_;
};

struct Operation;
struct Tensor;
using TensorPtr = std::shared_ptr<Tensor>;

struct Source {
  std::string name;
  TensorPtr tensor;
};

struct Tensor {
  Tensor() = default;
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor();

  // At least four of each.
  Shape ne;
  Shape nb;
  Index offset = 0;
  // Null once its context is freed.
  std::shared_ptr<Storage> storage;
  // The tensor that owns the storage, for a view.
  TensorPtr base;
  // Null for a leaf.
  const Operation* operation = nullptr;
  std::vector<Source> sources;
  Settings settings;
  std::string name;
  bool is_param = false;
  bool is_output = false;
  // Its place in its context.
  Index position = 0;
  Holding holding{sizeof(Tensor) + sizeof(Storage)};

  // Throws if it, or the tensor that it views, has been freed.
  void require_live() const;
  // Throws unless it is a leaf of floats.
  void make_parameter();
  DType dtype() const { return storage->elements.dtype; }
  // As ggml gives them, which for blocks differs from `dtype()` and `nb`.
  const TypeRecord& stored_type() const;
  Shape stored_nb() const;
  Index elements() const { return element_count(ne); }
  // From its first byte to its last.
  Index span_bytes() const;
  // Whether it is dense, but for gaps after the first `free_axes` + 1 axes.
  bool is_contiguous(int free_axes = 0) const;
  // In the engine's order, in elements.
  Layout layout() const;
};

Shape reversed(Shape shape);
Shape dense_nb(const Shape& ne, DType dtype);
// Pads to four axes, and drops trailing ones beyond them.
Shape standard_ne(Shape ne);

class Context {
 public:
  Context(Index size, bool no_alloc) : no_alloc(no_alloc), size_(size) {}
  // What each tensor counts as, besides its data.
  static constexpr Index tensor_overhead = sizeof(Tensor) + sizeof(Storage);

  TensorPtr tensor(const TypeRecord& type, const Shape& ne);
  TensorPtr tensor(DType dtype, const Shape& ne) { return tensor(type_record(dtype), ne); }
  // `offset` counts from the start of `source`.
  TensorPtr view(const TensorPtr& source, Shape ne, Shape nb, Index offset);
  // Frees every tensor. Their handles give errors from then on.
  void reset();

  const std::vector<TensorPtr>& tensors() const { return tensors_; }
  Index used_bytes() const { return used_; }
  Index size() const { return std::max(size_, used_); }
  bool no_alloc;
  // What to call at the next reset, to release the working memory of its graphs.
  std::vector<std::function<void()>> on_reset;

 private:
  TensorPtr adopt(TensorPtr tensor, Index data_bytes);
  std::vector<TensorPtr> tensors_;
  Index size_;
  Index used_ = 0;
};

}  // namespace kiln::context
