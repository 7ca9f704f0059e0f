// The ggml API's calls on graphs: building, inspecting, placing, computing and training.
#include "context/access.h"
#include "context/custom.h"
#include "context/minimize.h"
#include "core/interrupt.h"
#include "gpu/devices.h"
#include "r/context_request.h"

namespace kiln::r {
namespace {

using context::ComputeGraph;
using context::TensorPtr;

cpp11::sexp split_summary(const std::vector<context::Segment>& segments) {
  return integers({context::split_count(segments), context::copies_between(segments)});
}

cpp11::sexp forward_graph(const Request& request) {
  const TensorPtr& result = request.pointer("tensor");
  const bool grows = Rf_inherits(request.sexp("ctx"), "ggml_graph");
  const auto graph = grows ? nullptr : ComputeGraph::make(request.context());
  (grows ? request.graph("ctx") : *graph).expand(result);
  return grows ? cpp11::sexp(request.sexp("ctx")) : context_handle(graph, "graph");
}

// Three lists: the leaves then the nodes; the places of each one's sources among them, from 1; and
// a number for each that no other live tensor has.
cpp11::sexp graph_listing(const Request& request) {
  const ComputeGraph& graph = request.graph();
  std::vector<TensorPtr> all = graph.leaves();
  all.insert(all.end(), graph.nodes().begin(), graph.nodes().end());
  std::unordered_map<const context::Tensor*, Index> places;
  cpp11::sexp listing = cpp11::safe[Rf_allocVector](VECSXP, 3);
  for (int part = 0; part < 3; ++part)
    SET_VECTOR_ELT(listing, part, cpp11::safe[Rf_allocVector](VECSXP, count(all)));
  for (int i = 0; i < count(all); ++i) {
    places[all[i].get()] = i + 1;
    Shape sources;
    for (const context::Source& source : all[i]->sources)
      sources.push_back(places[source.tensor.get()]);
    SET_VECTOR_ELT(VECTOR_ELT(listing, 0), i, tensor_handle(all[i]));
    SET_VECTOR_ELT(VECTOR_ELT(listing, 1), i, integers(sources));
    SET_VECTOR_ELT(VECTOR_ELT(listing, 2), i, real_scalar(reinterpret_cast<Index>(all[i].get())));
  }
  return listing;
}

void add_structure_handlers(Handlers& handlers) {
  handlers["build_forward_expand"] = handlers["build_forward"] = forward_graph;
  handlers["graph_listing"] = graph_listing;
  KILN_HANDLER("graph_overhead") { return real_scalar(sizeof(ComputeGraph)); };
  KILN_HANDLER("graph_n_nodes") { return cpp11::as_sexp(count(request.graph().nodes())); };
  KILN_HANDLER("graph_node") {
    return tensor_handle(request.graph().node(request.given().whole("i", -INT32_MAX)));
  };
  KILN_HANDLER("graph_get_tensor") {
    return tensor_handle(request.graph().tensor_named(request.string("name")));
  };
  KILN_HANDLER("custom_ops") { return cpp11::as_sexp(context::custom_op_names()); };
  KILN_HANDLER("time_us") { return real_scalar(ggml_time_us()); };
}

void add_compute_handlers(Handlers& handlers) {
  KILN_HANDLER("compute_placed") {
    const context::Placement placement = request.placement();
    const ScopedInterrupts interrupts(cpp11::check_user_interrupt);
    request.graph().compute(placement);
    return split_summary(request.graph().split(placement));
  };
  KILN_HANDLER("plan_placed") {
    std::vector<context::Segment>& segments = request.graph().split(request.placement());
    Index bytes = 0;
    for (context::Segment& segment : segments) bytes += segment.scratch_bytes();
    return real_vector({context::split_count(segments), context::copies_between(segments), bytes});
  };
  KILN_HANDLER("device_for") {
    return cpp11::as_sexp(public_name(request.placement().device_for(request.pointer("tensor"))));
  };
  KILN_HANDLER("supports") {
    return cpp11::as_sexp(
        context::supports(find_device(request.string("device")), request.tensor("op")));
  };
  KILN_HANDLER("held_bytes") { return real_scalar(context::held_bytes()); };
  KILN_HANDLER("programs_compiled") { return real_scalar(context::programs_compiled()); };
}

cpp11::sexp minimum_of(const Request& request) {
  request.context();
  const ScopedInterrupts interrupts(cpp11::check_user_interrupt);
  const context::Minimum found =
      context::minimize(request.pointer("f"), request.given(), request.placement());
  cpp11::sexp result = cpp11::safe[Rf_allocVector](VECSXP, 3);
  SET_VECTOR_ELT(result, 0, cpp11::as_sexp(found.value));
  SET_VECTOR_ELT(result, 1, cpp11::as_sexp(static_cast<int>(found.iterations)));
  SET_VECTOR_ELT(result, 2, cpp11::as_sexp(found.status));
  return result;
}

void add_gradient_handlers(Handlers& handlers) {
  KILN_HANDLER("build_backward") {
    return context_handle(context::build_backward(request.context(), request.graph()), "graph");
  };
  KILN_HANDLER("graph_get_grad") {
    if (const TensorPtr gradient = request.graph().gradient_of(request.pointer("tensor")))
      return tensor_handle(gradient);
    fail(ErrorKind::argument,
         "`tensor` must be a parameter of a graph from `ggml_build_backward()`.");
  };
  KILN_HANDLER("graph_reset") {
    for (const auto& pair : request.graph().gradients) context::fill(*pair.second, 0);
    return R_NilValue;
  };
  handlers["minimize"] = minimum_of;
}

}  // namespace

void add_graph_handlers(Handlers& handlers) {
  add_structure_handlers(handlers);
  add_compute_handlers(handlers);
  add_gradient_handlers(handlers);
}

}  // namespace kiln::r
