#include "capi/finder.h"
#include "core/interrupt.h"
#include "cpu/cpu_device.h"
#include "r/context_request.h"
#include "r/hidden_memory.h"

#include <cpp11/declarations.hpp>

using namespace kiln;

namespace {

r::HiddenMemory in_contexts(128 << 20);

const r::Handlers& context_handlers() {
  static const r::Handlers handlers = [] {
    r::Handlers all;
    r::add_gguf_handlers(all);
    r::add_tensor_handlers(all);
    r::add_graph_handlers(all);
    r::add_training_handlers(all);
    return all;
  }();
  return handlers;
}

SEXP find_finder(int version, capi::Finder& finder) {
  BEGIN_CPP11
  finder = r::guarded([&] { return capi::finder_for(version); });
  END_CPP11
}

capi::Finder connect_package(int version) {
  capi::Finder finder = nullptr;
  find_finder(version, finder);
  return finder;
}

}  // namespace

[[cpp11::init]] void register_c_interface(DllInfo* dll) {
  static_cast<void>(dll);
  R_RegisterCCallable("kiln", "kiln_connect", reinterpret_cast<DL_FUNC>(connect_package));
}

// Apart from the other calls, because a small graph takes less time than sorting arguments does.
[[cpp11::register]] void cpp_graph_compute(SEXP ctx, SEXP graph) {
  r::guarded([&] {
    static const auto* const on_cpu = new context::Placement{{&cpu_device()}};
    in_contexts.make_room(context::held_bytes());
    r::Request::contents(ctx, "ctx", "context");
    const ScopedInterrupts interrupts(cpp11::check_user_interrupt);
    static_cast<context::ComputeGraph*>(r::Request::contents(graph, "graph", "graph").get())
        ->compute(*on_cpu);
  });
}

// Runs the call or records the op that ggml names "ggml_<name>".
[[cpp11::register]] SEXP cpp_context_call(SEXP name, SEXP arguments) {
  return r::guarded([&]() -> SEXP {
    in_contexts.make_room(context::held_bytes());
    std::string word = r::word(name);
    r::Request request(arguments);
    if (request.given().has("inplace") && request.given().flag("inplace")) word += "_inplace";
    if (const auto found = context_handlers().find(word); found != context_handlers().end()) {
      return found->second(request);
    }
    const context::Operation* operation = context::find_operation(word);
    if (operation == nullptr) fail(ErrorKind::internal, "There is no op `", word, "`.");
    return r::tensor_handle(context::record(
        request.context(), *operation, std::move(request.sources), std::move(request.settings)));
  });
}
