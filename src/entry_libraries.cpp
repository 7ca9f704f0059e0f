// Entry points for libraries of kernel sources.
#define KILN_WITHOUT_R
#include "../inst/include/kiln_kernels.h"
#include "kernels/library.h"
#include "kernels/signature.h"
#include "r/bridge.h"

using namespace kiln;
using namespace cpp11::literals;

namespace {

SEXP strings_of(const kernels::Names& names) {
  SEXP strings = PROTECT(Rf_allocVector(STRSXP, count(names)));
  for (int i = 0; i < count(names); ++i)
    SET_STRING_ELT(strings, i, Rf_mkCharLenCE(names[i].data(), count(names[i]), CE_UTF8));
  UNPROTECT(1);
  return strings;
}

template <class Make>
cpp11::sexp library_column(int length, const Make& make) {
  cpp11::sexp list = cpp11::safe[Rf_allocVector](VECSXP, length);
  for (int i = 0; i < length; ++i) SET_VECTOR_ELT(list, i, make(i));
  return list;
}

const kernels::Library& library_in(SEXP handle) {
  return *static_cast<kernels::Library*>(r::handle_contents(handle, "library").get());
}

template <class Read>
SEXP strings_for(const kernels::Library& library, const std::vector<int>& files, const Read& read) {
  kernels::Names names;
  names.reserve(files.size());
  for (const int file : files) names.push_back(read(library.shards()[file]));
  return strings_of(names);
}

SEXP stems_of(const kernels::Library& library, const std::vector<int>& files) {
  return strings_for(library, files, [](const kernels::Shard& shard) { return shard.stem; });
}

}  // namespace

[[cpp11::init]] void register_kernel_interface(DllInfo* dll) {
  static_cast<void>(dll);
  R_RegisterCCallable("kiln", "kiln_kernels", reinterpret_cast<DL_FUNC>(kiln_kernels_linked));
}

[[cpp11::register]] std::string cpp_read_source(std::string path) {
  return r::guarded([&] { return kernels::read_source(kernels::path_from(path)); });
}

// Tag names are in lower case.
[[cpp11::register]] SEXP cpp_source_tags(const std::string& source) {
  cpp11::writable::list tags;
  for (const auto& [name, values] : kernels::tags_of(source))
    tags.push_back(cpp11::named_arg(name.c_str()) = cpp11::sexp(strings_of(values)));
  return tags;
}

[[cpp11::register]] std::vector<std::string> cpp_source_calls(const std::string& source) {
  const std::set<std::string> called = kernels::functions_in(source).called;
  return {called.begin(), called.end()};
}

// The file's new bytes, or NULL if they would be the same.
[[cpp11::register]] SEXP cpp_with_tags(std::string path, std::vector<std::string> names,
                                       std::vector<std::string> values) {
  return r::guarded([&]() -> SEXP {
    std::vector<std::pair<std::string, std::string>> tags;
    for (int i = 0; i < count(names); ++i) {
      if (values.at(i).find_first_of("\r\n") != std::string::npos || values[i].ends_with('\\'))
        fail(ErrorKind::file, "A tag can't hold the name '", values[i], "'.");
      tags.emplace_back(names[i], values[i]);
    }
    const std::string before = kernels::read_bytes(kernels::path_from(path));
    const std::string after = kernels::with_tags(before, tags);
    if (after == before) return R_NilValue;
    SEXP bytes = cpp11::safe[Rf_allocVector](RAWSXP, count(after));
    std::ranges::copy(after, RAW(bytes));
    return bytes;
  });
}

// A handle, and columns with an element for each file, in load order.
[[cpp11::register]] cpp11::list cpp_read_library(std::string folder) {
  return r::guarded([&]() -> cpp11::list {
    const auto library = std::make_shared<kernels::Library>(kernels::path_from(folder));
    const std::vector<kernels::Shard>& shards = library->shards();
    std::vector<int> all;
    std::vector<int> passes;
    for (const kernels::Shard& shard : shards) {
      all.push_back(count(all));
      passes.push_back(shard.pass);
    }
    const auto column = [&](const auto& read) {
      return cpp11::sexp(strings_for(*library, all, read));
    };
    const std::vector<std::vector<int>> cycles = library->cycles();
    return cpp11::writable::list(
        {"handle"_nm = r::make_handle(library, "library"),
         "stem"_nm = cpp11::sexp(stems_of(*library, all)),
         "path"_nm =
             column([](const kernels::Shard& shard) { return kernels::name_from(shard.path); }),
         "source"_nm = column([](const kernels::Shard& shard) { return shard.source; }),
         "pass"_nm = passes,
         "depends"_nm = library_column(
             count(all), [&](int i) { return stems_of(*library, shards[i].depends); }),
         "missing"_nm =
             library_column(count(all), [&](int i) { return strings_of(shards[i].missing); }),
         "cycles"_nm =
             library_column(count(cycles), [&](int i) { return stems_of(*library, cycles[i]); }),
         "problem"_nm = library->problem()});
  });
}

// One tag's values for each file.
[[cpp11::register]] SEXP cpp_library_tag(SEXP handle, std::string name) {
  return r::guarded([&]() -> SEXP {
    const std::vector<kernels::Shard>& shards = library_in(handle).shards();
    return library_column(count(shards), [&](int i) { return strings_of(shards[i].tag(name)); });
  });
}

// For each file, the stems of all that it depends on.
[[cpp11::register]] SEXP cpp_library_closures(SEXP handle) {
  return r::guarded([&]() -> SEXP {
    const kernels::Library& library = library_in(handle);
    return library_column(count(library.shards()), [&](int i) {
      return stems_of(library, library.closure(library.shards()[i].depends));
    });
  });
}

// The file that provides each symbol, from 1; 0 where none does. With `closed`, those files and all
// that they depend on instead.
[[cpp11::register]] std::vector<int> cpp_library_providers(SEXP handle,
                                                           std::vector<std::string> symbols,
                                                           bool closed) {
  return r::guarded([&] {
    const kernels::Library& library = library_in(handle);
    std::vector<int> files;
    files.reserve(symbols.size());
    for (const std::string& symbol : symbols) files.push_back(library.find_symbol(symbol));
    if (closed) {
      std::erase(files, -1);
      files = library.closure(files);
    }
    for (int& file : files) ++file;
    return files;
  });
}

[[cpp11::register]] std::vector<std::string> cpp_source_kernels(const std::string& source) {
  std::vector<std::string> names;
  for (const auto& kernel : kernels::outline_of(source, kernels::language_of(source)).kernels) {
    if (kernel.has_body) names.push_back(kernel.name);
  }
  return names;
}
