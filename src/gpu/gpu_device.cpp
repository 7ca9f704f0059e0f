#include "gpu/gpu_device.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "core/memory.h"
#include "core/pages.h"
#include "gpu/generator.h"
#include "gpu/kernel_cache.h"
#include "gpu/passes.h"

namespace kiln::gpu {
namespace {

// Only work too small to fill the device is split, so a launch needs few counters.
constexpr Index counter_bytes = 256 << 10;

struct GpuBuffer : Buffer {
  GpuBuffer(MemoryPool& pool, MemoryPool::Block block) : pool(pool), block(block) {}
  ~GpuBuffer() override { pool.give_back(block); }
  MemoryPool& pool;
  MemoryPool::Block block;
};

void copy_on_host(const std::byte* from, std::byte* to, Index bytes) {
  const int tasks = tasks_for(bytes, 1 << 18);
  parallel(tasks, [&](int task) {
    const Range part = share(bytes, task, tasks, cache_line);
    std::memcpy(to + part.begin, from + part.begin, part.size());
  });
}

}  // namespace

Location locate(Address address, Index further) {
  return {static_cast<GpuBuffer*>(address.buffer)->block.handle, address.offset + further};
}

// Kernels with one source share it. It is compiled when first recorded, beside any others.
struct GpuDevice::Code {
  std::string source;
  Index shared_bytes;
  std::unique_ptr<Module> module;
};

struct GpuDevice::GpuKernel : Kernel {
  // One of these three computes it.
  std::shared_ptr<Code> code;
  LibraryCall call;
  std::shared_ptr<const Foreign> foreign;

  Index blocks = 0;
  std::vector<Generated::Bound> bound;
  std::vector<std::pair<Resources::Pool, Index>> pooled;
  Index temporary_bytes = 0;
  std::unique_ptr<Buffer> constants;
};

// Foreign ops run from the host, so they come between recordings.
struct GpuDevice::GpuSequence : Sequence {
  struct Part {
    std::unique_ptr<Recording> recording;
    Launch foreign;
  };
  std::unique_ptr<Buffer> temporary;
  std::vector<Part> parts;
  Index launches = 0;
};

GpuDevice::GpuDevice(std::string name, std::unique_ptr<Driver> driver)
    : name_(std::move(name)), driver_(std::move(driver)), pool_(*driver_), staging_(*driver_) {
  const Target& target = driver_->target();
  const MemoryFigures room = memory();
  limits_ = {room.total,
             room.largest_block,
             256,
             std::min(target.parameters - 3, 32),
             {DType::f32, DType::i64, DType::i32},
             1,
             true};
  if (target.doubles) limits_.dtypes.push_back(DType::f64);
  counters_ = GpuDevice::allocate(counter_bytes);
  GpuDevice::zero({counters_.get()}, counter_bytes);
}

bool GpuDevice::takes_epilogue(Op op) const {
  return (op >= Op::matmul && op <= Op::average_pool_grad) || op == Op::pooled_conv ||
         op == Op::scatter_add || op == Op::gather || op == Op::uniform;
}

// A pool's pixels must fill rows of a tile, and none may be computed twice.
bool GpuDevice::joins_pooling(Op joined, const Window& pool) const {
  const auto pixels = static_cast<std::uint64_t>(pool.size[0] * pool.size[1]);
  return joined == Op::pooled_conv && std::has_single_bit(pixels) && pixels <= 16 &&
         pool.span(0) <= pool.strides[0] && pool.span(1) <= pool.strides[1];
}

Graph GpuDevice::lower(Graph graph, Precision precision) const {
  return gpu::lower(graph, [&](Value a, Value b) {
    return driver_->wants_library_product(a.type(), b.type(), precision);
  });
}

Graph GpuDevice::schedule(Graph graph, Precision precision) const {
  return gpu::schedule(graph, driver_->target(), precision);
}

std::unique_ptr<Buffer> GpuDevice::allocate(Index bytes) {
  if (bytes > limits_.buffer_bytes) {
    fail(ErrorKind::memory, "An array of ", bytes / 1000000, " MB is more than the ",
         limits_.buffer_bytes / 1000000, " MB that ", name_,
         " allows. Lower `batch_size`, shrink the model, or use \"cpu\".");
  }
  MemoryPool::Block block = pool_.take(bytes);
  if (block.handle == 0 && reclaim != nullptr) {
    reclaim();
    block = pool_.take(bytes);
  }
  if (block.handle == 0) {
    fail(ErrorKind::memory, "The device ", name_, " has no room for ", ceil_div(bytes, 1000000),
         " MB more: ", memory().free / 1000000, " MB are free, and kiln uses ",
         pool_.used_bytes() / 1000000,
         " MB. Lower `batch_size`, shrink the model, or use \"cpu\".");
  }
  return std::make_unique<GpuBuffer>(pool_, block);
}

void GpuDevice::write(Address to, const void* host, Index bytes) {
  for (Index done = 0; done < bytes; done += staged_bytes) {
    const Index some = std::min(staged_bytes, bytes - done);
    staging_.upload(locate(to, done), some, [&](std::byte* staged) {
      copy_on_host(static_cast<const std::byte*>(host) + done, staged, some);
    });
  }
}

void GpuDevice::write_with(Address to, Index bytes, const std::function<void(std::byte*)>& fill) {
  if (bytes > staged_bytes) return Device::write_with(to, bytes, fill);
  if (bytes > 0) staging_.upload(locate(to), bytes, fill);
}

void GpuDevice::read(Address from, void* host, Index bytes) {
  touch_pages(host, bytes);
  staging_.download(locate(from), bytes, [&](std::span<const std::byte> part, Index start) {
    copy_on_host(part.data(), static_cast<std::byte*>(host) + start, count(part));
  });
}

void GpuDevice::copy(Address from, Address to, Index bytes) {
  if (bytes > 0) driver_->copy(locate(from), locate(to), bytes);
}

void GpuDevice::zero(Address to, Index bytes) {
  if (bytes > 0) driver_->zero(locate(to), bytes);
}

std::shared_ptr<GpuDevice::Code> GpuDevice::code_for(std::string source, Index shared_bytes) {
  source += text("// ", shared_bytes, " bytes of shared memory\n");
  if (codes_.size() % 1024 == 1023)
    std::erase_if(codes_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Code>& known = codes_[source];
  std::shared_ptr<Code> code = known.lock();
  if (!code) known = code = std::make_shared<Code>(Code{std::move(source), shared_bytes, nullptr});
  return code;
}

std::unique_ptr<Kernel> GpuDevice::prepare(std::span<const KernelSpec> specs) {
  auto kernel = std::make_unique<GpuKernel>();
  if (const KernelSpec& spec = specs[0]; spec.node.foreign || spec.node.op == Op::library_product) {
    if (!spec.node.foreign) kernel->call = driver_->library_product(spec);
    kernel->foreign = spec.node.foreign;
    for (const Operand& input : spec.inputs)
      kernel->bound.push_back({count(kernel->bound), input.layout.offset * size_of(input.dtype)});
    kernel->bound.push_back({count(kernel->bound), 0});
    return kernel;
  }
  Generated made = generate(specs, driver_->target());
  const Resources& resources = made.resources;
  if (resources.counters * size_of(DType::i32) > counter_bytes)
    fail(ErrorKind::internal, "A kernel has too many counters.");
  if (resources.shared_peak > driver_->target().shared_bytes)
    fail(ErrorKind::device, "The device ", name_, " has too little shared memory for ",
         name_of(specs[0].node.op), ".");
  kernel->code = code_for(std::move(made.source), resources.shared_peak);
  kernel->blocks = made.blocks;
  kernel->bound = made.bound;
  kernel->pooled = resources.pooled;
  kernel->temporary_bytes = resources.temporary_bytes;
  if (const auto bytes = static_cast<Index>(resources.constants.size()); bytes > 0) {
    kernel->constants = allocate(bytes);
    write({kernel->constants.get()}, resources.constants.data(), bytes);
  }
  return kernel;
}

void GpuDevice::load_missing(const std::vector<Launch>& launches) {
  std::vector<Code*> missing;
  for (const Launch& launch : launches) {
    Code* const code = static_cast<const GpuKernel*>(launch.kernel)->code.get();
    if (code == nullptr || code->module || std::ranges::count(missing, code) > 0) continue;
    if (const auto binary = kernel_cache().find(driver_->compiler() + code->source))
      code->module = driver_->load(*binary, code->shared_bytes);
    if (!code->module) missing.push_back(code);
  }
  if (missing.empty()) return;
  std::ranges::stable_sort(missing, std::greater(),
                           [](const Code* code) { return code->source.size(); });
  std::vector<std::string> binaries(missing.size());
  std::atomic<int> next{0};
  parallel(tasks_for(count(missing), 1), [&](int /*task*/) {
    for (int i = next++; i < count(missing); i = next++)
      binaries[i] = driver_->compile(missing[i]->source);
  });
  for (int i = 0; i < count(missing); ++i) {
    missing[i]->module = driver_->load(binaries[i], missing[i]->shared_bytes);
    if (!missing[i]->module)
      fail(ErrorKind::device, "The driver of ", name_, " refused a kernel from ",
           driver_->compiler(), ". Update the driver.");
    kernel_cache().store(driver_->compiler() + missing[i]->source, binaries[i]);
  }
  kernel_cache().trim();
}

Dispatch GpuDevice::dispatch_for(const Launch& launch, const GpuSequence& sequence) {
  const auto& kernel = *static_cast<const GpuKernel*>(launch.kernel);
  Dispatch dispatch{nullptr, kernel.blocks, 0, {}, &kernel.call};
  if (kernel.code)
    dispatch = {kernel.code->module.get(), kernel.blocks, kernel.code->shared_bytes, {}};
  for (const auto& [binding, offset] : kernel.bound)
    dispatch.parameters.push_back(locate(launch.bindings[binding].address, offset));
  const std::array pools{sequence.temporary.get(), counters_.get(), kernel.constants.get()};
  for (const auto& [pool, offset] : kernel.pooled)
    dispatch.parameters.push_back(locate({pools.at(static_cast<int>(pool)), offset}));
  return dispatch;
}

std::unique_ptr<Sequence> GpuDevice::record(std::vector<Launch> launches,
                                            bool /*flush_denormals*/) {
  load_missing(launches);
  auto sequence = std::make_unique<GpuSequence>();
  sequence->launches = count(launches);
  Index temporary_bytes = 0;
  for (const Launch& launch : launches)
    temporary_bytes =
        std::max(temporary_bytes, static_cast<const GpuKernel*>(launch.kernel)->temporary_bytes);
  if (temporary_bytes > 0) sequence->temporary = allocate(temporary_bytes);
  std::vector<Dispatch> dispatches;
  for (Launch& launch : launches) {
    if (static_cast<const GpuKernel*>(launch.kernel)->foreign) {
      sequence->parts.push_back(
          {driver_->record(std::exchange(dispatches, {})), std::move(launch)});
    } else {
      dispatches.push_back(dispatch_for(launch, *sequence));
    }
  }
  sequence->parts.push_back({driver_->record(std::move(dispatches)), {}});
  return sequence;
}

void GpuDevice::run_on_host(const Launch& launch) {
  const auto& kernel = *static_cast<const GpuKernel*>(launch.kernel);
  std::vector<HostMemory> copies;
  std::vector<void*> pointers;
  for (const auto& [index, offset] : kernel.bound) {
    const Binding& binding = launch.bindings[index];
    std::byte* const data = copies.emplace_back(binding.bytes).data();
    if (!binding.written) read(binding.address, data, binding.bytes);
    pointers.push_back(data + offset);
  }
  // Small matrices are done sooner where they now are.
  const bool large = launch.bindings[0].bytes >= 1 << 20;
  if (large && !solver_) solver_ = driver_->make_solver(*this);
  kernel.foreign->run(pointers.data(), large ? solver_.get() : nullptr);
  write(launch.bindings.back().address, pointers.back(), launch.bindings.back().bytes);
}

void GpuDevice::submit(const Sequence& recorded) {
  const auto& sequence = static_cast<const GpuSequence&>(recorded);
  launch_count_ += sequence.launches;
  for (const auto& [recording, foreign] : sequence.parts) {
    driver_->submit(*recording);
    if (foreign.kernel != nullptr) run_on_host(foreign);
  }
}

}  // namespace kiln::gpu
