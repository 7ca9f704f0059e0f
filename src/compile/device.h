// What a back end provides. Nothing outside a back end reaches device memory through a pointer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

struct Limits {
  Index memory_bytes;
  Index buffer_bytes;
  // Every binding's offset is a multiple of this.
  Index alignment;
  // Inputs plus outputs of one launch; at least 4.
  int bindings;
  std::vector<DType> dtypes;
  // Threads that may use the device at once, each with its own buffers and sequences.
  int streams = 1;
};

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
};

struct KernelSpec {
  const Node& node;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

struct Launch {
  const Kernel* kernel;
  // The inputs, then the outputs.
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
  // Whether it has the ops that join_pooling() makes.
  virtual bool joins_pooling() const { return false; }

  virtual std::unique_ptr<Buffer> allocate(Index bytes) = 0;
  // A read-only buffer with the contents of `host`, which must outlive it unchanged.
  virtual std::unique_ptr<Buffer> borrow(const void* host, Index bytes);
  virtual void write(Address to, const void* host, Index bytes) = 0;
  // Writes the chosen rows of a host table one after another.
  virtual void write_rows(Address to, const void* table, Index row_bytes,
                          std::span<const Index> rows);
  virtual void read(Address from, void* host, Index bytes) = 0;
  virtual void copy(Address from, Address to, Index bytes) = 0;
  virtual void zero(Address to, Index bytes) = 0;

  virtual std::unique_ptr<Kernel> prepare(const KernelSpec& spec) = 0;
  virtual std::unique_ptr<Sequence> record(std::vector<Launch> launches, bool flush_denormals) = 0;
  virtual void submit(const Sequence& sequence) = 0;
  // Waits for everything submitted, after which buffers and sequences may be destroyed.
  virtual void synchronize() = 0;
};

}  // namespace kiln
