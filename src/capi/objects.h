// The tensors, contexts and graphs behind C's pointers.
#pragma once

#include <deque>

#include "capi/calls.h"
#include "context/compute_graph.h"

namespace kiln::capi {

// The public fields of a tensor.
struct Face : ggml_tensor, Handle<Face> {
  explicit Face(context::TensorPtr shown);
  ~Face();
  Face(const Face&) = delete;
  Face& operator=(const Face&) = delete;

  // Gives it `data`. A view has that once its owner does.
  void expose();
  // Whether its owner's `data` is memory that the caller assigned.
  bool is_lent() const;
  // Its first byte, which need not stay put. Writing `size` bytes may replace them all.
  const std::byte* readable_bytes();
  std::byte* writable_bytes(size_t size);

  const context::TensorPtr tensor;
  const std::string description;
};

Face& face_of(const ggml_tensor* tensor, std::string_view name = "tensor");
// Null if C has not seen it.
Face* face_for(const context::TensorPtr& tensor);

}  // namespace kiln::capi

struct ggml_cgraph : kiln::capi::Handle<ggml_cgraph> {
  std::shared_ptr<kiln::context::ComputeGraph> inner;

  // With at most this many threads, if that is positive.
  void compute(const kiln::context::Placement& placement, int threads) const;
};

struct ggml_context : kiln::capi::Handle<ggml_context> {
  ggml_context(kiln::Index size, bool no_alloc) : inner(size, no_alloc) {}
  ~ggml_context() { reset(); }
  ggml_context(const ggml_context&) = delete;
  ggml_context& operator=(const ggml_context&) = delete;

  void reset();
  // Gives faces to the tensors that `inner` has gained, and returns the last.
  ggml_tensor* show_new_tensors();
  ggml_tensor* record(std::string_view op, std::vector<kiln::context::Source> sources,
                      kiln::Settings settings);

  kiln::context::Context inner;
  // One for each tensor, in order.
  std::deque<kiln::capi::Face> faces;
  std::deque<ggml_cgraph> graphs;
};

namespace kiln::capi {

inline ggml_context& context_of(const ggml_context* ctx) { return ggml_context::live(ctx, "ctx"); }
context::ComputeGraph& graph_of(const ggml_cgraph* graph);

// For a function that computes a graph.
template <class Body>
ggml_status computing(const Body& body) {
  if (failure_waits()) return GGML_STATUS_FAILED;
  return in_turn(
      [&] {
        body();
        return GGML_STATUS_SUCCESS;
      },
      GGML_STATUS_FAILED);
}

}  // namespace kiln::capi
