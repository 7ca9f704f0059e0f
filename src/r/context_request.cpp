#include "r/context_request.h"

#include "cpu/cpu_device.h"
#include "gpu/devices.h"

namespace kiln::r {
namespace {

bool has_tag(SEXP x, std::string_view kind) {
  if (TYPEOF(x) != EXTPTRSXP || TYPEOF(R_ExternalPtrTag(x)) != SYMSXP) return false;
  const std::string_view tag = CHAR(PRINTNAME(R_ExternalPtrTag(x)));
  return tag.starts_with("ggml_") && tag.substr(5) == kind;
}

}  // namespace

Request::Request(SEXP list) : list_(list) {
  SEXP names = Rf_getAttrib(list, R_NamesSymbol);
  for (R_xlen_t i = 0; i < Rf_xlength(names); ++i) {
    const std::string name = CHAR(STRING_ELT(names, i));
    SEXP x = VECTOR_ELT(list, i);
    if (x == R_NilValue || name == "data" || name == "ctx") continue;
    if (name == "args") {
      if (TYPEOF(x) != VECSXP) fail(ErrorKind::argument, "`args` must be a list of tensors.");
      for (R_xlen_t j = 0; j < Rf_xlength(x); ++j)
        add_tensor(text("args[[", j + 1, "]]"), VECTOR_ELT(x, j));
    } else if (has_tag(x, "tensor")) {
      add_tensor(name, x);
    } else if (TYPEOF(x) == STRSXP && Rf_xlength(x) == 1) {
      settings.set_word(name, word(x));
    } else if (TYPEOF(x) == REALSXP || TYPEOF(x) == INTSXP || TYPEOF(x) == LGLSXP) {
      std::vector<double> values = numbers(x);
      if (TYPEOF(x) != REALSXP)
        std::ranges::replace(values, static_cast<double>(NA_INTEGER), NA_REAL);
      settings.set(name, std::move(values));
    } else {
      // Whatever reads it says what it should have been.
      settings.set(name, {});
    }
  }
}

void Request::add_tensor(const std::string& name, SEXP handle) {
  auto tensor = std::static_pointer_cast<context::Tensor>(contents(handle, name, "tensor"));
  tensor->require_live();
  sources.push_back({name, std::move(tensor)});
}

const std::string& Request::string(const char* name) const {
  SEXP x = sexp(name);
  if (TYPEOF(x) != STRSXP || Rf_xlength(x) != 1 || STRING_ELT(x, 0) == NA_STRING) {
    fail(ErrorKind::argument, "`", name, "` must be one string.");
  }
  return settings.word(name);
}

context::ComputeGraph& Request::graph(const char* name) const {
  auto& graph = object<context::ComputeGraph>(name, "graph");
  graph.require_kept();
  return graph;
}

context::Placement Request::placement() const {
  SEXP given = sexp("placement");
  if (given == R_NilValue) return {{&cpu_device()}};
  context::Placement placement;
  for (SEXP name : elements(field(given, "devices")))
    placement.devices.push_back(&find_device(word(name)));
  const std::vector<SEXP> pinned = elements(field(given, "pinned"));
  const std::vector<SEXP> pins = elements(field(given, "pins"));
  if (placement.devices.empty() || pinned.size() != pins.size())
    fail(ErrorKind::type, "The scheduler is damaged.");
  for (int i = 0; i < count(pinned); ++i) {
    const auto tensor =
        std::static_pointer_cast<context::Tensor>(contents(pinned[i], "tensor", "tensor"));
    placement.pinned[tensor] = &find_device(word(pins[i]));
  }
  return placement;
}

const std::shared_ptr<void>& Request::contents(SEXP handle, std::string_view name,
                                               const char* kind) {
  if (!has_tag(handle, kind)) fail(ErrorKind::argument, "`", name, "` must be a ggml ", kind, ".");
  if (R_ExternalPtrAddr(handle) == nullptr) {
    fail(ErrorKind::argument, "`", name, "` has been freed, or came from another process.");
  }
  return *static_cast<std::shared_ptr<void>*>(R_ExternalPtrAddr(handle));
}

cpp11::sexp context_handle(std::shared_ptr<void> object, const char* kind) {
  if (!object) return R_NilValue;
  const std::string name = std::string("ggml_") + kind;
  cpp11::sexp handle = make_handle(std::move(object), name.c_str());
  cpp11::unwind_protect([&] { Rf_setAttrib(handle, R_ClassSymbol, Rf_mkString(name.c_str())); });
  return handle;
}

cpp11::sexp real_vector(const Shape& values) {
  cpp11::sexp out = cpp11::safe[Rf_allocVector](REALSXP, count(values));
  std::ranges::copy(values, REAL(out));
  return out;
}

}  // namespace kiln::r
