/* Memory for the tensors of contexts made with `no_alloc`. kiln finds it without being asked, so
 * these calls are needed only to give tensors `data`, which they do for the CPU alone. */
#ifndef GGML_ALLOC_H
#define GGML_ALLOC_H

#include "ggml-backend.h"

/* NOLINTBEGIN */
typedef struct ggml_gallocr* ggml_gallocr_t;

/* For every tensor that the context has. */
KILN_FUNCTION(ggml_backend_buffer_t, ggml_backend_alloc_ctx_tensors,
              (struct ggml_context* ctx, ggml_backend_t backend), (ctx, backend))

KILN_FUNCTION(ggml_gallocr_t, ggml_gallocr_new, (ggml_backend_buffer_type_t buft), (buft))
KILN_PROCEDURE(ggml_gallocr_free, (ggml_gallocr_t galloc), (galloc))
/* Both compile the graph. The second gives `data` to its leaves, results and outputs. */
KILN_FUNCTION(bool, ggml_gallocr_reserve, (ggml_gallocr_t galloc, struct ggml_cgraph* graph),
              (galloc, graph))
KILN_FUNCTION(bool, ggml_gallocr_alloc_graph, (ggml_gallocr_t galloc, struct ggml_cgraph* graph),
              (galloc, graph))
/* The most working memory that a graph has needed. `buffer_id` must be 0. */
KILN_FUNCTION(size_t, ggml_gallocr_get_buffer_size, (ggml_gallocr_t galloc, int buffer_id),
              (galloc, buffer_id))
/* NOLINTEND */

#endif
