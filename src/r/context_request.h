// One R call of the ggml API: its named arguments, and the handles that go in and out.
#pragma once

#include "context/training.h"
#include "r/bridge.h"

namespace kiln::r {

class Request {
 public:
  // Sorts the list into tensors and settings. `data` is left for `sexp` to give.
  explicit Request(SEXP list);

  SEXP sexp(const char* name) const { return field(list_, name); }
  context::Arguments given() const { return {sources, settings}; }
  const context::TensorPtr& pointer(const char* name) const { return given().tensor(name); }
  context::Tensor& tensor(const char* name = "tensor") const { return *pointer(name); }
  const std::string& string(const char* name) const;

  // The object behind a live handle of the class `ggml_<kind>`.
  template <class Object>
  Object& object(const char* name, const char* kind) const {
    return *static_cast<Object*>(contents(sexp(name), name, kind).get());
  }
  context::Context& context() const { return object<context::Context>("ctx", "context"); }
  context::ComputeGraph& graph(const char* name = "graph") const;
  // From `placement`: a list of `devices`, the `pinned` tensors, and `pins` that name their
  // devices.
  context::Placement placement() const;
  // Frees a handle's object, unless that has been done. Gives NULL.
  template <class Object>
  SEXP release(const char* name, const char* kind, void (Object::*empty)() = nullptr) const {
    SEXP handle = sexp(name);
    if (TYPEOF(handle) == EXTPTRSXP && R_ExternalPtrAddr(handle) == nullptr) return R_NilValue;
    Object& live = object<Object>(name, kind);
    if (empty != nullptr) (live.*empty)();
    release_handle(handle);
    return R_NilValue;
  }

  static const std::shared_ptr<void>& contents(SEXP handle, std::string_view name,
                                               const char* kind);

  std::vector<context::Source> sources;
  Settings settings;

 private:
  void add_tensor(const std::string& name, SEXP handle);
  SEXP list_;
};

// NULL for a null object.
cpp11::sexp context_handle(std::shared_ptr<void> object, const char* kind);
inline cpp11::sexp tensor_handle(const context::TensorPtr& tensor) {
  return context_handle(tensor, "tensor");
}
cpp11::sexp real_vector(const Shape& values);
inline SEXP real_scalar(Index value) { return cpp11::as_sexp(static_cast<double>(value)); }

// The calls that are not ops, by their names without "ggml_".
using Handlers = std::unordered_map<std::string, cpp11::sexp (*)(const Request&)>;
void add_tensor_handlers(Handlers& handlers);
void add_gguf_handlers(Handlers& handlers);
void add_graph_handlers(Handlers& handlers);
void add_training_handlers(Handlers& handlers);

// For a table of handlers, whose bodies see the `request`.
#define KILN_HANDLER(name) \
  handlers[name] = []([[maybe_unused]] const Request& request) -> cpp11::sexp

}  // namespace kiln::r
