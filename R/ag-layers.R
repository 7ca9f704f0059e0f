# A module is an environment with `forward()`, `parameters()` and `training`. `recipe` holds the
# arguments that made it, so that a file can rebuild it with no code.
new_module <- function(class, recipe, parameters, forward) {
  refuse_while_tracing("Making a layer")
  self <- new_object(class, training = TRUE, recipe = recipe)
  list2env(parameters, self)
  self$parameters <- self$params <- function() mget(as.character(names(parameters)), self)
  # Reading through `field` lets a compiled function notice when one is replaced.
  field <- function(name) if (is.null(the$trace)) .subset2(self, name) else watch(self, name)
  self$forward <- function(...) forward(field, ...)
  self
}

uniform_parameter <- function(rows, columns, limit = sqrt(6 / (rows + columns))) {
  ag_param(matrix(stats::runif(rows * columns, -limit, limit), rows))
}

dropped <- function(x, rate) {
  if (rate == 0) x else x * ((noise("runif", matrix_shape(x), x) >= rate) / (1 - rate))
}

#' Layers for tensors
#'
#' Each layer is an environment with `$forward(x)` and `$parameters()`. Samples are columns.
#'
#' * `ag_linear()` has `W` (`out x in`) and `b`.
#' * `ag_batch_norm()` has `gamma`, `beta`, `running_mean` and `running_var`. It uses the running
#'   statistics in evaluation, and for a single sample.
#' * `ag_embedding()` has `weight` (`dim x vocab_size`), and gives a column for each token, from 0.
#' * `ag_multihead_attention()` has `W_q`, `W_k`, `W_v`, `W_o` and `b_o`, and
#'   `$forward(q, k = q, v = k, causal_mask = FALSE)` on `d_model x length`.
#' * `ag_sequential()` has `$layers`, and names their parameters `layer1_W` and so on. A layer of
#'   your own is any list or environment with `forward` and `parameters`.
#'
#' `ag_train()` and `ag_eval()` set `training`, in place, on a model and all that it holds.
#' @param in_features,out_features,num_features,d_model,dim Numbers of rows.
#' @param activation As in [ggml_layer_dense()].
#' @param rate,dropout The share of values, or of attention weights, dropped in training.
#' @param eps Added to the variance.
#' @param momentum The weight of each batch in the running statistics.
#' @param vocab_size The number of different tokens.
#' @param n_heads The number of heads, which must divide `d_model`.
#' @param bias Whether the output has a bias.
#' @param ... Layers, or one list of them.
#' @param model A layer.
#' @return A layer.
#' @examples
#' model <- ag_sequential(ag_linear(4, 8, "relu"), ag_dropout(0.1), ag_linear(8, 3))
#' ag_eval(model)$forward(t(iris[1:2, 1:4]))
#' @export
ag_linear <- function(in_features, out_features, activation = NULL) {
  recipe <- list(check_count(in_features), check_count(out_features), check_activation(activation))
  name <- paste("affine", recipe[[3L]])
  weights <- list(
    W = uniform_parameter(out_features, in_features), b = ag_param(numeric(out_features))
  )
  new_module("ag_linear", recipe, weights, function(field, x) {
    op(name, list(field("W"), x, field("b")))
  })
}

#' @rdname ag_linear
#' @export
ag_dropout <- function(rate) {
  self <- new_module("ag_dropout", list(check_number(rate, "[0, 1)")), list(), function(field, x) {
    dropped(as_tensor(x), if (field("training")) field("rate") else 0)
  })
  self$rate <- rate
  self
}

#' @rdname ag_linear
#' @export
ag_batch_norm <- function(num_features, eps = 1e-05, momentum = 0.1) {
  recipe <- list(
    check_count(num_features), check_number(eps, "(0, Inf)"), check_number(momentum, "(0, 1]")
  )
  weights <- list(gamma = ag_param(rep(1, num_features)), beta = ag_param(numeric(num_features)))
  running <- lapply(list(running_mean = 0, running_var = 1), function(start) {
    as_tensor(rep(start, num_features))
  })
  self <- new_module("ag_batch_norm", recipe, weights, function(field, x) {
    if (NROW(x) != num_features) {
      abort_kiln(
        "shape", "`x` has ", NROW(x), " rows, but the layer has ", num_features, " features."
      )
    }
    moments <- running
    samples <- length(x) / num_features
    if (field("training") && samples > 1) {
      axes <- seq_along(dim(x))[-1L]
      moments[[1L]] <- op("mean", list(x), axes)
      moments[[2L]] <- op("mean", list((x - moments[[1L]])^2), axes)
      without_tape(
        for (i in 1:2) {
          seen <- reshaped(moments[[i]], num_features) * c(1, samples / (samples - 1))[i]
          `$<-.ag_tensor`(running[[i]], "data", op("lerp", list(running[[i]], seen, momentum)))
        }
      )
    }
    (x - moments[[1L]]) * (field("gamma") / sqrt(moments[[2L]] + eps)) + field("beta")
  })
  self$statistics <- running
  lapply(names(running), function(name) {
    makeActiveBinding(name, env = self, function(value) {
      if (missing(value)) running[[name]]$data else `$<-.ag_tensor`(running[[name]], "data", value)
    })
  })
  self
}

#' @rdname ag_linear
#' @export
ag_embedding <- function(vocab_size, dim) {
  recipe <- list(check_count(vocab_size), check_count(dim))
  weights <- list(weight = uniform_parameter(dim, vocab_size, sqrt(3 / dim)))
  new_module("ag_embedding", recipe, weights, function(field, x) {
    weight <- field("weight")
    require_indices(x, ncol(weight), "x")
    op("take", list(x, weight), c(nrow(weight), nrow(weight), length(x)))
  })
}

#' @rdname ag_linear
#' @export
ag_multihead_attention <- function(d_model, n_heads, dropout = 0, bias = TRUE) {
  recipe <- list(
    check_count(d_model), check_count(n_heads), check_number(dropout, "[0, 1)"), check_flag(bias)
  )
  if (d_model %% n_heads != 0L) {
    abort_must_be("n_heads", "a divisor of `d_model`", n_heads)
  }
  size <- d_model / n_heads
  weights <- lapply(stats::setNames(nm = c("W_q", "W_k", "W_v", "W_o")), function(name) {
    uniform_parameter(d_model, d_model)
  })
  if (bias) {
    weights$b_o <- ag_param(numeric(d_model))
  }
  new_module(
    "ag_multihead_attention",
    recipe,
    weights,
    function(field, q, k = q, v = k, causal_mask = FALSE) {
      heads <- function(name, x) {
        aperm(reshaped(product(field(name), x), c(size, n_heads, NCOL(x))), c(1L, 3L, 2L))
      }
      # Keys run down the columns, and queries across them.
      scores <- product(heads("W_k", k), heads("W_q", q), flip_a = TRUE) / sqrt(size)
      if (check_flag(causal_mask)) {
        scores <- ag_ifelse(outer(seq_len(NCOL(k)), seq_len(NCOL(q)), "<="), scores, -Inf)
      }
      mixed <- product(
        heads("W_v", v),
        dropped(ag_softmax(scores), if (field("training")) dropout else 0)
      )
      y <- product(field("W_o"), reshaped(aperm(mixed, c(1L, 3L, 2L)), c(d_model, NCOL(q))))
      if (bias) y + field("b_o") else y
    }
  )
}

is_module <- function(x) {
  (is.environment(x) || is.list(x)) && !is_tensor(x) && is.function(x[["forward"]])
}

parameters_of <- function(module) {
  getter <- module[["parameters"]] %||% module[["params"]]
  if (is.function(getter)) getter() else list()
}

#' @rdname ag_linear
#' @export
ag_sequential <- function(...) {
  layers <- list(...)
  if (length(layers) == 1L && !is_module(layers[[1L]])) {
    layers <- layers[[1L]]
  }
  if (!is.list(layers) || !all(vapply(layers, is_module, NA))) {
    abort_must_be("...", "layers", layers)
  }
  self <- new_module("ag_sequential", NULL, list(), function(field, x) {
    for (layer in field("layers")) {
      if (!is.null(the$trace) && !inherits(layer, "kiln_object")) {
        watch_reachable(layer$forward)
      }
      x <- .subset2(layer, "forward")(x)
    }
    x
  })
  self$layers <- layers
  self$parameters <- self$params <- function() by_layer(self$layers, parameters_of)
  self
}

# The tensors that `get` finds in each layer, with names like layer1_W.
by_layer <- function(layers, get) {
  found <- lapply(seq_along(layers), function(i) {
    own <- get(layers[[i]])
    stats::setNames(own, sprintf("layer%d_%s", i, names(own) %||% seq_along(own)))
  })
  do.call(c, c(list(list()), found))
}

# Every module that `x` is or holds. A model of the user's may hold its layers in its fields, or in
# the environment of its `forward()`.
modules_in <- function(x, found = list()) {
  if (is_tensor(x) || !(is.list(x) || is.environment(x) && is_module(x)) || is.data.frame(x)) {
    return(found)
  }
  if (is_module(x)) {
    if (any(vapply(found, identical, NA, x))) {
      return(found)
    }
    found <- c(found, list(x))
  }
  held <- if (inherits(x, "kiln_object")) {
    x$layers
  } else {
    c(as.list(x), if (is_module(x)) captured_by(x$forward))
  }
  for (part in held) {
    found <- modules_in(part, found)
  }
  found
}

captured_by <- function(f) {
  lapply(setdiff(codetools::findGlobals(f, merge = FALSE)$variables, "..."), function(name) {
    user_home(name, environment(f))[[name]]
  })
}

set_training <- function(model, training) {
  if (!is_module(model)) {
    abort_must_be("model", "a layer", model)
  }
  for (module in Filter(is.environment, modules_in(model))) {
    if (!environmentIsLocked(module) || !is.null(module$training)) module$training <- training
  }
  invisible(model)
}

#' @rdname ag_linear
#' @export
ag_train <- function(model) set_training(model, TRUE)

#' @rdname ag_linear
#' @export
ag_eval <- function(model) set_training(model, FALSE)
