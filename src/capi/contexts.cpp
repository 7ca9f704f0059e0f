// C's calls on contexts, new tensors and graphs.
#include "capi/objects.h"
#include "context/access.h"
#include "context/training.h"
#include "cpu/cpu_device.h"

using namespace kiln;
using namespace kiln::capi;

ggml_context* ggml_init(ggml_init_params params) {
  return in_turn([&] {
    return new ggml_context(static_cast<Index>(std::min<size_t>(params.mem_size, INT64_MAX)),
                            params.no_alloc);
  });
}

void ggml_reset(ggml_context* ctx) {
  in_turn([&] { context_of(ctx).reset(); });
}

void ggml_free(ggml_context* ctx) { ggml_context::release(ctx, "ctx"); }

size_t ggml_used_mem(const ggml_context* ctx) {
  return in_turn([&] { return context_of(ctx).inner.used_bytes(); });
}

size_t ggml_get_mem_size(const ggml_context* ctx) {
  return in_turn([&] { return context_of(ctx).inner.size(); });
}

size_t ggml_get_max_tensor_size(const ggml_context* ctx) {
  return in_turn([&] {
    size_t most = 0;
    for (const Face& face : context_of(ctx).faces) most = std::max(most, ggml_nbytes(&face));
    return most;
  });
}

bool ggml_get_no_alloc(ggml_context* ctx) {
  return in_turn([&] { return context_of(ctx).inner.no_alloc; });
}

void ggml_set_no_alloc(ggml_context* ctx, bool no_alloc) {
  in_turn([&] { context_of(ctx).inner.no_alloc = no_alloc; });
}

ggml_tensor* ggml_get_first_tensor(const ggml_context* ctx) {
  return in_turn(
      [&] { return context_of(ctx).faces.empty() ? nullptr : &context_of(ctx).faces[0]; });
}

ggml_tensor* ggml_get_next_tensor(const ggml_context* ctx, ggml_tensor* tensor) {
  return in_turn([&] {
    std::deque<Face>& all = context_of(ctx).faces;
    const Index place = face_of(tensor).tensor->position;
    if (place >= count(all) || &all[place] != tensor)
      fail(ErrorKind::argument, "`tensor` belongs to another context.");
    return place + 1 < count(all) ? &all[place + 1] : nullptr;
  });
}

ggml_tensor* ggml_get_tensor(ggml_context* ctx, const char* name) {
  return in_turn([&]() -> ggml_tensor* {
    const std::string_view wanted = present(name, "name");
    for (Face& face : context_of(ctx).faces) {
      if (wanted == face.name) return &face;
    }
    return nullptr;
  });
}

size_t ggml_tensor_overhead() { return context::Context::tensor_overhead; }
size_t ggml_graph_overhead() { return sizeof(context::ComputeGraph); }
size_t ggml_graph_overhead_custom(size_t /*size*/, bool /*grads*/) { return ggml_graph_overhead(); }

ggml_tensor* ggml_new_tensor(ggml_context* ctx, ggml_type type, int n_dims, const int64_t* ne) {
  return in_turn([&] {
    if (n_dims < 1 || n_dims > GGML_MAX_DIMS)
      fail(ErrorKind::argument, "`n_dims` must be from 1 to ", GGML_MAX_DIMS, ".");
    present(ne, "ne");
    context_of(ctx).inner.tensor(context::type_record(type), Shape(ne, ne + n_dims));
    return ctx->show_new_tensors();
  });
}

ggml_tensor* ggml_new_tensor_4d(ggml_context* ctx, ggml_type type, int64_t ne0, int64_t ne1,
                                int64_t ne2, int64_t ne3) {
  return ggml_new_tensor(ctx, type, 4, std::array{ne0, ne1, ne2, ne3}.data());
}

ggml_tensor* ggml_new_tensor_3d(ggml_context* ctx, ggml_type type, int64_t ne0, int64_t ne1,
                                int64_t ne2) {
  return ggml_new_tensor_4d(ctx, type, ne0, ne1, ne2, 1);
}

ggml_tensor* ggml_new_tensor_2d(ggml_context* ctx, ggml_type type, int64_t ne0, int64_t ne1) {
  return ggml_new_tensor_4d(ctx, type, ne0, ne1, 1, 1);
}

ggml_tensor* ggml_new_tensor_1d(ggml_context* ctx, ggml_type type, int64_t ne0) {
  return ggml_new_tensor(ctx, type, 1, &ne0);
}

ggml_tensor* ggml_new_f32(ggml_context* ctx, float value) {
  return ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1), value);
}

ggml_tensor* ggml_new_i32(ggml_context* ctx, int32_t value) {
  return ggml_set_i32(ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 1), value);
}

ggml_tensor* ggml_dup_tensor(ggml_context* ctx, const ggml_tensor* src) {
  return in_turn([&] { return ggml_new_tensor(ctx, face_of(src, "src").type, 4, src->ne); });
}

ggml_tensor* ggml_set_name(ggml_tensor* tensor, const char* name) {
  return in_turn([&] {
    Face& face = face_of(tensor);
    face.tensor->name = std::string_view(present(name, "name")).substr(0, GGML_MAX_NAME - 1);
    std::copy_n(face.tensor->name.c_str(), face.tensor->name.size() + 1, face.name);
    return tensor;
  });
}

void ggml_set_input(ggml_tensor* tensor) {
  in_turn([&] { face_of(tensor).flags |= GGML_TENSOR_FLAG_INPUT; });
}

void ggml_set_output(ggml_tensor* tensor) {
  in_turn([&] {
    face_of(tensor).tensor->is_output = true;
    tensor->flags |= GGML_TENSOR_FLAG_OUTPUT;
  });
}

void ggml_set_param(ggml_tensor* tensor) {
  in_turn([&] {
    face_of(tensor).tensor->make_parameter();
    tensor->flags |= GGML_TENSOR_FLAG_PARAM;
  });
}

void ggml_set_loss(ggml_tensor* tensor) {
  in_turn([&] { face_of(tensor).flags |= GGML_TENSOR_FLAG_LOSS; });
}

const char* ggml_op_desc(const ggml_tensor* tensor) {
  return in_turn([&] { return face_of(tensor).description.c_str(); });
}

ggml_cgraph* ggml_new_graph(ggml_context* ctx) {
  return in_turn([&] {
    ggml_cgraph& graph = context_of(ctx).graphs.emplace_back();
    graph.inner = context::ComputeGraph::make(ctx->inner);
    return &graph;
  });
}

ggml_cgraph* ggml_new_graph_custom(ggml_context* ctx, size_t /*size*/, bool /*grads*/) {
  return ggml_new_graph(ctx);
}

void ggml_build_forward_expand(ggml_cgraph* graph, ggml_tensor* tensor) {
  in_turn([&] { ggml_cgraph::live(graph, "graph").inner->expand(face_of(tensor).tensor); });
}

int ggml_graph_n_nodes(ggml_cgraph* graph) {
  return in_turn([&] { return count(ggml_cgraph::live(graph, "graph").inner->nodes()); });
}

ggml_tensor* ggml_graph_node(ggml_cgraph* graph, int i) {
  return in_turn([&] { return face_for(ggml_cgraph::live(graph, "graph").inner->node(i)); });
}

ggml_tensor* ggml_graph_get_tensor(const ggml_cgraph* graph, const char* name) {
  return in_turn([&] { return face_for(graph_of(graph).tensor_named(present(name, "name"))); });
}

ggml_status ggml_graph_compute_with_ctx(ggml_context* ctx, ggml_cgraph* graph, int n_threads) {
  return computing([&] {
    context_of(ctx);
    ggml_cgraph::live(graph, "graph").compute({{&cpu_device()}}, n_threads);
  });
}

void ggml_build_backward_expand(ggml_context* ctx, ggml_cgraph* graph, ggml_tensor** grad_accs) {
  in_turn([&] {
    if (grad_accs != nullptr) fail(ErrorKind::argument, "`grad_accs` must be null.");
    context::ComputeGraph& forward = graph_of(graph);
    const auto is_loss = [](const context::TensorPtr& node) {
      return (face_for(node)->flags & GGML_TENSOR_FLAG_LOSS) != 0;
    };
    if (std::ranges::count_if(forward.nodes(), is_loss) > 1)
      fail(ErrorKind::argument, "Only one tensor may be the loss: add them up.");
    if (const auto loss = std::ranges::find_if(forward.nodes(), is_loss);
        loss != forward.nodes().end()) {
      forward.expand(*loss);
    }
    graph->inner = context::build_backward(context_of(ctx).inner, forward);
    ctx->show_new_tensors();
  });
}

ggml_tensor* ggml_graph_get_grad(const ggml_cgraph* graph, const ggml_tensor* node) {
  return in_turn(
      [&] { return face_for(graph_of(graph).gradient_of(face_of(node, "node").tensor)); });
}

void ggml_graph_reset(ggml_cgraph* graph) {
  in_turn([&] {
    for (const auto& pair : graph_of(graph).gradients) context::fill(*pair.second, 0);
  });
}
