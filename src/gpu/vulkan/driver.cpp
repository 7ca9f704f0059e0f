#include <bit>

#include "core/error.h"
#include "gpu/forks.h"
#include "gpu/vulkan/blocks.h"
#include "gpu/vulkan/pipelines.h"
#include "gpu/vulkan/queue.h"
#include "gpu/vulkan/vulkan.h"

namespace kiln::gpu::vulkan {
namespace {

// The most that one command can write.
constexpr Index table_bytes = 65536;

Block needed(Block block) {
  if (block.buffer == nullptr) check(no_device_memory, "starting");
  return block;
}

const Block& block_of(Location location) { return *std::bit_cast<const Block*>(location.block); }

Target target_for(const Physical& device) {
  const Index known =
      device.nvidia.processors + device.amd.engines * device.amd.arrays * device.amd.units;
  // A shader's subgroups may be as small as the device's smallest.
  const Index subgroup = device.subgroups.least > 0 ? device.subgroups.least
                                                    : std::min<Count>(device.later.subgroup, 4);
  const bool shuffles = device.subgroups_can(subgroup_shuffle) && !is_switched_off("subgroups");
  const Count* const matrix = device.matrix.extents;
  // The dialect keeps arrays of integers apart.
  const Index shared = std::min<Index>(device.properties.shared_bytes, 64 << 10) - 4096;
  return {.dialect = dialect,
          .processors = known > 0 ? known : (device.properties.kind == discrete_gpu ? 32 : 8),
          .shared_bytes = shared,
          .processor_shared_bytes = 2 * shared,
          .parameters = 256,
          .subgroup = shuffles ? subgroup : 1,
          .cooperation = {matrix[0], matrix[1], matrix[2], device.later.subgroup},
          .byte_dots = device.extensions.contains(dot_extension)};
}

class VulkanDriver : public Driver {
 public:
  explicit VulkanDriver(const Physical& physical)
      : physical_(physical),
        target_(target_for(physical)),
        queue_(physical),
        pipelines_(queue_.device()),
        blocks_(physical, queue_.device()),
        table_(needed(blocks_.for_kernels(table_bytes))) {}

  const Target& target() const override { return target_; }
  Handles handles() override { return {queue_.device(), &queue_}; }

  MemoryFigures memory(Index in_use) override {
    refuse_forks();
    return physical_.memory_figures(in_use);
  }
  std::uint64_t allocate(Index bytes) override {
    const Block block = blocks_.for_kernels(bytes);
    return block.buffer == nullptr ? 0 : std::bit_cast<std::uint64_t>(new Block(block));
  }
  void release(std::uint64_t handle) noexcept override {
    const std::unique_ptr<Block> block(std::bit_cast<Block*>(handle));
    try {
      queue_.synchronize();
      blocks_.destroy(*block);
    } catch (const Error&) {
      // A lost device, or the parent's, has nothing to give back.
    }
  }

  std::byte* reach(Location place) override {
    if (block_of(place).mapped == nullptr) return nullptr;
    add_barrier(queue_.next_commands(), true);
    queue_.synchronize();
    return block_of(place).mapped + place.offset;
  }
  std::byte* pin(Index bytes) override {
    pinned_ = needed(blocks_.for_staging(bytes));
    return pinned_.mapped;
  }
  void send(const std::byte* from, Location to, Index bytes) override {
    transfer(pinned_, from - pinned_.mapped, block_of(to), to.offset, bytes);
  }
  void receive(Location from, std::byte* to, Index bytes) override {
    transfer(block_of(from), from.offset, pinned_, to - pinned_.mapped, bytes);
  }
  void mark(int which) override { queue_.mark(which); }
  void wait_for(int which) override { queue_.wait_for(which); }
  void copy(Location from, Location to, Index bytes) override {
    transfer(block_of(from), from.offset, block_of(to), to.offset, bytes);
  }
  void zero(Location to, Index bytes) override {
    Handle commands = queue_.next_commands();
    api().vkCmdFillBuffer(commands, block_of(to).buffer, to.offset, bytes, 0);
    add_barrier(commands);
  }

  std::string compiler() const override {
    const Properties& device = physical_.properties;
    return text("Vulkan driver ", device.driver_version, " for ", device.name);
  }
  std::string compile(const std::string& source) const override {
    refuse_forks();
    return pipelines_.compile(source);
  }
  std::unique_ptr<Module> load(const std::string& binary, Index /*shared_bytes*/) override {
    refuse_forks();
    return std::make_unique<Loaded>(queue_, pipelines_.load(binary));
  }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    Handle commands = queue_.record([&](Handle to) {
      for (std::span<const Dispatch> rest = dispatches; !rest.empty();)
        rest = rest.subspan(add_some(to, rest));
    });
    return std::make_unique<Recorded>(queue_, commands, count(dispatches));
  }
  void submit(Recording& recording) override {
    const auto& recorded = static_cast<Recorded&>(recording);
    queue_.run(recorded.commands, recorded.launches);
  }
  void synchronize() override { queue_.synchronize(); }

 private:
  struct Loaded : Module {
    Loaded(Queue& queue, Handle pipeline) : queue(queue), pipeline(pipeline) {}
    ~Loaded() override {
      queue.when_idle([device = queue.device(), unused = pipeline] {
        api().vkDestroyPipeline(device, unused, nullptr);
      });
    }
    Queue& queue;
    Handle pipeline;
  };
  struct Recorded : Recording {
    Recorded(Queue& queue, Handle commands, Index launches)
        : queue(queue), commands(commands), launches(launches) {}
    ~Recorded() override { queue.discard(commands); }
    Queue& queue;
    Handle commands;
    Index launches;
  };

  void transfer(const Block& from, Bytes from_offset, const Block& to, Bytes to_offset,
                Bytes bytes) {
    Handle commands = queue_.next_commands();
    const Region region{from_offset, to_offset, bytes};
    api().vkCmdCopyBuffer(commands, from.buffer, to.buffer, 1, &region);
    add_barrier(commands, &to == &pinned_);
  }

  // Adds as many dispatches as one table of addresses can serve, and returns their number.
  int add_some(Handle commands, std::span<const Dispatch> dispatches) const {
    std::vector<Bytes> table;
    std::vector<std::vector<Bytes>> pushed;
    for (const Dispatch& dispatch : dispatches) {
      if ((count(table) + count(dispatch.parameters)) * Index{sizeof(Bytes)} > table_bytes) break;
      std::vector<Bytes>& own = pushed.emplace_back();
      const bool fits = count(dispatch.parameters) <= pushed_parameters;
      if (!fits) own.push_back(table_.address + table.size() * sizeof(Bytes));
      for (const Location& location : dispatch.parameters)
        (fits ? own : table).push_back(block_of(location).address + location.offset);
      own.resize(pushed_parameters);
    }
    const Api& vk = api();
    if (!table.empty()) {
      vk.vkCmdUpdateBuffer(commands, table_.buffer, 0, table.size() * sizeof(Bytes), table.data());
      add_barrier(commands);
    }
    for (int i = 0; i < count(pushed); ++i) {
      const Index blocks = dispatches[i].blocks;
      vk.vkCmdBindPipeline(commands, compute_pipeline,
                           static_cast<const Loaded*>(dispatches[i].module)->pipeline);
      vk.vkCmdPushConstants(commands, pipelines_.layout(), compute_stage, 0,
                            pushed_parameters * sizeof(Bytes), pushed[i].data());
      vk.vkCmdDispatch(commands, std::min(blocks, grid_width), ceil_div(blocks, grid_width), 1);
      if (i + 1 < count(pushed)) add_kernel_barrier(commands);
    }
    add_barrier(commands);
    return count(pushed);
  }

  const Physical& physical_;
  Target target_;
  Queue queue_;
  Pipelines pipelines_;
  Blocks blocks_;
  Block table_;
  Block pinned_;
};

}  // namespace

void* buffer_at(Location location) { return block_of(location).buffer; }

std::unique_ptr<Driver> open(int index) { return std::make_unique<VulkanDriver>(physical(index)); }

}  // namespace kiln::gpu::vulkan
