// What every entry point uses: errors as R conditions, tagged handles and list access.
#pragma once

#include <cpp11.hpp>
#include <memory>
#include <string_view>

// R's own headers need the definitions that cpp11 makes first.
#include <R_ext/Rdynload.h>

#include "core/error.h"
#include "core/types.h"

namespace kiln::r {

// Signals the R condition `kiln_error_<kind>`, unwinding C++ on the way.
[[noreturn]] void signal_error(const std::string& kind, const std::string& message);

template <class Body>
auto guarded(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const Error& error) {
    signal_error(error.kind_name(), error.what());
  } catch (const std::bad_alloc&) {
    signal_error("memory", "The system refused more memory.");
  }
}

// NULL if there is no such element.
SEXP field(SEXP list, std::string_view name);
// Each throws a type error for anything else. NULL counts as empty.
std::vector<SEXP> elements(SEXP list);
std::vector<double> numbers(SEXP x);
double number(SEXP x);
std::string word(SEXP x);
Shape shape(SEXP x);

cpp11::sexp integers(const Shape& values);

// An external pointer that shares ownership of a C++ object. `keep` lives as long as it does.
cpp11::sexp make_handle(std::shared_ptr<void> object, const char* tag, SEXP keep = R_NilValue);
// For a handle that users can't reach, and so needs no check.
inline void* own_handle_contents(SEXP handle) {
  return static_cast<std::shared_ptr<void>*>(R_ExternalPtrAddr(handle))->get();
}
const std::shared_ptr<void>& handle_contents(SEXP handle, const char* tag);
// Frees the object without waiting for R's collector.
void release_handle(SEXP handle);

}  // namespace kiln::r
