// Stands in for a GPU at the least limits that Vulkan allows. Each launch runs late, on private
// copies of exactly what it declared, so any undeclared access or missing wait shows.
#include <algorithm>
#include <utility>

#include "cpu/cpu_device.h"
#include "harness.h"

namespace kiln::test {
namespace {

using Bytes = std::vector<std::byte>;

struct HiddenBuffer : Buffer {
  Bytes bytes;
};

struct Recording : Sequence {
  std::vector<Launch> launches;
};

std::byte* checked(Address address, Index bytes) {
  Bytes& memory = static_cast<HiddenBuffer*>(address.buffer)->bytes;
  if (address.offset + bytes > count(memory)) fail(ErrorKind::device, "Access out of range.");
  return memory.data() + address.offset;
}

class TightDevice : public Device {
 public:
  explicit TightDevice(Index buffer_bytes)
      : limits_{buffer_bytes * 64, buffer_bytes, 256, 4, {DType::f32, DType::i32, DType::i64}} {}

  std::string name() const override { return text("tight:", limits_.buffer_bytes); }
  const Limits& limits() const override { return limits_; }
  bool takes_epilogue(Op op) const override { return op == Op::matmul; }

  std::unique_ptr<Buffer> allocate(Index bytes) override {
    if (bytes > limits_.buffer_bytes) fail(ErrorKind::device, "Buffer too large.");
    auto buffer = std::make_unique<HiddenBuffer>();
    buffer->bytes.assign(bytes, std::byte{0xff});
    return buffer;
  }
  void write(Address to, const void* host, Index bytes) override {
    synchronize();
    std::copy_n(static_cast<const std::byte*>(host), bytes, checked(to, bytes));
  }
  void read(Address from, void* host, Index bytes) override {
    synchronize();
    std::copy_n(checked(from, bytes), bytes, static_cast<std::byte*>(host));
  }
  void copy(Address from, Address to, Index bytes) override {
    pending_.emplace_back([=] { std::copy_n(checked(from, bytes), bytes, checked(to, bytes)); });
  }
  void zero(Address to, Index bytes) override {
    pending_.emplace_back([=] { std::fill_n(checked(to, bytes), bytes, std::byte{0}); });
  }

  std::unique_ptr<Kernel> prepare(std::span<const KernelSpec> specs) override {
    const KernelSpec& spec = specs[0];
    if (count(spec.inputs) + count(spec.outputs) > limits_.bindings) {
      fail(ErrorKind::device, "Too many bindings for ", name_of(spec.node.op));
    }
    return cpu_device().prepare(specs);
  }
  std::unique_ptr<Sequence> record(std::vector<Launch> launches, bool /*flush*/) override {
    auto recording = std::make_unique<Recording>();
    recording->launches = std::move(launches);
    return recording;
  }
  void submit(const Sequence& sequence) override {
    for (const Launch& launch : static_cast<const Recording&>(sequence).launches) {
      pending_.emplace_back([this, &launch] { execute(launch); });
    }
  }
  void synchronize() override {
    for (const auto& action : std::exchange(pending_, {})) action();
  }

 private:
  void execute(const Launch& launch) const {
    Device& host = cpu_device();
    Launch staged = launch;
    std::vector<std::unique_ptr<Buffer>> copies;
    for (Binding& binding : staged.bindings) {
      if (binding.address.offset % limits_.alignment != 0) fail(ErrorKind::device, "Misaligned.");
      copies.push_back(host.allocate(binding.bytes));
      host.write({copies.back().get()}, checked(binding.address, binding.bytes), binding.bytes);
      binding.address = {copies.back().get()};
    }
    host.submit(*host.record({staged}, false));
    for (int i = 0; i < count(copies); ++i) {
      const Binding& binding = launch.bindings[i];
      if (!binding.written) continue;
      host.read({copies[i].get()}, checked(binding.address, binding.bytes), binding.bytes);
    }
  }

  Limits limits_;
  std::vector<std::function<void()>> pending_;
};

}  // namespace

std::unique_ptr<Device> make_tight_device(Index buffer_bytes) {
  return std::make_unique<TightDevice>(buffer_bytes);
}

}  // namespace kiln::test
