// C's calls on devices and back ends, and on a tensor's bytes.
#include "capi/backends.h"

#include <cctype>
#include <cstring>

#include "core/system.h"
#include "cpu/cpu_device.h"
#include "gpu/devices.h"

using namespace kiln;
using namespace kiln::capi;

namespace {

ggml_backend_device& host_device() {
  static ggml_backend_device* const host = [] {
    auto* made = new ggml_backend_device;
    made->name = "cpu";
    made->label = "CPU";
    made->description = cpu_device().name();
    made->memory_bytes = usable_memory();
    return made;
  }();
  return *host;
}

// Listing GPUs starts their drivers, so a program that asks for the CPU alone never does it.
struct GpuList {
  std::deque<ggml_backend_device> all;
  // Each GPU once, in its fastest back end.
  std::vector<ggml_backend_device*> distinct;

  GpuList() {
    for (const DeviceRecord& record : list_gpus()) {
      if (!record.description.problem.empty()) continue;
      distinct.push_back(&add(record.name, record.description));
      for (const std::string& alias : record.aliases) add(alias, record.description);
    }
  }

  ggml_backend_device& add(const std::string& name, const gpu::Description& found) {
    ggml_backend_device& device = all.emplace_back();
    device.name = name;
    device.label = name[0] == 'c' ? "CUDA" : (name[0] == 'v' ? "Vulkan" : "OpenCL");
    device.label += name.substr(name.find(':') + 1);
    device.description = found.model;
    device.type = static_cast<enum ggml_backend_dev_type>(1 + static_cast<int>(found.kind));
    device.memory_bytes = found.memory_bytes;
    return device;
  }
};

GpuList& gpus() {
  static auto* const list = new GpuList;
  return *list;
}

std::string plain_device_name(std::string name) {
  std::erase(name, ':');
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0xff));
  return name;
}

void require_span(const Face& face, size_t offset, size_t size) {
  const size_t bytes = ggml_nbytes(&face);
  if (offset > bytes || size > bytes - offset)
    fail(ErrorKind::shape, "`offset` and `size` run past the tensor's ", bytes, " bytes.");
}

}  // namespace

Device& ggml_backend_device::open() const { return find_device(name); }

void ggml_backend_load_all() { ggml_backend_dev_count(); }

size_t ggml_backend_dev_count() {
  return in_turn([] { return 1 + gpus().distinct.size(); });
}

ggml_backend_dev_t ggml_backend_dev_get(size_t index) {
  return in_turn([&] {
    if (index == 0) return &host_device();
    if (index > gpus().distinct.size())
      fail(ErrorKind::argument, "There is no device ", index, ".");
    return gpus().distinct[index - 1];
  });
}

ggml_backend_dev_t ggml_backend_dev_by_name(const char* name) {
  return in_turn([&]() -> ggml_backend_dev_t {
    const std::string wanted = plain_device_name(present(name, "name"));
    if (wanted == "cpu") return &host_device();
    for (ggml_backend_device& device : gpus().all) {
      const std::string own = plain_device_name(device.name);
      if (own == wanted || own == wanted + "0") return &device;
    }
    return nullptr;
  });
}

ggml_backend_dev_t ggml_backend_dev_by_type(enum ggml_backend_dev_type type) {
  return in_turn([&] {
    if (type == GGML_BACKEND_DEVICE_TYPE_CPU) return &host_device();
    const auto found = std::ranges::find(gpus().distinct, type, &ggml_backend_device::type);
    return found == gpus().distinct.end() ? nullptr : *found;
  });
}

const char* ggml_backend_dev_name(ggml_backend_dev_t device) {
  return in_turn([&] { return device_of(device).label.c_str(); });
}

const char* ggml_backend_dev_description(ggml_backend_dev_t device) {
  return in_turn([&] { return device_of(device).description.c_str(); });
}

enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device) {
  return in_turn([&] { return device_of(device).type; });
}

void ggml_backend_dev_memory(ggml_backend_dev_t device, size_t* free, size_t* total) {
  in_turn([&] {
    *present(free, "free") = device_of(device).open().free_bytes();
    *present(total, "total") = device->memory_bytes;
  });
}

bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const ggml_tensor* op) {
  return in_turn(
      [&] { return context::supports(device_of(device).open(), *face_of(op, "op").tensor); });
}

ggml_backend_t ggml_backend_dev_init(ggml_backend_dev_t device, const char* params) {
  return in_turn([&] {
    if (params != nullptr && *params != 0) fail(ErrorKind::argument, "No device takes `params`.");
    device_of(device).open();
    auto* backend = new ggml_backend;
    backend->device = device;
    return backend;
  });
}

ggml_backend_t ggml_backend_init_by_name(const char* name, const char* params) {
  ggml_backend_dev_t device = ggml_backend_dev_by_name(name);
  return device == nullptr ? nullptr : ggml_backend_dev_init(device, params);
}

ggml_backend_t ggml_backend_init_by_type(enum ggml_backend_dev_type type, const char* params) {
  ggml_backend_dev_t device = ggml_backend_dev_by_type(type);
  return device == nullptr ? nullptr : ggml_backend_dev_init(device, params);
}

ggml_backend_t ggml_backend_init_best() {
  for (const auto type : {GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU}) {
    if (ggml_backend_t backend = ggml_backend_init_by_type(type, nullptr)) return backend;
  }
  return ggml_backend_cpu_init();
}

ggml_backend_t ggml_backend_cpu_init() { return ggml_backend_init_by_name("CPU", nullptr); }

void ggml_backend_free(ggml_backend_t backend) { ggml_backend::release(backend, "backend"); }

void ggml_backend_synchronize(ggml_backend_t backend) {
  in_turn([&] { backend_of(backend); });
}

const char* ggml_backend_name(ggml_backend_t backend) {
  return in_turn([&] { return backend_of(backend).device->label.c_str(); });
}

ggml_backend_dev_t ggml_backend_get_device(ggml_backend_t backend) {
  return in_turn([&] { return backend_of(backend).device; });
}

bool ggml_backend_is_cpu(ggml_backend_t backend) {
  return in_turn([&] { return backend_of(backend).device->is_host(); });
}

void ggml_backend_cpu_set_n_threads(ggml_backend_t backend, int n_threads) {
  in_turn([&] {
    if (!backend_of(backend).device->is_host() || n_threads < 1)
      fail(ErrorKind::argument, "`backend` must be the CPU, and `n_threads` at least 1.");
    backend->threads = n_threads;
  });
}

ggml_backend_buffer_type_t ggml_backend_get_default_buffer_type(ggml_backend_t backend) {
  return ggml_backend_get_device(backend);
}

ggml_backend_buffer_type_t ggml_backend_cpu_buffer_type() { return ggml_backend_dev_get(0); }

ggml_status ggml_backend_graph_compute(ggml_backend_t backend, ggml_cgraph* graph) {
  return computing([&] {
    const context::Placement placement{{&backend_of(backend).device->open()}};
    ggml_cgraph::live(graph, "graph").compute(placement, backend->threads);
  });
}

ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, ggml_cgraph* graph) {
  return ggml_backend_graph_compute(backend, graph);
}

void ggml_backend_tensor_set(ggml_tensor* tensor, const void* data, size_t offset, size_t size) {
  in_turn([&] {
    Face& face = face_of(tensor);
    require_span(face, offset, size);
    if (size == 0) return;
    present(data, "data");
    std::memmove(face.writable_bytes(size) + offset, data, size);
  });
}

void ggml_backend_tensor_get(const ggml_tensor* tensor, void* data, size_t offset, size_t size) {
  in_turn([&] {
    Face& face = face_of(tensor);
    require_span(face, offset, size);
    if (size > 0) std::memmove(present(data, "data"), face.readable_bytes() + offset, size);
  });
}

void ggml_backend_tensor_copy(ggml_tensor* src, ggml_tensor* dst) {
  in_turn([&] {
    Face& from = face_of(src, "src");
    if (from.type != face_of(dst, "dst").type || !ggml_are_same_shape(src, dst) ||
        !ggml_is_contiguous(src) || !ggml_is_contiguous(dst)) {
      fail(ErrorKind::shape, "`src` and `dst` must be contiguous, with one type and shape.");
    }
    ggml_backend_tensor_set(dst, from.readable_bytes(), 0, ggml_nbytes(src));
  });
}
