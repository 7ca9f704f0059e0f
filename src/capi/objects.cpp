#include "capi/objects.h"

#include <cstring>

#include "context/op_names.h"
#include "core/thread_pool.h"

namespace kiln::capi {
namespace {

std::unordered_map<const context::Tensor*, Face*>& faces() {
  static auto* const all = new std::unordered_map<const context::Tensor*, Face*>;
  return *all;
}

const Face& owner_of(const Face& face) {
  return face.view_src == nullptr ? face : face_of(face.view_src);
}

class FewerThreads {
 public:
  explicit FewerThreads(int most) {
    if (most > 0) set_thread_count(std::min(most, saved_));
  }
  ~FewerThreads() { set_thread_count(saved_); }
  FewerThreads(const FewerThreads&) = delete;
  FewerThreads& operator=(const FewerThreads&) = delete;

 private:
  int saved_ = thread_count();
};

}  // namespace

Face::Face(context::TensorPtr shown)
    : ggml_tensor{}, tensor(std::move(shown)), description(context::op_description(*tensor)) {
  type = static_cast<ggml_type>(tensor->stored_type().code);
  std::copy_n(tensor->ne.begin(), GGML_MAX_DIMS, ne);
  std::copy_n(tensor->stored_nb().begin(), GGML_MAX_DIMS, nb);
  op = context::op_number(*tensor);
  for (int i = 0; i < std::min(count(tensor->sources), GGML_MAX_SRC); ++i)
    src[i] = face_for(tensor->sources[i].tensor);
  view_src = face_for(tensor->base);
  view_offs = tensor->storage->stored_bytes(tensor->offset);
  if (view_src != nullptr && view_src->data != nullptr)
    data = static_cast<std::byte*>(view_src->data) + view_offs;
  faces()[tensor.get()] = this;
}

Face::~Face() { faces().erase(tensor.get()); }

void Face::expose() {
  if (data != nullptr) return;
  if (view_src == nullptr) {
    data = tensor->storage->pin();
    return;
  }
  face_of(view_src).expose();
  data = static_cast<std::byte*>(view_src->data) + view_offs;
}

bool Face::is_lent() const {
  const Face& owner = owner_of(*this);
  context::Storage& storage = *tensor->storage;
  return owner.data != nullptr && (!storage.is_pinned() || owner.data != storage.pin());
}

const std::byte* Face::readable_bytes() {
  if (!is_lent()) return tensor->storage->current()->host.data() + view_offs;
  expose();
  return static_cast<const std::byte*>(data);
}

std::byte* Face::writable_bytes(size_t size) {
  context::Storage& storage = *tensor->storage;
  if (!is_lent())
    return storage.writable(static_cast<Index>(size) == storage.type.bytes()) + view_offs;
  expose();
  return static_cast<std::byte*>(data);
}

Face& face_of(const ggml_tensor* tensor, std::string_view name) {
  Face& face = Face::live(static_cast<const Face*>(tensor), name);
  face.tensor->require_live();
  return face;
}

Face* face_for(const context::TensorPtr& tensor) {
  const auto found = faces().find(tensor.get());
  return found == faces().end() ? nullptr : found->second;
}

context::ComputeGraph& graph_of(const ggml_cgraph* graph) {
  context::ComputeGraph& inner = *ggml_cgraph::live(graph, "graph").inner;
  inner.require_live();
  return inner;
}

}  // namespace kiln::capi

void ggml_cgraph::compute(const kiln::context::Placement& placement, int threads) const {
  using namespace kiln;
  inner->require_live();
  const capi::FewerThreads limit(threads);
  for (const context::TensorPtr& leaf : inner->leaves()) {
    const capi::Face* face = capi::face_for(leaf);
    if (face != nullptr && face->is_lent())
      std::memcpy(leaf->storage->writable(true), face->data, leaf->span_bytes());
  }
  inner->compute(placement);
  for (const context::TensorPtr& node : inner->nodes()) {
    const capi::Face* face = capi::face_for(node);
    if (node->operation->view || face == nullptr || !face->is_lent()) continue;
    std::memcpy(capi::owner_of(*face).data, node->storage->current()->host.data(),
                node->storage->type.bytes());
  }
}

void ggml_context::reset() {
  inner.reset();
  graphs.clear();
  faces.clear();
}

ggml_tensor* ggml_context::show_new_tensors() {
  while (faces.size() < inner.tensors().size()) {
    kiln::capi::Face& face = faces.emplace_back(inner.tensors()[faces.size()]);
    if (!inner.no_alloc && face.view_src == nullptr) face.expose();
  }
  return &faces.back();
}

ggml_tensor* ggml_context::record(std::string_view op, std::vector<kiln::context::Source> sources,
                                  kiln::Settings settings) {
  kiln::context::record(inner, *kiln::context::find_operation(op), std::move(sources),
                        std::move(settings));
  return show_new_tensors();
}
