// A binary is SPIR-V. Users' shaders reach their buffers through descriptors, unlike the engine's.
#include "gpu/vulkan/vulkan.h"

#include <cstring>

#include "core/error.h"
#include "gpu/vulkan/queue.h"
#include "kernels/backend.h"

namespace kiln::kernels {
namespace {

namespace vk = gpu::vulkan;

// Each launch takes a descriptor set. When these run out, the queue is waited for.
constexpr vk::Count sets_in_pool = 256;

class VulkanEntry : public Entry {
 public:
  explicit VulkanEntry(Site site)
      : queue_(*static_cast<vk::Queue*>(site.device.driver().handles().queue)),
        physical_(vk::physical(site.index)) {}
  ~VulkanEntry() override {
    queue_.when_idle([device = queue_.device(), made = made_] {
      vk::api().vkDestroyPipeline(device, made.pipeline, nullptr);
      vk::api().vkDestroyPipelineLayout(device, made.layout, nullptr);
      vk::api().vkDestroyDescriptorPool(device, made.pool, nullptr);
      vk::api().vkDestroyDescriptorSetLayout(device, made.set_layout, nullptr);
    });
  }

  void create(std::span<const vk::Count> code, const Signature& signature) {
    const vk::Properties& has = physical_.properties;
    limits = {.threads = has.threads,
              .threads_along = {has.threads_along[0], has.threads_along[1], has.threads_along[2]},
              .groups = {has.grid[0], has.grid[1], has.grid[2]},
              .required = signature.group,
              .array_bytes = has.bound_bytes};
    if (const Extents& group = signature.group; group[0] * group[1] * group[2] > has.threads)
      fail(ErrorKind::argument, "The shader's work group has more than the ", has.threads,
           " items that the device allows.");
    create_layouts(signature.parameters);
    const vk::Api& api = vk::api();
    const vk::NewShader shader{.bytes = code.size_bytes(), .code = code.data()};
    vk::NewPipeline wanted{.stage = {.stage = vk::compute_stage, .name = "main"},
                           .layout = made_.layout};
    vk::check(api.vkCreateShaderModule(queue_.device(), &shader, nullptr, &wanted.stage.shader),
              "compiling a kernel");
    const vk::Status status = api.vkCreateComputePipelines(queue_.device(), nullptr, 1, &wanted,
                                                           nullptr, &made_.pipeline);
    api.vkDestroyShaderModule(queue_.device(), wanted.stage.shader, nullptr);
    vk::check(status, "compiling a kernel");
  }

  void launch(std::span<const Parameter> parameters, std::span<const Argument> arguments,
              const WorkSize& size) override {
    const vk::Api& api = vk::api();
    vk::Handle set = next_set();
    for (int i = 0; i < count(parameters); ++i) {
      const Parameter& parameter = parameters[i];
      if (parameter.kind == Parameter::Kind::scalar) {
        std::memcpy(&pushed_.at(parameter.place), arguments[i].value.data(),
                    parameter.lanes * size_of(parameter.element));
        continue;
      }
      // A range can't be empty, and one byte holds no element.
      const vk::BufferRange range{vk::buffer_at(gpu::locate({arguments[i].buffer})), 0,
                                  std::max<vk::Bytes>(arguments[i].bytes, 1)};
      const vk::SetWrite write{.set = set,
                               .binding = static_cast<vk::Count>(parameter.place),
                               .count = 1,
                               .kind = vk::storage_descriptor,
                               .buffers = &range};
      api.vkUpdateDescriptorSets(queue_.device(), 1, &write, 0, nullptr);
    }
    vk::Handle commands = queue_.next_commands();
    api.vkCmdBindPipeline(commands, vk::compute_pipeline, made_.pipeline);
    api.vkCmdBindDescriptorSets(commands, vk::compute_pipeline, made_.layout, 0, 1, &set, 0,
                                nullptr);
    if (!pushed_.empty())
      api.vkCmdPushConstants(commands, made_.layout, vk::compute_stage, 0, pushed_.size(),
                             pushed_.data());
    const auto groups = [&](int axis) {
      return ceil_div(size.global.at(axis), size.local.at(axis));
    };
    api.vkCmdDispatch(commands, groups(0), groups(1), groups(2));
    vk::add_barrier(commands);
  }

 private:
  void create_layouts(std::span<const Parameter> parameters) {
    std::vector<vk::SetBinding> bindings;
    for (const Parameter& parameter : parameters) {
      const auto place = static_cast<vk::Count>(parameter.place);
      if (parameter.element == Element::f64 && !physical_.has_doubles)
        fail(ErrorKind::type, "The device has no doubles for ", parameter.label, ".");
      if (parameter.kind == Parameter::Kind::scalar) {
        pushed_.resize(place + parameter.lanes * size_of(parameter.element));
      } else if (!bindings.empty() && bindings.back().binding == place) {
        fail(ErrorKind::argument, parameter.label, " needs a binding of its own.");
      } else {
        bindings.push_back({place, vk::storage_descriptor, 1, vk::compute_stage, nullptr});
      }
    }
    if (pushed_.size() > physical_.properties.pushed_bytes)
      fail(ErrorKind::argument, "The push constants take ", pushed_.size(),
           " bytes, and the device allows ", physical_.properties.pushed_bytes, ".");
    const vk::Api& api = vk::api();
    vk::Handle device = queue_.device();
    const auto arrays = static_cast<vk::Count>(bindings.size());
    const vk::NewSetLayout set{.count = arrays, .bindings = bindings.data()};
    vk::check(api.vkCreateDescriptorSetLayout(device, &set, nullptr, &made_.set_layout), "loading");
    const vk::PoolSize room{vk::storage_descriptor, sets_in_pool * std::max(arrays, 1U)};
    const vk::NewSetPool pool{.sets = sets_in_pool, .size_count = 1, .sizes = &room};
    vk::check(api.vkCreateDescriptorPool(device, &pool, nullptr, &made_.pool), "loading");
    const vk::PushRange range{vk::compute_stage, 0, static_cast<vk::Count>(pushed_.size())};
    const vk::NewLayout layout{.set_count = 1,
                               .sets = &made_.set_layout,
                               .range_count = pushed_.empty() ? 0U : 1U,
                               .ranges = &range};
    vk::check(api.vkCreatePipelineLayout(device, &layout, nullptr, &made_.layout), "loading");
  }

  vk::Handle next_set() {
    if (sets_used_ == sets_in_pool) {
      queue_.synchronize();
      vk::check(vk::api().vkResetDescriptorPool(queue_.device(), made_.pool, 0), "launching");
      sets_used_ = 0;
    }
    const vk::NewSets one{.pool = made_.pool, .count = 1, .layouts = &made_.set_layout};
    vk::Handle set = nullptr;
    vk::check(vk::api().vkAllocateDescriptorSets(queue_.device(), &one, &set), "launching");
    ++sets_used_;
    return set;
  }

  vk::Queue& queue_;
  const vk::Physical& physical_;
  struct {
    vk::Handle set_layout, pool, layout, pipeline;
  } made_{};
  std::vector<std::byte> pushed_;
  vk::Count sets_used_ = 0;
};

class VulkanBinary : public Binary {
 public:
  VulkanBinary(Site site, const std::string& bytes)
      : site_(site), code_(bytes.size() / sizeof(vk::Count)) {
    std::memcpy(code_.data(), bytes.data(), bytes.size());
  }

  std::optional<Signature> signature() const override { return spirv_signature(code_); }
  std::unique_ptr<Entry> entry(const std::string& name) override {
    const Signature found = spirv_signature(code_);
    if (name != found.name) return nullptr;
    auto made = std::make_unique<VulkanEntry>(site_);
    if (found.problem.empty()) made->create(code_, found);
    return made;
  }

 private:
  Site site_;
  std::vector<vk::Count> code_;
};

std::string compile_glsl(Site /*site*/, const std::string& source, const BuildOptions& given) {
  if (!given.flags.empty()) fail(ErrorKind::argument, "GLSL takes no compiler options.");
  const vk::Api& shaderc = vk::api();
  static const vk::Handle compiler = shaderc.shaderc_compiler_initialize();
  static const vk::Handle options = shaderc.shaderc_compile_options_initialize();
  if (compiler == nullptr || options == nullptr)
    fail(ErrorKind::memory, "shaderc could not start.");
  shaderc.shaderc_compile_options_set_target_env(options, vk::vulkan_environment, vk::version_1_2);
  const std::unique_ptr<void, void (*)(vk::Handle)> result(
      shaderc.shaderc_compile_into_spv(compiler, source.data(), source.size(), vk::compute_shader,
                                       "source", "main", options),
      shaderc.shaderc_result_release);
  if (!result) fail(ErrorKind::memory, "shaderc could not start.");
  if (shaderc.shaderc_result_get_compilation_status(result.get()) != 0)
    fail_to_compile(shaderc.shaderc_result_get_error_message(result.get()));
  return {shaderc.shaderc_result_get_bytes(result.get()),
          shaderc.shaderc_result_get_length(result.get())};
}

std::unique_ptr<Binary> load_spirv(Site site, const std::string& binary) {
  return std::make_unique<VulkanBinary>(site, binary);
}

}  // namespace

const Backend vulkan_backend{"vulkan", compile_glsl, load_spirv};

}  // namespace kiln::kernels
