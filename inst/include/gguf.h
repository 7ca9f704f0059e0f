/* Reads and writes GGUF files, under ggml's names. Failures are reported as in ggml.h. Keys and
 * tensors are numbered from 0, and a search that finds nothing gives -1. A pointer that a getter
 * gives lasts until the next change to the file's context. */
#ifndef GGUF_H
#define GGUF_H

#include "ggml.h"

/* NOLINTBEGIN */
#define GGUF_VERSION 3
#define GGUF_DEFAULT_ALIGNMENT 32

enum gguf_type {
  GGUF_TYPE_UINT8, GGUF_TYPE_INT8, GGUF_TYPE_UINT16, GGUF_TYPE_INT16, GGUF_TYPE_UINT32,
  GGUF_TYPE_INT32, GGUF_TYPE_FLOAT32, GGUF_TYPE_BOOL, GGUF_TYPE_STRING, GGUF_TYPE_ARRAY,
  GGUF_TYPE_UINT64, GGUF_TYPE_INT64, GGUF_TYPE_FLOAT64, GGUF_TYPE_COUNT
};

/* Unless `ctx` is null, it receives a new context with the file's tensors, for the caller to free.
 * With `no_alloc`, their data are not read. Each part of a split file is opened by itself. */
struct gguf_init_params {
  bool no_alloc;
  struct ggml_context** ctx;
};

struct gguf_context;
KILN_FUNCTION(struct gguf_context*, gguf_init_from_file,
              (const char* path, struct gguf_init_params params), (path, params))
KILN_FUNCTION(struct gguf_context*, gguf_init_empty, (void), ())
KILN_PROCEDURE(gguf_free, (struct gguf_context* ctx), (ctx))
KILN_FUNCTION(const char*, gguf_type_name, (enum gguf_type type), (type))
KILN_FUNCTION(uint32_t, gguf_get_version, (const struct gguf_context* ctx), (ctx))
KILN_FUNCTION(size_t, gguf_get_alignment, (const struct gguf_context* ctx), (ctx))
KILN_FUNCTION(size_t, gguf_get_data_offset, (const struct gguf_context* ctx), (ctx))

/* Metadata. */
KILN_FUNCTION(int64_t, gguf_get_n_kv, (const struct gguf_context* ctx), (ctx))
KILN_FUNCTION(int64_t, gguf_find_key, (const struct gguf_context* ctx, const char* key), (ctx, key))
KILN_FUNCTION(const char*, gguf_get_key, (const struct gguf_context* ctx, int64_t key_id),
              (ctx, key_id))
KILN_FUNCTION(const char*, gguf_get_val_str, (const struct gguf_context* ctx, int64_t key_id),
              (ctx, key_id))
KILN_FUNCTION(enum gguf_type, gguf_get_kv_type, (const struct gguf_context* ctx, int64_t key_id),
              (ctx, key_id))
KILN_FUNCTION(enum gguf_type, gguf_get_arr_type, (const struct gguf_context* ctx, int64_t key_id),
              (ctx, key_id))
KILN_FUNCTION(size_t, gguf_get_arr_n, (const struct gguf_context* ctx, int64_t key_id),
              (ctx, key_id))
KILN_FUNCTION(const void*, gguf_get_arr_data, (const struct gguf_context* ctx, int64_t key_id),
              (ctx, key_id))
KILN_FUNCTION(const char*, gguf_get_arr_str,
              (const struct gguf_context* ctx, int64_t key_id, size_t i), (ctx, key_id, i))

/* Setting a key replaces its value. gguf_set_kv() copies all of another file's. */
KILN_PROCEDURE(gguf_set_val_str, (struct gguf_context* ctx, const char* key, const char* value),
               (ctx, key, value))
KILN_PROCEDURE(gguf_set_arr_data,
               (struct gguf_context* ctx, const char* key, enum gguf_type type, const void* data,
                size_t n), (ctx, key, type, data, n))
KILN_PROCEDURE(gguf_set_arr_str,
               (struct gguf_context* ctx, const char* key, const char** data, size_t n),
               (ctx, key, data, n))
KILN_PROCEDURE(gguf_set_kv, (struct gguf_context* ctx, const struct gguf_context* src), (ctx, src))
KILN_FUNCTION(int64_t, gguf_remove_key, (struct gguf_context* ctx, const char* key), (ctx, key))

/* gguf_get_val_u8(), gguf_set_val_u8() and so on. A getter must match the key's type. */
#define KILN_GGUF_NUMBERS(X) \
  X(u8, uint8_t, UINT8) X(i8, int8_t, INT8) X(u16, uint16_t, UINT16) X(i16, int16_t, INT16) \
  X(u32, uint32_t, UINT32) X(i32, int32_t, INT32) X(u64, uint64_t, UINT64) X(i64, int64_t, INT64) \
  X(f32, float, FLOAT32) X(f64, double, FLOAT64) X(bool, bool, BOOL)
#define KILN_GGUF_ACCESSORS(suffix, type, code) \
  KILN_FUNCTION(type, gguf_get_val_##suffix, (const struct gguf_context* ctx, int64_t key_id), \
                (ctx, key_id)) \
  KILN_PROCEDURE(gguf_set_val_##suffix, (struct gguf_context* ctx, const char* key, type value), \
                 (ctx, key, value))
KILN_GGUF_NUMBERS(KILN_GGUF_ACCESSORS)
#undef KILN_GGUF_ACCESSORS

/* Tensors. An offset counts from gguf_get_data_offset(). */
KILN_FUNCTION(int64_t, gguf_get_n_tensors, (const struct gguf_context* ctx), (ctx))
KILN_FUNCTION(int64_t, gguf_find_tensor, (const struct gguf_context* ctx, const char* name),
              (ctx, name))
KILN_FUNCTION(const char*, gguf_get_tensor_name,
              (const struct gguf_context* ctx, int64_t tensor_id), (ctx, tensor_id))
KILN_FUNCTION(enum ggml_type, gguf_get_tensor_type,
              (const struct gguf_context* ctx, int64_t tensor_id), (ctx, tensor_id))
KILN_FUNCTION(size_t, gguf_get_tensor_offset, (const struct gguf_context* ctx, int64_t tensor_id),
              (ctx, tensor_id))
KILN_FUNCTION(size_t, gguf_get_tensor_size, (const struct gguf_context* ctx, int64_t tensor_id),
              (ctx, tensor_id))

/* The tensor must be contiguous, have a name of its own, and last until the file is written. */
KILN_PROCEDURE(gguf_add_tensor, (struct gguf_context* ctx, const struct ggml_tensor* tensor),
               (ctx, tensor))
/* Writes all of the file or none. Unless `only_meta`, every tensor must have been added. */
KILN_FUNCTION(bool, gguf_write_to_file,
              (const struct gguf_context* ctx, const char* path, bool only_meta),
              (ctx, path, only_meta))
/* NOLINTEND */

#endif
