# A user's function becomes plain data, which can be saved and needs R no more. It is traced for
# three numbers of rows, to learn how each of its constants depends on that number.
probe_rows <- c(101L, 103L, 211L)

# `call` takes the placeholders. `shapes` omit the rows, which only the first `batched` have.
trace_for_rows <- function(rows, call, shapes, batched, what) {
  trace <- traced(function(trace) {
    arguments <- lapply(seq_along(shapes), function(i) {
      shape <- c(if (i <= batched) rows, shapes[[i]])
      cpp_tensor(add_input(c(shape, if (length(shape) == 1L) 1L), "f32", list(argument = i)))
    })
    result <- trace_read(state_of(check_tensor(call(arguments), paste0(what, "()"))), "value")
    finish_slots(trace)
    result
  })
  unsupported <- c(trace$checks, trace$assignments, lapply(trace$inputs, `[[`, "write"))
  if (length(unlist(unsupported)) > 0L || !all(vapply(trace$hooks, identical, NA, draw_seed))) {
    abort_kiln("argument", "`", what, "` can't change tensors, or look up tokens or class numbers.")
  }
  for (input in Filter(function(input) is.null(input$argument), trace$inputs)) {
    array <- input$array %||%
      unless_null(input$slot, input$slot[[1L]][[as.character(input$slot[[2L]])]])
    step <- if (is.null(array)) {
      list("key", numeric())
    } else {
      list("literal", c(length(input$dim), input$dim, array_of(cpp_tensor(array))))
    }
    trace$steps[[input$step]][c("name", "parameters")] <- step
  }
  list(steps = trace$steps, result = trace$result$id, dim = trace$result$dim)
}

# Each parameter must be constant, linear in the rows, or inversely proportional to them.
generalised_step <- function(a, b, c) {
  same_form <- function(other) {
    identical(a[c("name", "operands")], other[c("name", "operands")]) &&
      length(a$parameters) == length(other$parameters)
  }
  if (!same_form(b) || !same_form(c)) {
    return(NULL)
  }
  if (identical(a$parameters, b$parameters) && identical(a$parameters, c$parameters)) {
    return(a)
  }
  values <- cbind(a$parameters, b$parameters, c$parameters)
  near <- function(x, y) (x == y | abs(x - y) <= 1e-9 * abs(y)) %in% TRUE
  fixed <- apply(values, 1L, function(row) length(unique(row)) == 1L)
  slope <- ifelse(fixed, 0, (values[, 2L] - values[, 1L]) / diff(probe_rows[1:2]))
  start <- values[, 1L] - slope * probe_rows[1L]
  linear <- fixed | near(start + slope * probe_rows[3L], values[, 3L])
  inverse <- values[, 1L] * probe_rows[1L]
  if (all(linear | near(inverse / probe_rows[3L], values[, 3L]))) {
    a$parameters <- ifelse(linear, start, 0)
    c(a, list(slope = ifelse(linear, slope, 0), inverse = ifelse(linear, 0, inverse)))
  }
}

script_for_any_rows <- function(call, shapes, batched, what) {
  scripts <- lapply(probe_rows, trace_for_rows, call, shapes, batched, what)
  steps <- lapply(scripts, `[[`, "steps")
  general <- if (length(unique(lengths(steps))) == 1L) do.call(Map, c(generalised_step, steps))
  if (is.null(general) || any(lengths(general) == 0L)) {
    abort_kiln(
      "argument", "`", what, "` must do the same for any number of rows.",
      hint = "Avoid loops over rows, and plain vectors with an element for each row."
    )
  }
  list(steps = general, result = scripts[[1L]]$result, one_number = all(scripts[[1L]]$dim == 1L))
}

with_identity <- function(traced) c(traced, identity = rlang::hash(traced))

#' A layer of your own
#'
#' `f` is written with tensors (see [tensor-syntax]) and traced once, into the same fused step as
#' the other layers. The model keeps the graph and not the function, so it saves and loads as any
#' other. Variables that `f` reads from outside are fixed when it is traced.
#'
#' Unlike the `ag_*()` layers, `f` has samples first, as all of a model's data do. It should treat
#' each row alone. Random draws are fresh in training, and fixed otherwise.
#' @inheritParams ggml_layer_dense
#' @param model A model whose shapes are known, or a node.
#' @param f `function(x)`, or with weights `function(x, weights)`. If it has an argument named
#'   `training`, that is `TRUE` or `FALSE`.
#' @param weights A named list of starting values. A vector arrives as a column, so give one value
#'   for each feature as a matrix of one row.
#' @inherit ggml_layer_dense return
#' @examples
#' leaky <- function(x, weights) ag_ifelse(x > 0, x, x * weights$slope)
#' ggml_input(8) |> ggml_layer_custom(leaky, weights = list(slope = matrix(0.25, 1, 8)))
#' @export
ggml_layer_custom <- function(
  model, f, weights = list(), input_shape = NULL, name = NULL, trainable = TRUE
) {
  f <- match.fun(f)
  if (!is.list(weights) || length(usable_names(names(weights))) != length(weights)) {
    abort_must_be("weights", "a list with a different name for each element", weights)
  }
  is_model <- inherits(model, "ggml_model")
  source <- if (is_model) nodes_at(model, only_output(model)) else check_nodes(model, "model", 1L)
  shape <- shape_of(source[[1L]]) %||% unless_null(input_shape, check_shape(input_shape))
  if (is.null(shape)) {
    abort_kiln("shape", "A custom layer needs an `input_shape` on the first layer.")
  }
  starts <- Map(check_weight, weights, weights, sprintf("weights$%s", names(weights)))
  shapes <- lapply(starts, extents)
  script <- function(...) {
    script_for_any_rows(shapes = c(list(shape), shapes), batched = 1L, what = "f", function(given) {
      own <- stats::setNames(given[-1L], names(weights))
      if (length(own) > 0L) f(given[[1L]], own, ...) else f(given[[1L]], ...)
    })
  }
  custom <- if ("training" %in% names(formals(f))) {
    list(script = script(training = FALSE), training = script(training = TRUE))
  } else {
    list(script = script())
  }
  custom$weights <- unname(Map(list, name = names(shapes), shape = shapes))
  config <- list(custom = with_identity(custom), starts = starts)
  add_layer(model, "custom", config, name, trainable, input_shape)
}

# Traces the losses and metrics that are functions, now that the targets' shapes are known.
with_traced_objectives <- function(model, targets) {
  settings <- model$compilation
  traced <- Map(
    targets,
    output_shapes(model),
    settings$functions$loss,
    f = function(y, shape, loss) {
      as_given <- !is.null(loss) && !is.null(dim(y)) && prod(dim(y)[-1L]) != prod(shape)
      target_shape <- if (as_given) dim(y)[-1L]
      functions <- c(list(custom = loss)[!is.null(loss)], settings$functions$metrics)
      scripts <- Map(functions, names(functions), f = function(f, name) {
        call <- function(given) f(given[[1L]], given[[2L]])
        what <- if (name == "custom") "loss" else name
        with_identity(list(
          name = name,
          script = script_for_any_rows(call, list(target_shape %||% shape, shape), 2L, what)
        ))
      })
      list(functions = scripts, target_shape = target_shape)
    }
  )
  model$compilation$functions <- NULL
  model$compilation$traced <- traced
  model
}
