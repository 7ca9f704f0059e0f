#include "gpu/vulkan/pipelines.h"

#include <cstring>

#include "core/error.h"
#include "gpu/vulkan/vulkan.h"

namespace kiln::gpu::vulkan {

Pipelines::Pipelines(Handle device)
    : device_(device),
      compiler_(api().shaderc_compiler_initialize()),
      options_(api().shaderc_compile_options_initialize()) {
  if (compiler_ == nullptr || options_ == nullptr)
    fail(ErrorKind::memory, "shaderc could not start.");
  api().shaderc_compile_options_set_target_env(options_, vulkan_environment, version_1_2);
  const PushRange range{compute_stage, 0, pushed_parameters * sizeof(Bytes)};
  const NewLayout layout{.range_count = 1, .ranges = &range};
  check(api().vkCreatePipelineLayout(device, &layout, nullptr, &layout_), "starting");
}

Handle Pipelines::create(std::string_view code, std::string& cached) const {
  const Api& vk = api();
  std::vector<Count> words(code.size() / sizeof(Count));
  std::memcpy(words.data(), code.data(), code.size());
  const NewShader shader{.bytes = code.size(), .code = words.data()};
  const NewCache contents{.bytes = cached.size(), .data = cached.data()};
  NewPipeline wanted{.stage = {.stage = compute_stage, .name = "main"}, .layout = layout_};
  if (code.find("SPV_KHR_cooperative_matrix") != std::string_view::npos)
    wanted.stage.flags = full_subgroups;
  Handle cache = nullptr;
  Handle pipeline = nullptr;
  Size size = 0;
  Status status = vk.vkCreateShaderModule(device_, &shader, nullptr, &wanted.stage.shader);
  if (status == 0) status = vk.vkCreatePipelineCache(device_, &contents, nullptr, &cache);
  if (status == 0)
    status = vk.vkCreateComputePipelines(device_, cache, 1, &wanted, nullptr, &pipeline);
  if (status == 0 && vk.vkGetPipelineCacheData(device_, cache, &size, nullptr) == 0) {
    cached.resize(size);
    vk.vkGetPipelineCacheData(device_, cache, &size, cached.data());
    cached.resize(size);
  }
  vk.vkDestroyPipelineCache(device_, cache, nullptr);
  vk.vkDestroyShaderModule(device_, wanted.stage.shader, nullptr);
  check(status, "compiling a kernel");
  return pipeline;
}

std::string Pipelines::compile(const std::string& source) const {
  const Api& shaderc = api();
  const std::unique_ptr<void, void (*)(Handle)> result(
      shaderc.shaderc_compile_into_spv(compiler_, source.data(), source.size(), compute_shader,
                                       "kiln", "main", options_),
      shaderc.shaderc_result_release);
  if (!result) fail(ErrorKind::memory, "shaderc could not start.");
  if (shaderc.shaderc_result_get_compilation_status(result.get()) != 0)
    fail(ErrorKind::device, "shaderc could not compile a kernel: ",
         shaderc.shaderc_result_get_error_message(result.get()));
  const std::string_view code(shaderc.shaderc_result_get_bytes(result.get()),
                              shaderc.shaderc_result_get_length(result.get()));
  std::string cached;
  api().vkDestroyPipeline(device_, create(code, cached), nullptr);
  return text(code.size(), "\n", code, cached);
}

Handle Pipelines::load(const std::string& binary) const {
  const Size start = binary.find('\n') + 1;
  const Size size = std::stoul(binary);
  std::string cached = binary.substr(start + size);
  return create(std::string_view(binary).substr(start, size), cached);
}

}  // namespace kiln::gpu::vulkan
