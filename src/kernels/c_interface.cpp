#define KILN_WITHOUT_R
#include <numeric>

#include "../inst/include/kiln_kernels.h"
#include "kernels/library.h"
#include "kernels/program.h"

struct kiln_kernel {
  std::shared_ptr<kiln::kernels::Function> function;
};

namespace kiln::kernels {
namespace {

std::string last_error;
std::string last_text;

// No exception may pass into C.
template <class Body>
auto caught(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    last_error = error.what();
    return {};
  }
}

std::string needed(const char* words, const char* name) {
  if (words == nullptr) fail(ErrorKind::argument, "`", name, "` is null.");
  return words;
}

const char* kept(std::string source) { return (last_text = std::move(source)).c_str(); }

Library sorted_library(const char* folder) {
  Library library(path_from(needed(folder, "folder")));
  library.require_sorted();
  return library;
}

const char* c_load_source(const char* file) {
  return caught([&] { return kept(read_source(path_from(needed(file, "file")))); });
}

const char* c_load_library(const char* folder) {
  return caught([&] {
    const Library library = sorted_library(folder);
    std::vector<int> all(library.shards().size());
    std::iota(all.begin(), all.end(), 0);
    return kept(library.joined(all));
  });
}

const char* c_load_for_kernel(const char* file, const char* folder, const char* tag) {
  return caught([&] {
    const Library library = sorted_library(folder);
    Tags tags = tags_of(read_source(path_from(needed(file, "file"))));
    std::vector<int> files;
    for (const std::string& stem : tags[lower_case(needed(tag, "tag"))]) {
      if (files.emplace_back(library.find_stem(stem)) < 0)
        fail(ErrorKind::file, "The library has no file `", stem, "`.");
    }
    return kept(library.joined(library.closure(files)));
  });
}

kiln_kernel* c_build(const char* source, const char* name, const char* device) {
  return caught([&] {
    const Language language = language_of(needed(source, "source"));
    const auto program =
        std::make_shared<Program>(Context::apart(language, device == nullptr ? "" : device),
                                  join_pieces({{"source", source}}, language), BuildOptions{});
    return new kiln_kernel{program->function(needed(name, "name"))};
  });
}

HostArray c_array(const kiln_argument& given, const Parameter& parameter) {
  constexpr std::array elements{Element::f64, Element::f32, Element::i64, Element::i32,
                                Element::u8};
  if (given.length < 0 || (given.data == nullptr && given.length > 0))
    fail(ErrorKind::argument, parameter.label, " has no data.");
  const Element element = elements.at(given.element);
  if (parameter.written && element != Element::f64 && element != parameter.element)
    fail(ErrorKind::type, parameter.label, " can't be returned as ", name_of(element), ".");
  return {element, given.data, given.length};
}

void run_on_host_arrays(const Function& function, std::span<const kiln_argument> given,
                        const WorkSize& size) {
  const std::span<const Parameter> parameters = function.parameters();
  if (given.size() != parameters.size())
    fail(ErrorKind::argument, "The kernel `", function.name(), "` takes ", parameters.size(),
         " arguments, not ", given.size(), ".");
  gpu::GpuDevice& device = function.context().device();
  std::vector<Argument> arguments(given.size());
  std::vector<std::unique_ptr<Buffer>> buffers;
  for (int i = 0; i < count(given); ++i) {
    const Parameter& parameter = parameters[i];
    const HostArray from = c_array(given[i], parameter);
    if (parameter.kind != Parameter::Kind::array) {
      arguments[i] = function.by_value(parameter, from);
      continue;
    }
    function.check_length(parameter, from.length);
    arguments[i].bytes = from.length * size_of(parameter.element);
    arguments[i].buffer = buffers.emplace_back(device.allocate(arguments[i].bytes)).get();
    upload(from, parameter.element, device, {arguments[i].buffer}, parameter.label);
  }
  function.launch(parameters, arguments,
                  function.checked(size, parameters, arguments, {"`global`", "`local`"}));
  for (int i = 0; i < count(given); ++i) {
    if (parameters[i].written)
      download(device, {arguments[i].buffer}, parameters[i].element,
               c_array(given[i], parameters[i]), parameters[i].label);
  }
  device.synchronize();
}

int c_run(kiln_kernel* kernel, const kiln_argument* arguments, int length, int axes,
          const std::int64_t* global, const std::int64_t* local) {
  return caught([&] {
    if (kernel == nullptr || global == nullptr || length < 0 ||
        (arguments == nullptr && length > 0))
      fail(ErrorKind::argument, "`kernel`, `arguments` or `global` is null.");
    if (axes < 1 || axes > 3) fail(ErrorKind::argument, "`axes` must be 1, 2 or 3.");
    WorkSize size{.axes = axes};
    if (local != nullptr) size.local.fill(1);
    for (int axis = 0; axis < axes; ++axis) {
      if (global[axis] < 0 || (local != nullptr && local[axis] < 1))
        fail(ErrorKind::argument, "`global` must be at least 0, and `local` at least 1.");
      size.global.at(axis) = global[axis];
      if (local != nullptr) size.local.at(axis) = local[axis];
    }
    kernel->function->watching([&] {
      run_on_host_arrays(*kernel->function, {arguments, static_cast<std::size_t>(length)}, size);
    });
    return 1;
  });
}

constexpr kiln_kernels c_functions{[] { return last_error.c_str(); },
                                   c_load_source,
                                   c_load_library,
                                   c_load_for_kernel,
                                   c_build,
                                   c_run,
                                   [](kiln_kernel* kernel) { delete kernel; }};

}  // namespace
}  // namespace kiln::kernels

const kiln_kernels* kiln_kernels_linked(int version) {
  return version == KILN_KERNELS_VERSION ? &kiln::kernels::c_functions : nullptr;
}
