#' Graphs of ggml tensors, and their gradients
#'
#' A graph holds the ops that a result depends on. Its first compute compiles them into one fused
#' program, which later computes and equal graphs reuse. Set the inputs again between computes.
#' @param ctx A context. To add a result to a graph, give that graph to
#'   `ggml_build_forward_expand()` instead.
#' @param graph A graph.
#' @param tensor A tensor.
#' @param i A node's number, from 0; negative numbers count from the end.
#' @param name A tensor's name.
#' @return As described for each function.
#' @seealso [ggml_backend_cpu_init()] for GPUs, and [ggml_opt()].
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_set_param(ggml_new_f32(ctx, 3))
#' backward <- ggml_build_backward(ctx, ggml_build_forward(ctx, ggml_sqr(ctx, x)))
#' ggml_graph_compute(ctx, backward)
#' ggml_get_f32(ggml_graph_get_grad(backward, x))
#' ggml_free(ctx)
#' @name ggml_graphs
#' @eval context_help("graphs")
NULL

define_context_page(
  "graphs",
  "build_forward_expand build_forward" = c("ctx, tensor", "the graph that gives `tensor`."),
  build_backward = c(
    "ctx, graph", "a graph that also finds the gradient of the sum of the last result, for each",
    "tensor marked by [ggml_set_param()]. Each compute replaces the gradients."
  ),
  graph_get_grad = c("graph, tensor", "the tensor that receives a parameter's gradient."),
  graph_n_nodes = c("graph", "the number of ops, views included."),
  graph_node = c("graph, i", "one of them."),
  graph_get_tensor = c("graph, name", "the first tensor of that name, or `NULL`.")
)

define_context_page(
  "graphs",
  quiet = TRUE,
  graph_compute = c("ctx, graph", "runs it on the CPU."),
  graph_reset = c("graph", "sets its gradients to zero.")
)

# The table gives its help and its export, but it has an entry point of its own.
ggml_graph_compute <- function(ctx, graph) invisible(.Call(`_kiln_cpp_graph_compute`, ctx, graph))

with_threads <- function(n_threads, code) {
  if (n_threads > 0L) {
    before <- ggml_get_n_threads()
    on.exit(ggml_set_n_threads(before))
    ggml_set_n_threads(n_threads)
  }
  code
}

#' Compute, print or draw a graph of ggml tensors
#'
#' `ggml_graph_compute_with_ctx()` is [ggml_graph_compute()] with its own number of threads.
#' `ggml_graph_dump_dot()` writes a file for Graphviz.
#' @inheritParams ggml_graphs
#' @param ctx A context.
#' @param n_threads A count, or 0 for [ggml_get_n_threads()].
#' @param leafs Another graph, such as the forward part of `graph`, whose tensors are shaded.
#' @param filename A path.
#' @return `NULL`, invisibly.
#' @examples
#' ctx <- ggml_init()
#' ggml_graph_print(ggml_build_forward(ctx, ggml_exp(ctx, ggml_new_f32(ctx, 1))))
#' ggml_free(ctx)
#' @export
ggml_graph_compute_with_ctx <- function(ctx, graph, n_threads = 0L) {
  with_threads(check_count(n_threads, 0L), ggml_graph_compute(ctx, graph))
}

graph_listing <- function(graph) {
  rlang::set_names(context_call("graph_listing", graph = graph), c("tensors", "sources", "keys"))
}

#' @rdname ggml_graph_compute_with_ctx
#' @export
ggml_graph_print <- function(graph) {
  listing <- graph_listing(graph)
  sources <- vapply(listing$sources, function(x) paste(sprintf(" #%d", x), collapse = ""), "")
  writeLines(paste0(
    "#", seq_along(sources), " ", vapply(listing$tensors, describe_ggml_tensor, ""),
    ifelse(nzchar(sources), " <-", ""), sources
  ))
}

#' @rdname ggml_graph_compute_with_ctx
#' @export
ggml_graph_dump_dot <- function(graph, leafs = NULL, filename) {
  check_string(filename)
  listing <- graph_listing(graph)
  labels <- vapply(listing$tensors, describe_ggml_tensor, "")
  labels <- gsub("&", "&amp;", gsub("([\"\\\\])", "\\\\\\1", labels), fixed = TRUE)
  shaded <- listing$keys %in% unless_null(leafs, graph_listing(leafs)$keys)
  nodes <- seq_along(labels)
  lines <- c(
    "digraph ggml {",
    sprintf(
      "  n%d [shape=box, label=\"%s\"%s];",
      nodes, gsub("[[:cntrl:]]", " ", labels), ifelse(shaded, ", style=filled", "")
    ),
    sprintf("  n%d -> n%d;", unlist(listing$sources), rep(nodes, lengths(listing$sources))),
    "}"
  )
  write_whole(filename, function(partial) {
    refused <- function(condition) abort_kiln("file", "It is protected, or the disk is full.")
    tryCatch(writeLines(lines, partial, useBytes = TRUE), warning = refused, error = refused)
  })
  invisible()
}

#' Minimise a ggml tensor
#'
#' Changes the tensors marked by [ggml_set_param()] to minimise `f`, and leaves them at the last
#' accepted point. Use `GGML_TYPE_F64` for more than about four digits.
#' @param ctx A context.
#' @param f A tensor of one element.
#' @param method `"lbfgs"` or `"adam"`.
#' @param max_iter The most steps to take.
#' @param tolerance It has converged when the gradient's length is below this times that of the
#'   parameters, or times 1 if that is more.
#' @param linesearch,history For L-BFGS: the condition that a step must meet (`"wolfe"`,
#'   `"strong_wolfe"` or `"armijo"`), and how many past steps to remember.
#' @param learning_rate For Adam.
#' @param backend A back end or a scheduler.
#' @return A list of the `value`, the `iterations` and a `status`: `"converged"`, `"max_iter"`, or
#'   `"line_search"` if no better point was found, as happens at the limit of precision.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_set_param(ggml_new_f32(ctx, 0))
#' ggml_opt(ctx, ggml_sqr(ctx, ggml_sub(ctx, x, ggml_new_f32(ctx, 2))))
#' ggml_get_f32(x)
#' ggml_free(ctx)
#' @export
ggml_opt <- function(
  ctx, f, method = "lbfgs", max_iter = 1000L, tolerance = 1e-5, linesearch = "wolfe", history = 6L,
  learning_rate = 0.001, backend = ggml_backend_cpu_init()
) {
  settings <- list(
    ctx = ctx, f = f, method = check_choice(method, c("lbfgs", "adam")), max_iter = max_iter,
    tolerance = check_number(tolerance), history = check_count(history),
    linesearch = check_choice(linesearch, c("wolfe", "strong_wolfe", "armijo")),
    learning_rate = check_number(learning_rate), placement = placement_of(backend)
  )
  found <- with_threads(threads_of(backend), cpp_context_call("minimize", settings))
  rlang::set_names(found, c("value", "iterations", "status"))
}
