/* Devices, back ends and the scheduler. Tensors live on the host and a GPU keeps a copy of each, so
 * any back end can use any tensor. Every call waits for its work. */
#ifndef GGML_BACKEND_H
#define GGML_BACKEND_H

#include "ggml.h"

/* NOLINTBEGIN */
typedef struct ggml_backend* ggml_backend_t;
typedef struct ggml_backend_device* ggml_backend_dev_t;
/* Each device has one kind of memory. */
typedef struct ggml_backend_device* ggml_backend_buffer_type_t;
typedef struct ggml_backend_buffer* ggml_backend_buffer_t;
typedef struct ggml_backend_sched* ggml_backend_sched_t;

/* A driver that runs in software counts as an accelerator. */
enum ggml_backend_dev_type {
  GGML_BACKEND_DEVICE_TYPE_CPU, GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU,
  GGML_BACKEND_DEVICE_TYPE_ACCEL
};

/* Devices, of which the CPU is the first. Names are as in "CPU", "CUDA0" or "vulkan:1". A search
 * that finds nothing gives null, and is no failure. */
KILN_PROCEDURE(ggml_backend_load_all, (void), ())
KILN_FUNCTION(size_t, ggml_backend_dev_count, (void), ())
KILN_FUNCTION(ggml_backend_dev_t, ggml_backend_dev_get, (size_t index), (index))
KILN_FUNCTION(ggml_backend_dev_t, ggml_backend_dev_by_name, (const char* name), (name))
KILN_FUNCTION(ggml_backend_dev_t, ggml_backend_dev_by_type, (enum ggml_backend_dev_type type),
              (type))
KILN_FUNCTION(const char*, ggml_backend_dev_name, (ggml_backend_dev_t device), (device))
KILN_FUNCTION(const char*, ggml_backend_dev_description, (ggml_backend_dev_t device), (device))
KILN_FUNCTION(enum ggml_backend_dev_type, ggml_backend_dev_type, (ggml_backend_dev_t device),
              (device))
KILN_PROCEDURE(ggml_backend_dev_memory, (ggml_backend_dev_t device, size_t* free, size_t* total),
               (device, free, total))
KILN_FUNCTION(bool, ggml_backend_dev_supports_op,
              (ggml_backend_dev_t device, const struct ggml_tensor* op), (device, op))

/* Back ends. No device takes `params`, which must be null or empty. */
KILN_FUNCTION(ggml_backend_t, ggml_backend_dev_init,
              (ggml_backend_dev_t device, const char* params), (device, params))
KILN_FUNCTION(ggml_backend_t, ggml_backend_init_by_name, (const char* name, const char* params),
              (name, params))
KILN_FUNCTION(ggml_backend_t, ggml_backend_init_by_type,
              (enum ggml_backend_dev_type type, const char* params), (type, params))
KILN_FUNCTION(ggml_backend_t, ggml_backend_init_best, (void), ())
KILN_FUNCTION(ggml_backend_t, ggml_backend_cpu_init, (void), ())
KILN_PROCEDURE(ggml_backend_free, (ggml_backend_t backend), (backend))
KILN_PROCEDURE(ggml_backend_synchronize, (ggml_backend_t backend), (backend))
KILN_FUNCTION(const char*, ggml_backend_name, (ggml_backend_t backend), (backend))
KILN_FUNCTION(ggml_backend_dev_t, ggml_backend_get_device, (ggml_backend_t backend), (backend))
KILN_FUNCTION(bool, ggml_backend_is_cpu, (ggml_backend_t backend), (backend))
KILN_PROCEDURE(ggml_backend_cpu_set_n_threads, (ggml_backend_t backend, int n_threads),
               (backend, n_threads))
KILN_FUNCTION(ggml_backend_buffer_type_t, ggml_backend_get_default_buffer_type,
              (ggml_backend_t backend), (backend))
KILN_FUNCTION(ggml_backend_buffer_type_t, ggml_backend_cpu_buffer_type, (void), ())
KILN_FUNCTION(enum ggml_status, ggml_backend_graph_compute,
              (ggml_backend_t backend, struct ggml_cgraph* graph), (backend, graph))
KILN_FUNCTION(enum ggml_status, ggml_backend_graph_compute_async,
              (ggml_backend_t backend, struct ggml_cgraph* graph), (backend, graph))

/* Bytes, counted from a tensor's first. */
KILN_PROCEDURE(ggml_backend_tensor_set,
               (struct ggml_tensor* tensor, const void* data, size_t offset, size_t size),
               (tensor, data, offset, size))
KILN_PROCEDURE(ggml_backend_tensor_get,
               (const struct ggml_tensor* tensor, void* data, size_t offset, size_t size),
               (tensor, data, offset, size))
/* Between contiguous tensors of one type and shape. */
KILN_PROCEDURE(ggml_backend_tensor_copy, (struct ggml_tensor* src, struct ggml_tensor* dst),
               (src, dst))

/* A buffer stands for some tensors, which keep their memory until their context is freed. */
KILN_PROCEDURE(ggml_backend_buffer_free, (ggml_backend_buffer_t buffer), (buffer))
KILN_FUNCTION(const char*, ggml_backend_buffer_name, (ggml_backend_buffer_t buffer), (buffer))
KILN_FUNCTION(size_t, ggml_backend_buffer_get_size, (ggml_backend_buffer_t buffer), (buffer))
KILN_FUNCTION(bool, ggml_backend_buffer_is_host, (ggml_backend_buffer_t buffer), (buffer))
KILN_PROCEDURE(ggml_backend_buffer_clear, (ggml_backend_buffer_t buffer, uint8_t value),
               (buffer, value))

/* A scheduler gives each op to the first of its back ends that supports it. The arguments after
 * `n_backends`, and `bufts`, arrange ggml's buffers, and kiln's arrange themselves. */
KILN_FUNCTION(ggml_backend_sched_t, ggml_backend_sched_new,
              (ggml_backend_t* backends, ggml_backend_buffer_type_t* bufts, int n_backends,
               size_t graph_size, bool parallel, bool op_offload),
              (backends, bufts, n_backends, graph_size, parallel, op_offload))
KILN_PROCEDURE(ggml_backend_sched_free, (ggml_backend_sched_t sched), (sched))
KILN_PROCEDURE(ggml_backend_sched_reset, (ggml_backend_sched_t sched), (sched))
KILN_PROCEDURE(ggml_backend_sched_synchronize, (ggml_backend_sched_t sched), (sched))
KILN_FUNCTION(bool, ggml_backend_sched_reserve,
              (ggml_backend_sched_t sched, struct ggml_cgraph* graph), (sched, graph))
KILN_FUNCTION(bool, ggml_backend_sched_alloc_graph,
              (ggml_backend_sched_t sched, struct ggml_cgraph* graph), (sched, graph))
KILN_FUNCTION(enum ggml_status, ggml_backend_sched_graph_compute,
              (ggml_backend_sched_t sched, struct ggml_cgraph* graph), (sched, graph))
KILN_FUNCTION(enum ggml_status, ggml_backend_sched_graph_compute_async,
              (ggml_backend_sched_t sched, struct ggml_cgraph* graph), (sched, graph))
KILN_FUNCTION(int, ggml_backend_sched_get_n_backends, (ggml_backend_sched_t sched), (sched))
KILN_FUNCTION(int, ggml_backend_sched_get_n_splits, (ggml_backend_sched_t sched), (sched))
KILN_FUNCTION(int, ggml_backend_sched_get_n_copies, (ggml_backend_sched_t sched), (sched))
KILN_FUNCTION(ggml_backend_t, ggml_backend_sched_get_backend,
              (ggml_backend_sched_t sched, int index), (sched, index))
KILN_PROCEDURE(ggml_backend_sched_set_tensor_backend,
               (ggml_backend_sched_t sched, struct ggml_tensor* node, ggml_backend_t backend),
               (sched, node, backend))
KILN_FUNCTION(ggml_backend_t, ggml_backend_sched_get_tensor_backend,
              (ggml_backend_sched_t sched, struct ggml_tensor* node), (sched, node))
/* NOLINTEND */

#endif
