new_object <- function(class, ...) {
  structure(list2env(list(...), parent = emptyenv()), class = c(class, "kiln_object"))
}

#' @export
print.kiln_object <- function(x, ...) {
  cat("<", class(x)[1L], "> ", toString(sort(names(x))), "\n", sep = "")
  invisible(x)
}

refuse_while_tracing <- function(what) {
  if (!is.null(the$trace)) abort_kiln("argument", what, " must be outside the compiled function.")
}

# Each parameter once, however it is named and however often it is listed.
check_parameters <- function(params) {
  if (is_tensor(params)) {
    params <- list(params)
  }
  if (!is.list(params) || length(params) == 0L || !all(vapply(params, is_tensor, NA))) {
    abort_must_be("params", "a list of parameters", params)
  }
  params[!duplicated(vapply(params, id_of, ""))]
}

check_gradients <- function(grads) {
  if (!is.null(grads) && !is.environment(grads)) {
    abort_must_be("grads", "the result of `backward()`", grads)
  }
}

gradient_in <- function(grads, parameter) {
  if (is.null(grads)) read_slot(parameter, "grad") else grads[[.Call(`_kiln_cpp_id`, parameter)]]
}

# `slots` names the arrays of state that each parameter has, and `settings()` gives the rule's.
new_optimizer <- function(class, params, lr, slots, settings) {
  refuse_while_tracing("Making an optimiser")
  self <- new_object(class, params = check_parameters(params), lr = check_number(lr), t = 0L)
  state <- lapply(self$params, function(p) {
    lapply(stats::setNames(nm = slots), function(slot) {
      converted(array(0, dim(p)), dtype_of(p), "params", device_of(p))
    })
  })
  lapply(slots, function(slot) {
    makeActiveBinding(slot, function() lapply(state, function(own) own[[slot]]$data), self)
  })
  params <- self$params
  lockBinding("params", self)
  # For each parameter, the tensors that an update changes, with its state and without.
  changed <- list(Map(c, lapply(params, list), state), lapply(params, list))
  controls <- function() {
    rate <- .subset2(self, "lr")
    if (!is.double(rate) || length(rate) != 1L || !isTRUE(rate >= 0)) {
      rate <- check_number(rate, arg = "lr")
    }
    cpp_optimizer_controls(settings(self), rate, self$t <- .subset2(self, "t") + 1L)
  }
  self$step <- function(grads = NULL) {
    check_gradients(grads)
    rule <- settings(self)
    constants <- c(rule$name == "adam", rule$momentum, rule$beta1, rule$beta2)
    stateless <- constants[1L] + constants[2L] == 0
    update_parameters(changed[[1L + stateless]], grads, at_each_call(controls, 4L), constants)
    invisible(self)
  }
  self$zero_grad <- function() {
    for (p in params) {
      write_slot(p, "grad", NULL)
    }
    invisible(self)
  }
  self
}

update_parameters <- function(changed, grads, controls, constants) {
  force(controls)
  for (tensors in changed) {
    gradient <- gradient_in(grads, tensors[[1L]])
    if (is.null(gradient)) {
      next
    }
    operands <- c(list(controls, tensors[[1L]], gradient), tensors[-1L])
    if (is.null(the$trace)) {
      .Call(`_kiln_cpp_op_into`, "update", operands, constants, tensors)
    } else {
      results <- without_tape(op("update", operands, constants))
      Map(write_slot, tensors, "value", if (length(tensors) == 1L) list(results) else results)
    }
  }
}

#' Optimisers for tensors
#'
#' An optimiser is an environment. `$step(grads)` updates the parameters from the result of
#' [backward()], or with no argument from their `grad`, which `$zero_grad()` clears. `$lr` can be
#' assigned to. `$params` and `$t`, the number of steps, can be read, as can Adam's `$m` and `$v`
#' and SGD's `$velocity`.
#' @param params A list of parameters.
#' @param lr The learning rate.
#' @param momentum The share of the velocity kept at each step.
#' @param beta1,beta2,eps Adam's decay rates, and what it adds to its denominator.
#' @param grads The result of `backward()`, or `NULL` for the parameters' `grad`.
#' @param max_norm `clip_grad_norm()` scales the gradients in `grads` down to this overall norm.
#' @return An optimiser. `clip_grad_norm()` gives the norm before clipping, invisibly.
#' @examples
#' w <- ag_param(c(5, -3))
#' optimizer <- optimizer_adam(list(w), lr = 0.5)
#' for (i in 1:100) optimizer$step(backward(with_grad_tape(sum((w - 1)^2))))
#' w
#' @export
optimizer_adam <- function(params, lr = 0.001, beta1 = 0.9, beta2 = 0.999, eps = 1e-08) {
  self <- new_optimizer("ag_optimizer_adam", params, lr, c("m", "v"), function(self) {
    list(
      name = "adam", momentum = 0, beta1 = watch(self, "beta1"), beta2 = watch(self, "beta2"),
      eps = .subset2(self, "eps")
    )
  })
  self$beta1 <- check_number(beta1, "[0, 1)")
  self$beta2 <- check_number(beta2, "[0, 1)")
  self$eps <- check_number(eps)
  self
}

#' @rdname optimizer_adam
#' @export
optimizer_sgd <- function(params, lr = 0.01, momentum = 0) {
  self <- new_optimizer("ag_optimizer_sgd", params, lr, "velocity", function(self) {
    list(name = "sgd", momentum = watch(self, "momentum"), beta1 = 0, beta2 = 0)
  })
  self$momentum <- check_number(momentum, "[0, 1)")
  self
}

#' @rdname optimizer_adam
#' @export
clip_grad_norm <- function(params, grads, max_norm) {
  check_number(max_norm, "(0, Inf]")
  check_gradients(grads)
  params <- Filter(function(p) !is.null(gradient_in(grads, p)), check_parameters(params))
  gradients <- lapply(params, function(p) gradient_in(grads, p))
  without_tape({
    norm <- sqrt(Reduce(`+`, lapply(gradients, function(g) sum(g^2)), 0))
    if (is.null(the$trace)) {
      norm <- as.numeric(norm)
    }
    scale <- if (is_tensor(norm)) ag_pmin(max_norm / norm, 1) else min(max_norm / norm, 1)
    for (i in seq_along(params)) {
      clipped <- gradients[[i]] * scale
      if (is.null(grads)) {
        write_slot(params[[i]], "grad", clipped)
      } else {
        grads[[id_of(params[[i]])]] <- clipped
      }
    }
  })
  invisible(norm)
}

# `rate(steps)` gives the rate after so many calls of `$step()`.
new_scheduler <- function(class, optimizer, rate) {
  if (!inherits(optimizer, c("ag_optimizer_adam", "ag_optimizer_sgd"))) {
    abort_must_be("optimizer", "an optimiser", optimizer)
  }
  self <- new_object(class, last_epoch = 0L, get_lr = function() watch(optimizer, "lr"))
  self$step <- function() {
    invisible(at_each_call(function() {
      optimizer$lr <- rate(self$last_epoch <- self$last_epoch + 1L)
    }))
  }
  self
}

#' Learning-rate schedules for tensors' optimisers
#'
#' Call `$step()` once an epoch. `$get_lr()` gives the rate, and `$last_epoch` counts the steps.
#' @param optimizer From [optimizer_adam()] or [optimizer_sgd()].
#' @param step_size,gamma Multiply the rate by `gamma` at every `step_size`-th step.
#' @param T_max,lr_min The first step keeps the full rate, which then falls along half a cosine to
#'   reach `lr_min` after `T_max` more.
#' @param restart Whether to start again from the full rate every `T_max` steps.
#' @return A scheduler, which is an environment.
#' @examples
#' scheduler <- lr_scheduler_step(optimizer_sgd(ag_param(0), lr = 1), step_size = 1)
#' scheduler$step()
#' scheduler$get_lr()
#' @export
lr_scheduler_step <- function(optimizer, step_size, gamma = 0.1) {
  check_count(step_size)
  check_number(gamma)
  new_scheduler("lr_scheduler_step", optimizer, function(steps) {
    optimizer$lr * if (steps %% step_size == 0) gamma else 1
  })
}

#' @rdname lr_scheduler_step
#' @export
lr_scheduler_cosine <- function(optimizer, T_max, lr_min = 0, restart = FALSE) {
  period <- check_count(T_max)
  check_number(lr_min)
  check_flag(restart)
  scheduler <- new_scheduler("lr_scheduler_cosine", optimizer, function(steps) {
    lr_min +
      (full - lr_min) * half_cosine((if (restart) (steps - 1L) %% period else steps - 1L) / period)
  })
  full <- optimizer$lr
  scheduler
}
