// C's calls on buffers, allocators and schedulers.
#include <cstring>

#include "capi/backends.h"

using namespace kiln;
using namespace kiln::capi;

struct ggml_backend_buffer : Handle<ggml_backend_buffer> {
  const ggml_backend_device* device = nullptr;
  std::vector<context::TensorPtr> tensors;
  size_t bytes = 0;
};

struct ggml_gallocr : Handle<ggml_gallocr> {
  const ggml_backend_device* device = nullptr;
  Index bytes = 0;
};

namespace {

ggml_backend_buffer& buffer_of(const ggml_backend_buffer* buffer) {
  return ggml_backend_buffer::live(buffer, "buffer");
}

void expose_ends(const context::ComputeGraph& graph) {
  for (const auto* group : {&graph.leaves(), &graph.results()}) {
    for (const context::TensorPtr& tensor : *group) face_for(tensor)->expose();
  }
  for (const context::TensorPtr& node : graph.nodes()) {
    if (node->is_output || node->storage->is_pinned()) face_for(node)->expose();
  }
}

Index compiled_bytes(std::vector<context::Segment>& segments) {
  Index bytes = 0;
  for (context::Segment& segment : segments) bytes += segment.scratch_bytes();
  return bytes;
}

std::vector<context::Segment>& split_and_count(ggml_backend_sched& sched, ggml_cgraph* graph) {
  std::vector<context::Segment>& segments = graph_of(graph).split(sched.placement);
  sched.splits = context::split_count(segments);
  sched.copies = context::copies_between(segments);
  return segments;
}

}  // namespace

ggml_backend_buffer_t ggml_backend_alloc_ctx_tensors(ggml_context* ctx, ggml_backend_t backend) {
  return in_turn([&] {
    auto buffer = std::make_unique<ggml_backend_buffer>();
    buffer->device = backend_of(backend).device;
    for (Face& face : context_of(ctx).faces) {
      if (buffer->device->is_host()) face_of(&face).expose();
      if (face.view_src != nullptr) continue;
      buffer->tensors.push_back(face.tensor);
      buffer->bytes += ggml_nbytes(&face);
    }
    return buffer.release();
  });
}

void ggml_backend_buffer_free(ggml_backend_buffer_t buffer) {
  ggml_backend_buffer::release(buffer, "buffer");
}

const char* ggml_backend_buffer_name(ggml_backend_buffer_t buffer) {
  return in_turn([&] { return buffer_of(buffer).device->label.c_str(); });
}

size_t ggml_backend_buffer_get_size(ggml_backend_buffer_t buffer) {
  return in_turn([&] { return buffer_of(buffer).bytes; });
}

bool ggml_backend_buffer_is_host(ggml_backend_buffer_t buffer) {
  return in_turn([&] { return buffer_of(buffer).device->is_host(); });
}

void ggml_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value) {
  in_turn([&] {
    for (const context::TensorPtr& tensor : buffer_of(buffer).tensors) {
      tensor->require_live();
      std::memset(tensor->storage->writable(true), value, tensor->storage->type.bytes());
    }
  });
}

ggml_gallocr_t ggml_gallocr_new(ggml_backend_buffer_type_t buft) {
  return in_turn([&] {
    const ggml_backend_device& device = ggml_backend_device::live(buft, "buft");
    auto* allocator = new ggml_gallocr;
    allocator->device = &device;
    return allocator;
  });
}

void ggml_gallocr_free(ggml_gallocr_t galloc) { ggml_gallocr::release(galloc, "galloc"); }

bool ggml_gallocr_reserve(ggml_gallocr_t galloc, ggml_cgraph* graph) {
  return in_turn([&] {
    const context::Placement placement{{&ggml_gallocr::live(galloc, "galloc").device->open()}};
    galloc->bytes = std::max(galloc->bytes, compiled_bytes(graph_of(graph).split(placement)));
    return true;
  });
}

bool ggml_gallocr_alloc_graph(ggml_gallocr_t galloc, ggml_cgraph* graph) {
  return in_turn([&] {
    if (ggml_gallocr::live(galloc, "galloc").device->is_host()) expose_ends(graph_of(graph));
    return ggml_gallocr_reserve(galloc, graph);
  });
}

size_t ggml_gallocr_get_buffer_size(ggml_gallocr_t galloc, int buffer_id) {
  return in_turn([&] {
    if (buffer_id != 0) fail(ErrorKind::argument, "`buffer_id` must be 0.");
    return ggml_gallocr::live(galloc, "galloc").bytes;
  });
}

int ggml_backend_sched::threads() const {
  int most = 0;
  for (const ggml_backend* backend : backends) most = std::max(most, backend_of(backend).threads);
  return most;
}

ggml_backend_sched_t ggml_backend_sched_new(ggml_backend_t* backends,
                                            ggml_backend_buffer_type_t* /*bufts*/, int n_backends,
                                            size_t /*graph_size*/, bool /*parallel*/,
                                            bool /*op_offload*/) {
  return in_turn([&] {
    if (n_backends < 1) fail(ErrorKind::argument, "`n_backends` must be at least 1.");
    auto sched = std::make_unique<ggml_backend_sched>();
    sched->backends.assign(present(backends, "backends"), backends + n_backends);
    for (const ggml_backend* backend : sched->backends)
      sched->placement.devices.push_back(&backend_of(backend).device->open());
    return sched.release();
  });
}

void ggml_backend_sched_free(ggml_backend_sched_t sched) {
  ggml_backend_sched::release(sched, "sched");
}

void ggml_backend_sched_reset(ggml_backend_sched_t sched) {
  in_turn([&] { scheduler_of(sched).placement.pinned.clear(); });
}

void ggml_backend_sched_synchronize(ggml_backend_sched_t sched) {
  in_turn([&] { scheduler_of(sched); });
}

bool ggml_backend_sched_reserve(ggml_backend_sched_t sched, ggml_cgraph* graph) {
  return in_turn([&] {
    compiled_bytes(split_and_count(scheduler_of(sched), graph));
    return true;
  });
}

bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, ggml_cgraph* graph) {
  return in_turn([&] {
    if (backend_of(scheduler_of(sched).backends[0]).device->is_host()) expose_ends(graph_of(graph));
    return ggml_backend_sched_reserve(sched, graph);
  });
}

ggml_status ggml_backend_sched_graph_compute(ggml_backend_sched_t sched, ggml_cgraph* graph) {
  return computing([&] {
    split_and_count(scheduler_of(sched), graph);
    graph->compute(sched->placement, sched->threads());
  });
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, ggml_cgraph* graph) {
  return ggml_backend_sched_graph_compute(sched, graph);
}

int ggml_backend_sched_get_n_backends(ggml_backend_sched_t sched) {
  return in_turn([&] { return count(scheduler_of(sched).backends); });
}

int ggml_backend_sched_get_n_splits(ggml_backend_sched_t sched) {
  return in_turn([&] { return scheduler_of(sched).splits; });
}

int ggml_backend_sched_get_n_copies(ggml_backend_sched_t sched) {
  return in_turn([&] { return scheduler_of(sched).copies; });
}

ggml_backend_t ggml_backend_sched_get_backend(ggml_backend_sched_t sched, int index) {
  return in_turn([&] {
    if (index < 0 || index >= count(scheduler_of(sched).backends))
      fail(ErrorKind::argument, "The scheduler has no back end ", index, ".");
    return sched->backends[index];
  });
}

void ggml_backend_sched_set_tensor_backend(ggml_backend_sched_t sched, ggml_tensor* node,
                                           ggml_backend_t backend) {
  in_turn([&] {
    if (std::ranges::count(scheduler_of(sched).backends, backend) == 0)
      fail(ErrorKind::argument, "`backend` is not one of the scheduler's.");
    const context::TensorPtr& tensor = face_of(node, "node").tensor;
    Device& device = context::Placement{{&backend_of(backend).device->open()}}.device_for(tensor);
    sched->placement.pinned[tensor] = &device;
  });
}

ggml_backend_t ggml_backend_sched_get_tensor_backend(ggml_backend_sched_t sched,
                                                     ggml_tensor* node) {
  return in_turn([&] {
    const context::Placement& placement = scheduler_of(sched).placement;
    const Device& device = placement.device_for(face_of(node, "node").tensor);
    return sched
        ->backends[std::ranges::find(placement.devices, &device) - placement.devices.begin()];
  });
}
