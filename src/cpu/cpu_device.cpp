#include "cpu/cpu_device.h"

#include <chrono>
#include <cstring>

#include "core/error.h"
#include "core/float_mode.h"
#include "core/interrupt.h"
#include "core/memory.h"
#include "core/system.h"
#include "cpu/blocks/blocks.h"
#include "cpu/inference.h"

namespace kiln {
namespace cpu {

void* scratch_bytes(Scratch use, Index bytes) {
  thread_local std::array<HostMemory, static_cast<int>(Scratch::count)> blocks;
  HostMemory& block = blocks[static_cast<int>(use)];
  if (block.size() < bytes) block = HostMemory(bytes);
  return block.data();
}

namespace {

struct CpuBuffer : Buffer {
  HostMemory owned;
  std::byte* data = nullptr;
};

struct CpuKernel : Kernel {
  Run run;
  // From each binding to its first element, in bytes.
  std::vector<Index> offsets;
};

struct CpuSequence : Sequence {
  std::vector<const CpuKernel*> kernels;
  std::vector<void*> pointers;
  bool flush_denormals = false;
};

std::byte* pointer(Address address) {
  return static_cast<CpuBuffer*>(address.buffer)->data + address.offset;
}

Run prepare_with(const KernelSpec& spec, const InstructionSet& set) {
  if (spec.node.foreign)
    return [op = spec.node.foreign](Pointers pointers) { op->run(pointers, nullptr); };
  if (Run run = prepare_blocks(spec, set)) return run;
  if (spec.node.op == Op::packed_conv) return prepare_packed_conv(spec, set);
  if (spec.node.op == Op::winograd_conv) return prepare_winograd_conv(spec, set);
  if (spec.node.op == Op::channel_conv || spec.node.op == Op::channel_pool)
    return prepare_channel_windows(spec, set);
  if (size_of(spec.outputs[0].dtype) != sizeof(float)) return prepare_run(spec, set.f64);
  if (spec.precision == Precision::bf16 && set.paired != nullptr) {
    if (Run run = prepare_paired(spec, *set.paired)) return run;
  }
  return prepare_run(spec, set.f32);
}

class CpuDevice : public Device {
 public:
  explicit CpuDevice(const InstructionSet& set) : set_(set) {}

  std::string name() const override { return std::string("cpu:") + set_.name; }
  const Limits& limits() const override { return limits_; }
  bool takes_epilogue(Op op) const override {
    return op == Op::matmul || op == Op::conv || op == Op::conv_input_grad ||
           op == Op::conv_kernel_grad || op == Op::scatter_add || op == Op::max_pool ||
           op == Op::uniform || op == Op::pooled_conv || op == Op::pooled_kernel_grad ||
           (op >= Op::packed_conv && op <= Op::channel_pool);
  }
  bool joins_pooling(Op /*joined*/, const Window& /*pool*/) const override { return true; }
  Value for_inference(const Node& node, const Values& inputs, bool constant_weights,
                      Precision precision) const override {
    return inference_form(set_, node, inputs, constant_weights, precision);
  }

  std::unique_ptr<Buffer> allocate(Index bytes) override {
    auto buffer = std::make_unique<CpuBuffer>();
    buffer->owned = HostMemory(bytes);
    buffer->data = buffer->owned.data();
    return buffer;
  }

  std::unique_ptr<Buffer> borrow(const void* host, Index /*bytes*/) override {
    auto buffer = std::make_unique<CpuBuffer>();
    buffer->data = static_cast<std::byte*>(const_cast<void*>(host));
    return buffer;
  }

  void write(Address to, const void* host, Index bytes) override {
    if (bytes > 0) std::memcpy(pointer(to), host, bytes);
  }

  void write_with(Address to, Index /*bytes*/,
                  const std::function<void(std::byte*)>& fill) override {
    fill(pointer(to));
  }

  void read(Address from, void* host, Index bytes) override {
    if (bytes > 0) std::memcpy(host, pointer(from), bytes);
  }
  void copy(Address from, Address to, Index bytes) override {
    std::memmove(pointer(to), pointer(from), bytes);
  }
  void zero(Address to, Index bytes) override { std::memset(pointer(to), 0, bytes); }

  std::unique_ptr<Kernel> prepare(std::span<const KernelSpec> specs) override {
    const KernelSpec& spec = specs[0];
    auto kernel = std::make_unique<CpuKernel>();
    kernel->run = prepare_with(spec, set_);
    for (const Operand& input : spec.inputs) {
      kernel->offsets.push_back(input.layout.offset * size_of(input.dtype));
    }
    kernel->offsets.resize(spec.inputs.size() + spec.outputs.size(), 0);
    return kernel;
  }

  std::unique_ptr<Sequence> record(std::vector<Launch> launches, bool flush_denormals) override {
    auto sequence = std::make_unique<CpuSequence>();
    sequence->flush_denormals = flush_denormals;
    for (const Launch& launch : launches) {
      const auto* kernel = static_cast<const CpuKernel*>(launch.kernel);
      sequence->kernels.push_back(kernel);
      for (int i = 0; i < count(launch.bindings); ++i) {
        sequence->pointers.push_back(pointer(launch.bindings[i].address) + kernel->offsets[i]);
      }
    }
    return sequence;
  }

  void submit(const Sequence& recorded) override {
    const auto& sequence = static_cast<const CpuSequence&>(recorded);
    const ScopedFloatMode mode(float_mode() |
                               (sequence.flush_denormals ? flush_denormals_bits : 0));
    Pointers pointers = sequence.pointers.data();
    for (const CpuKernel* kernel : sequence.kernels) {
      poll_interrupt();
      kernel->run(pointers);
      pointers += kernel->offsets.size();
    }
  }

  void synchronize() override {}

 private:
  const InstructionSet& set_;
  Limits limits_{usable_memory(),
                 usable_memory(),
                 cache_line,
                 max_fused_operands,
                 {DType::f64, DType::f32, DType::i64, DType::i32},
                 max_threads};
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Device> make_cpu_device(const cpu::InstructionSet& instruction_set) {
  return std::make_unique<cpu::CpuDevice>(instruction_set);
}

std::unique_ptr<Buffer> host_buffer(void* memory) { return cpu_device().borrow(memory, 0); }

Device& cpu_device() {
  // Never destroyed, because cached programs refer to it until the process ends.
  static Device* const device = make_cpu_device(cpu::chosen_instruction_set()).release();
  return *device;
}

double measure_peak_gflops() {
  using Clock = std::chrono::steady_clock;
  const auto spin = cpu::chosen_instruction_set().f32.spin;
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    double flops = 0;
    const Clock::time_point start = Clock::now();
    parallel(thread_count(), [&](int task) {
      float sink = 0.5F;
      const double done = spin(10000000, &sink);
      if (task == 0) flops = done * thread_count();
    });
    best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best / 1e9;
}

}  // namespace kiln
