#include "r/bridge.h"

#include <algorithm>

namespace kiln::r {
namespace {

[[noreturn]] void fail_type(const char* expected, SEXP x) {
  fail(ErrorKind::type, "The object is damaged: it has a ", Rf_type2char(TYPEOF(x)), " where ",
       expected, " belongs.");
}

}  // namespace

void signal_error(const std::string& kind, const std::string& message) {
  cpp11::package("kiln")["abort_engine"](kind, message);
  throw std::logic_error(message);
}

SEXP field(SEXP list, std::string_view name) {
  if (TYPEOF(list) != VECSXP) return R_NilValue;
  SEXP names = Rf_getAttrib(list, R_NamesSymbol);
  for (R_xlen_t i = 0, length = Rf_xlength(names); i < length; ++i) {
    if (name == CHAR(STRING_ELT(names, i))) return VECTOR_ELT(list, i);
  }
  return R_NilValue;
}

std::vector<SEXP> elements(SEXP list) {
  if (TYPEOF(list) != VECSXP && list != R_NilValue) fail_type("a list", list);
  std::vector<SEXP> items(Rf_xlength(list));
  for (int i = 0; i < count(items); ++i) items[i] = VECTOR_ELT(list, i);
  return items;
}

std::vector<double> numbers(SEXP x) {
  const int type = TYPEOF(x);
  if (type != REALSXP && type != INTSXP && type != LGLSXP && type != NILSXP)
    fail_type("a number", x);
  std::vector<double> values(Rf_xlength(x));
  for (int i = 0; i < count(values); ++i) {
    values[i] =
        type == REALSXP ? REAL_ELT(x, i) : (type == INTSXP ? INTEGER_ELT(x, i) : LOGICAL_ELT(x, i));
  }
  return values;
}

double number(SEXP x) {
  if (Rf_xlength(x) != 1) fail_type("one number", x);
  return numbers(x)[0];
}

std::string word(SEXP x) {
  if (TYPEOF(x) != STRSXP || Rf_xlength(x) != 1) fail_type("one string", x);
  const std::string_view bytes = CHAR(STRING_ELT(x, 0));
  if (std::ranges::all_of(bytes, [](char c) { return (c & 0x80) == 0; })) return std::string(bytes);
  return cpp11::safe[Rf_translateCharUTF8](STRING_ELT(x, 0));
}

Shape shape(SEXP x) {
  Shape extents;
  for (const double extent : numbers(x)) {
    if (!(extent >= 0 && extent < 0x1p53)) fail_type("a size", x);
    extents.push_back(static_cast<Index>(extent));
  }
  return extents;
}

cpp11::sexp integers(const Shape& values) {
  cpp11::sexp out = cpp11::safe[Rf_allocVector](INTSXP, count(values));
  for (int i = 0; i < count(values); ++i) {
    if (values[i] > INT_MAX)
      fail(ErrorKind::memory, "An axis of ", values[i], " is too long for R.");
    INTEGER(out)[i] = static_cast<int>(values[i]);
  }
  return out;
}

void release_handle(SEXP handle) {
  delete static_cast<std::shared_ptr<void>*>(R_ExternalPtrAddr(handle));
  R_ClearExternalPtr(handle);
}

cpp11::sexp make_handle(std::shared_ptr<void> object, const char* tag, SEXP keep) {
  cpp11::sexp handle = cpp11::safe[R_MakeExternalPtr](nullptr, Rf_install(tag), keep);
  cpp11::safe[R_RegisterCFinalizerEx](handle, release_handle, FALSE);
  R_SetExternalPtrAddr(handle, new std::shared_ptr<void>(std::move(object)));
  return handle;
}

const std::shared_ptr<void>& handle_contents(SEXP handle, const char* tag) {
  if (TYPEOF(handle) != EXTPTRSXP || R_ExternalPtrTag(handle) != Rf_install(tag) ||
      R_ExternalPtrAddr(handle) == nullptr) {
    fail(ErrorKind::argument, "This ", tag, " has ended, or came from another process.");
  }
  return *static_cast<std::shared_ptr<void>*>(R_ExternalPtrAddr(handle));
}

}  // namespace kiln::r
