// What a back end provides. Nothing outside a back end reaches device memory through a pointer.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/nn_ops.h"

namespace kiln {

struct Limits {
  Index memory_bytes;
  Index buffer_bytes;
  // Every binding's offset is a multiple of this.
  Index alignment;
  // Inputs plus outputs of one launch; at least 4.
  int bindings;
  // Any type can be stored, and f64 can always be converted.
  std::vector<DType> dtypes;
  // Threads that may use the device at once, each with its own buffers and sequences.
  int streams = 1;
  // Whether its memory is apart from the host's, so that data are worth keeping there.
  bool separate_memory = false;

  bool computes_in(DType dtype) const { return std::ranges::count(dtypes, dtype) > 0; }
};

// What a product of f32 values may round its operands to. Sums and storage stay f32.
enum class Precision : std::uint8_t { f32, tf32, bf16, f16 };
Precision precision_named(const std::string& name);

// The most that write_with() can send without another copy.
inline constexpr Index staged_bytes = 8 << 20;

struct DeviceObject {
  DeviceObject() = default;
  DeviceObject(const DeviceObject&) = delete;
  DeviceObject& operator=(const DeviceObject&) = delete;
  virtual ~DeviceObject() = default;
};
struct Buffer : DeviceObject {};
struct Kernel : DeviceObject {};
// Launches recorded once and submitted many times.
struct Sequence : DeviceObject {};

// A place in a buffer, in bytes.
struct Address {
  Buffer* buffer = nullptr;
  Index offset = 0;
};

struct Binding {
  Address address;
  Index bytes;
  bool written;
};

struct Operand {
  DType dtype;
  // Relative to the binding. An output is always dense.
  Layout layout;
  // For an output that shares its binding with an input, element for element: that input.
  int overwrites = -1;
  // The value whose elements the layout picks from, and their number.
  int storage = -1;
  Index storage_size = 0;
  // For an output: whether anything reads it once its launch has ended.
  bool lasts = true;
};

struct KernelSpec {
  const Node& node;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Precision precision = Precision::f32;
};

struct Launch {
  const Kernel* kernel;
  // The inputs of all its nodes, then their outputs.
  std::vector<Binding> bindings;
};

// Calls take effect in order, but may return before they have; `read` waits.
class Device : public DeviceObject {
 public:
  // Tells apart devices whose programs differ.
  virtual std::string name() const = 0;
  virtual const Limits& limits() const = 0;
  // Whether the op's kernel can apply a fused body to its result.
  virtual bool takes_epilogue(Op op) const = 0;
  // Whether it has this op of join_pooling()'s, for this pooling window.
  virtual bool joins_pooling(Op /*joined*/, const Window& /*pool*/) const { return false; }
  // Two passes of its own. The first puts ops in terms of its kernels. The second orders a fused
  // graph, and may give several nodes one launch.
  virtual Graph lower(Graph graph, Precision /*precision*/) const { return graph; }
  virtual Graph schedule(Graph graph, Precision /*precision*/) const { return graph; }

  // A faster form of a node that needs no gradient, or no value. With `constant_weights`, whatever
  // is made from the second input alone is computed once.
  virtual Value for_inference(const Node& /*node*/, const Values& /*inputs*/,
                              bool /*constant_weights*/, Precision /*precision*/) const {
    return {};
  }

  virtual std::unique_ptr<Buffer> allocate(Index bytes) = 0;
  // A read-only buffer with the contents of `host`, which must outlive it unchanged.
  virtual std::unique_ptr<Buffer> borrow(const void* host, Index bytes);
  virtual void write(Address to, const void* host, Index bytes) = 0;
  // Writes what `fill` puts in the host memory that it is given.
  virtual void write_with(Address to, Index bytes, const std::function<void(std::byte*)>& fill);
  // Writes the chosen rows of a host table one after another.
  void write_rows(Address to, const void* table, Index row_bytes, std::span<const Index> rows);
  virtual void read(Address from, void* host, Index bytes) = 0;
  virtual void copy(Address from, Address to, Index bytes) = 0;
  virtual void zero(Address to, Index bytes) = 0;
  // What more could be allocated now.
  virtual Index free_bytes() { return limits().memory_bytes; }

  // One spec for each node of a launch.
  virtual std::unique_ptr<Kernel> prepare(std::span<const KernelSpec> specs) = 0;
  virtual std::unique_ptr<Sequence> record(std::vector<Launch> launches, bool flush_denormals) = 0;
  virtual void submit(const Sequence& sequence) = 0;
  // Waits for everything submitted.
  virtual void synchronize() = 0;
  // After this, buffers and sequences may be destroyed.
  virtual void retire() { synchronize(); }
};

}  // namespace kiln
