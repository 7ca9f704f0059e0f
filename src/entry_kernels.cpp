// Entry points for users' kernels: ardea's calls, and the functions that kiln_kernel() makes.
#include "gpu/cuda/api.h"
#include "gpu/cuda/cuda.h"
#include "gpu/forks.h"
#include "gpu/opencl/api.h"
#include "gpu/opencl/opencl.h"
#include "r/kernel_gradient.h"

using namespace kiln;
using namespace cpp11::literals;

namespace {

using kernels::Language;

constexpr std::array language_names{"opencl", "cuda", "glsl"};

Language language_named(const std::string& name) {
  return static_cast<Language>(std::ranges::find(language_names, name) - language_names.begin());
}

// Users' contexts on one device share a driver, but each has its own programs.
struct UserContext {
  kernels::Context& context;
};

template <class T>
std::shared_ptr<T> held_by(SEXP handle, const char* tag, const char* argument) {
  if (TYPEOF(handle) != EXTPTRSXP || R_ExternalPtrTag(handle) != Rf_install(tag))
    fail(ErrorKind::argument, "`", argument, "` must be a ", tag, ".");
  if (R_ExternalPtrAddr(handle) == nullptr)
    fail(ErrorKind::argument, "`", argument, "` is stale: this ", tag,
         " was saved, or came from another process. Make it again.");
  return std::static_pointer_cast<T>(r::handle_contents(handle, tag));
}

kernels::Context& user_context(SEXP handle, const std::string& framework, const char* argument) {
  kernels::Context& context = held_by<UserContext>(handle, "kernel context", argument)->context;
  if (context.language() != language_named(framework))
    fail(ErrorKind::argument, "`", argument, "` is for \"", context.backend().name,
         "\", not for \"", framework, "\".");
  if (context.is_lost())
    fail(ErrorKind::device, "`", argument, "` is stale: a kernel faulted in it. Make it again.");
  return context;
}

// The handle of a program or a kernel keeps that of its context.
void check_owner(SEXP handle, SEXP context, const char* argument, const char* context_argument) {
  if (R_ExternalPtrProtected(handle) != context)
    fail(ErrorKind::argument, "`", argument, "` was made in another context than `",
         context_argument, "`.");
}

std::string setting_in(SEXP state, const char* name) {
  return r::word(r::variable(state, Rf_install(name)));
}

std::shared_ptr<kernels::Program> program_for(SEXP state, bool for_tensors) {
  kernels::Context& apart = kernels::Context::apart(language_named(setting_in(state, "language")),
                                                    setting_in(state, "device"));
  return std::make_shared<kernels::Program>(
      for_tensors ? apart.with_tensors() : apart, setting_in(state, "source"),
      kernels::BuildOptions{
          setting_in(state, "folder"),
          cpp11::as_cpp<std::vector<std::string>>(r::variable(state, Rf_install("options")))});
}

// A kernel's state is an environment with its source. It is built for either context when it is
// first needed there, and again after it was saved or the context was lost.
std::shared_ptr<kernels::Function> function_for(SEXP state, bool for_tensors) {
  static const std::array symbols{Rf_install("apart"), Rf_install("with_tensors")};
  SEXP symbol = symbols.at(for_tensors ? 1 : 0);
  if (SEXP handle = r::variable(state, symbol);
      TYPEOF(handle) == EXTPTRSXP && R_ExternalPtrAddr(handle) != nullptr) {
    auto function = std::static_pointer_cast<kernels::Function>(
        *static_cast<std::shared_ptr<void>*>(R_ExternalPtrAddr(handle)));
    if (!function->context().is_lost()) return function;
  }
  auto function = program_for(state, for_tensors)->function(setting_in(state, "name"));
  Rf_defineVar(symbol, r::make_handle(function, "kernel"), state);
  return function;
}

// `chosen` has the numbers of the parameters to return, from 1, and their names.
SEXP call_kernel(SEXP state, SEXP given, SEXP chosen, kernels::WorkSize size, bool has_global,
                 SEXP tape) {
  bool for_tensors = false;
  for (R_xlen_t i = 0; i < Rf_xlength(given); ++i)
    for_tensors |= r::tensor_environment(VECTOR_ELT(given, i)) != nullptr;
  const std::shared_ptr<kernels::Function> function = function_for(state, for_tensors);
  const std::span<const kernels::Parameter> parameters = function->parameters();
  const std::span outputs(INTEGER(chosen), Rf_xlength(chosen));
  if (count(parameters) != Rf_length(given))
    fail(ErrorKind::argument, "The kernel's parameters have changed. Call `kiln_kernel()` again.");
  return function->watching([&] {
    const r::KernelArguments arguments(*function, parameters, given);
    if (!has_global) {
      if (outputs.empty()) fail(ErrorKind::argument, "With no output, `.global` must be given.");
      size.global[0] = arguments.length(outputs[0] - 1) / parameters[outputs[0] - 1].lanes;
    }
    function->launch(
        parameters, arguments.arguments(),
        function->checked(size, parameters, arguments.arguments(), {"`.global`", "`.local`"}));
    const cpp11::sexp results = Rf_allocVector(VECSXP, count(outputs));
    Rf_setAttrib(results, R_NamesSymbol, Rf_getAttrib(chosen, R_NamesSymbol));
    std::vector<SEXP> tensors(parameters.size());
    for (int i = 0; i < count(outputs); ++i) {
      const int place = outputs[i] - 1;
      if (for_tensors && is_float(parameters[place].element)) {
        SET_VECTOR_ELT(results, i, tensors[place] = arguments.as_tensor(place));
      } else {
        SET_VECTOR_ELT(results, i, arguments.as_vector(place, true));
      }
    }
    if (!for_tensors && outputs.empty()) function->context().device().synchronize();
    if (for_tensors && tape != R_NilValue) {
      r::record_kernel(tape, {*function, arguments, size, given, tensors}, [&] {
        SEXP gradient = r::variable(state, Rf_install("gradient"));
        return gradient == R_NilValue ? nullptr : function_for(gradient, true);
      });
    }
    return static_cast<SEXP>(results);
  });
}

cpp11::list opencl_details(int index) {
  namespace cl = gpu::opencl;
  cl::Handle device = cl::api().devices.at(index);
  auto* const platform = cl::number_of<cl::Handle>(device, cl::device_platform);
  const auto platform_text = [&](int property) {
    std::array<char, 1024> words{};
    cl::api().clGetPlatformInfo(platform, property, words.size() - 1, words.data(), nullptr);
    return std::string(words.data());
  };
  const auto real = [&](int property) {
    return static_cast<double>(cl::number_of<Index>(device, property));
  };
  std::array<cl::Size, 16> along{};
  cl::api().clGetDeviceInfo(device, cl::threads_along, sizeof along, along.data(), nullptr);
  std::vector<cl::Handle> platforms(256);
  cl::api().clGetPlatformIDs(platforms.size(), platforms.data(), nullptr);
  return cpp11::writable::list(
      {"vendor"_nm = cl::text_of(device, cl::device_vendor),
       "version"_nm = cl::text_of(device, cl::device_version),
       "driver_version"_nm = cl::text_of(device, cl::driver_version),
       "platform_index"_nm =
           static_cast<int>(std::ranges::find(platforms, platform) - platforms.begin()),
       "platform_name"_nm = platform_text(cl::platform_name),
       "platform_vendor"_nm = platform_text(cl::platform_vendor),
       "max_compute_units"_nm =
           static_cast<int>(cl::number_of<cl::Count>(device, cl::compute_units)),
       "max_work_group_size"_nm = real(cl::most_threads),
       "local_mem_size"_nm = real(cl::local_bytes), "global_mem_size"_nm = real(cl::memory_bytes),
       "max_mem_alloc_size"_nm = real(cl::largest_buffer),
       "max_work_item_sizes"_nm = std::vector<double>(along.begin(), along.begin() + 3),
       "extensions"_nm = cl::text_of(device, cl::device_extensions)});
}

cpp11::list cuda_details(int index, Index bytes) {
  namespace cu = gpu::cuda;
  int device = 0;
  cu::check(cu::api().cuDeviceGet(&device, index), "listing devices");
  const auto attribute = [&](int which) {
    int value = 0;
    cu::check(cu::api().cuDeviceGetAttribute(&value, which, device), "listing devices");
    return value;
  };
  const int driver = cu::api().driver_version;
  return cpp11::writable::list({"vendor"_nm = "NVIDIA", "device_index"_nm = index,
                                "compute_capability_major"_nm = attribute(cu::capability_major),
                                "compute_capability_minor"_nm = attribute(cu::capability_minor),
                                "driver_version"_nm = text(driver / 1000, ".", driver % 1000 / 10),
                                "multiprocessor_count"_nm = attribute(cu::processor_count),
                                "max_threads_per_block"_nm = 1024, "warp_size"_nm = 32,
                                "total_global_mem_bytes"_nm = static_cast<double>(bytes)});
}

}  // namespace

// For "opencl" or "cuda": whether its driver loads, why it has no device, and its devices.
[[cpp11::register]] cpp11::list cpp_survey(std::string framework) {
  return r::guarded([&]() -> cpp11::list {
    const bool is_cuda = framework == "cuda";
    const gpu::Survey found = gpu::forked()
                                  ? gpu::Survey{{}, gpu::fork_advice}
                                  : (is_cuda ? gpu::cuda::survey() : gpu::opencl::survey());
    constexpr std::array kinds{"discrete", "integrated", "software"};
    cpp11::writable::list devices;
    for (int i = 0; i < count(found.devices); ++i) {
      const gpu::Description& each = found.devices[i];
      devices.push_back(cpp11::writable::list(
          {"device"_nm = text(framework, ":", i), "name"_nm = each.model,
           "kind"_nm = kinds.at(static_cast<int>(each.kind)), "index"_nm = i,
           "type"_nm = each.kind == gpu::Description::Kind::software ? "CPU" : "GPU",
           "problem"_nm = each.problem,
           "details"_nm = is_cuda ? cuda_details(i, each.memory_bytes) : opencl_details(i)}));
    }
    const bool loads =
        !gpu::forked() &&
        (is_cuda ? gpu::cuda::load_driver().empty() && gpu::cuda::load_compiler().empty()
                 : gpu::opencl::api().clEnqueueNDRangeKernel != nullptr);
    return cpp11::writable::list({"loads"_nm = loads, "devices"_nm = devices,
                                  "problem"_nm = devices.empty() ? found.problem : ""});
  });
}

[[cpp11::register]] std::string cpp_kernel_language(const std::string& source) {
  return language_names.at(static_cast<int>(kernels::language_of(source)));
}

[[cpp11::register]] std::string cpp_join_sources(std::vector<std::string> names,
                                                 std::vector<std::string> sources,
                                                 const std::string& language) {
  std::vector<kernels::Piece> pieces;
  pieces.reserve(names.size());
  for (int i = 0; i < count(names); ++i) pieces.push_back({names[i], sources.at(i)});
  return kernels::join_pieces(std::move(pieces), language_named(language));
}

[[cpp11::register]] SEXP cpp_kernel_context(std::string framework, std::string device) {
  return r::guarded([&]() -> SEXP {
    kernels::Context& context = kernels::Context::apart(language_named(framework), device);
    return r::make_handle(std::make_shared<UserContext>(UserContext{context}), "kernel context");
  });
}

// The handle, and the PTX if there is any. With `is_ptx`, that is what `source` is.
[[cpp11::register]] cpp11::list cpp_kernel_program(std::string framework, SEXP context,
                                                   std::string source, std::string folder,
                                                   std::vector<std::string> flags, bool is_ptx) {
  return r::guarded([&]() -> cpp11::list {
    kernels::Context& own = user_context(context, framework, "context");
    const auto program =
        is_ptx
            ? std::make_shared<kernels::Program>(own, kernels::Program::Ptx{source})
            : std::make_shared<kernels::Program>(own, source, kernels::BuildOptions{folder, flags});
    return cpp11::writable::list({"handle"_nm = r::make_handle(program, "kernel program", context),
                                  "ptx"_nm = program->ptx()});
  });
}

// `context` may be NULL.
[[cpp11::register]] SEXP cpp_kernel_pointer(std::string framework, SEXP program, SEXP context,
                                            std::string name) {
  return r::guarded([&]() -> SEXP {
    const auto own = held_by<kernels::Program>(program, "kernel program", "program");
    SEXP owner = R_ExternalPtrProtected(program);
    user_context(owner, framework, "program");
    if (context != R_NilValue) {
      user_context(context, framework, "context");
      check_owner(program, context, "program", "context");
    }
    return r::make_handle(own->function(name), "kernel pointer", owner);
  });
}

[[cpp11::register]] SEXP cpp_simple_launch(std::string framework, SEXP context, SEXP kernel,
                                           std::vector<std::string> types, SEXP given, SEXP global,
                                           SEXP local, int group_items) {
  return r::guarded([&] {
    user_context(context, framework, "context_ptr");
    const auto function = held_by<kernels::Function>(kernel, "kernel pointer", "kernel_ptr");
    check_owner(kernel, context, "kernel_ptr", "context_ptr");
    std::vector<kernels::Element> elements;
    std::vector<Index> lengths;
    for (SEXP argument : r::elements(given)) {
      const std::string& type = types.at(elements.size());
      const std::optional<kernels::Element> element = kernels::element_named(type);
      if (!element)
        fail(ErrorKind::argument, "`arg_types[", elements.size() + 1, "]` is \"", type,
             "\". Use double, float, long, int, short or char, or one of the last four after a u.");
      elements.push_back(*element);
      lengths.push_back(r::length_of_argument(argument));
    }
    const std::vector<kernels::Parameter> parameters = function->parameters_as(elements, lengths);
    if (parameters.empty() || !parameters[0].written)
      fail(ErrorKind::argument, "The first parameter of `", function->name(),
           "` is returned, so it must be an array that the kernel may write. Use `kiln_kernel()` "
           "for other kernels.");
    const kernels::SizeNames names{"`problem_dims`", "`group_dims`"};
    kernels::WorkSize size = r::work_size_from(global, local, names);
    size.group_items = group_items;
    // ardea rounds up to whole groups in OpenCL too.
    for (int axis = 0; axis < 3 && local != R_NilValue; ++axis)
      size.global.at(axis) = round_up(size.global.at(axis), size.local.at(axis));
    return function->watching([&] {
      const r::KernelArguments arguments(*function, parameters, given);
      function->launch(parameters, arguments.arguments(),
                       function->checked(size, parameters, arguments.arguments(), names));
      return arguments.as_vector(0, false);
    });
  });
}

[[cpp11::register]] std::vector<std::string> cpp_kernel_names(SEXP state) {
  return r::guarded([&] { return program_for(state, false)->kernel_names(); });
}

// Builds the kernel, checks any gradient against it, and describes it.
[[cpp11::register]] cpp11::list cpp_kernel_build(SEXP state) {
  return r::guarded([&]() -> cpp11::list {
    const auto function = function_for(state, false);
    if (SEXP gradient = r::variable(state, Rf_install("gradient")); gradient != R_NilValue)
      r::check_gradient(*function, *function_for(gradient, false));
    std::vector<std::string> names;
    std::vector<std::string> labels;
    std::vector<std::string> written;
    for (const kernels::Parameter& parameter : function->parameters()) {
      names.push_back(parameter.name);
      labels.push_back(parameter.label);
      if (parameter.written) written.push_back(parameter.name);
    }
    return cpp11::writable::list({"names"_nm = names, "labels"_nm = labels, "written"_nm = written,
                                  "device"_nm = function->context().device().name()});
  });
}

// `modes` is the package's state, and `extra` counts the arguments that matched no parameter.
[[cpp11::register]] SEXP cpp_kernel_call(SEXP state, SEXP given, SEXP chosen, SEXP global,
                                         SEXP local, SEXP shared, int extra, SEXP modes) {
  static const std::array symbols{Rf_install("trace"), Rf_install("recording")};
  return r::guarded([&] {
    if (extra > 0)
      fail(ErrorKind::argument, "The kernel `", setting_in(state, "name"), "` takes ",
           Rf_length(given), " arguments, and got ", extra, " that it has no parameter for.");
    if (r::variable(modes, symbols[0]) != R_NilValue)
      fail(ErrorKind::argument, "A kernel can't be part of a compiled function or a custom layer.");
    kernels::WorkSize size = r::work_size_from(global, local, {"`.global`", "`.local`"});
    if (shared != R_NilValue) {
      const double bytes = Rf_isNumeric(shared) && Rf_length(shared) == 1 ? r::number(shared) : -1;
      if (!(bytes >= 0 && bytes < 0x1p53) ||
          bytes != static_cast<double>(static_cast<Index>(bytes)))
        fail(ErrorKind::argument, "`.shared` must be a number of bytes.");
      size.shared_bytes = static_cast<Index>(bytes);
    }
    return call_kernel(state, given, chosen, size, global != R_NilValue,
                       r::variable(modes, symbols[1]));
  });
}
