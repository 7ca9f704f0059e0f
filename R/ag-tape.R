# `the$tape` is the latest tape, and `the$recording` is that tape while operations go on it. While a
# function is traced, tapes are environments that ag-trace.R fills.

is_recording <- function() !is.null(the$recording)

is_tracked <- function(x) {
  # Computing `x` may start the tape.
  force(x)
  if (is.null(the$tape)) {
    FALSE
  } else if (is.null(the$trace)) {
    cpp_is_tracked(the$tape, x)
  } else {
    trace_is_tracked(x)
  }
}

without_tape <- function(code) {
  earlier <- the$recording
  on.exit(the$recording <- earlier)
  the$recording <- NULL
  code
}

# Runs `code`, and then puts back the tape that the user had.
with_own_tape <- function(code) {
  earlier <- list(tape = the$tape, recording = the$recording)
  on.exit({
    cpp_release(list(the$tape))
    list2env(earlier, the)
  })
  the$recording <- the$tape <- NULL
  code
}

#' Gradients
#'
#' `with_grad_tape()` starts a new tape and records what `expr` does with parameters. `backward()`
#' then adds the loss's gradient to each parameter's `grad`. The tape keeps the values it needs
#' until the next one starts, and can be run backward more than once.
#' @param expr Code, run in the caller's frame.
#' @param loss A `1 x 1` tensor from the latest tape.
#' @return `with_grad_tape()` gives the value of `expr`. `backward()` gives an environment with the
#'   gradient of this loss alone for each parameter, under its `id`. Both are invisible.
#' @seealso [ag_grad()] for plain functions, and [ag_compile()] for speed.
#' @examples
#' w <- ag_param(3)
#' with_grad_tape(loss <- w * w)
#' backward(loss)[[w$id]]
#' @export
with_grad_tape <- function(expr) {
  nested <- is_recording()
  on.exit(the$recording <- if (nested) the$tape)
  # R's collector can't see the last tape's memory, so would be in no hurry to free it.
  cpp_release(list(the$tape))
  the$recording <- the$tape <- if (is.null(the$trace)) cpp_tape() else new.env(parent = emptyenv())
  invisible(expr)
}

#' @rdname with_grad_tape
#' @export
backward <- function(loss) invisible(run_backward(loss, store = TRUE))

run_backward <- function(loss, store) {
  if (any(dim(check_tensor(loss)) != 1L)) {
    abort_kiln("shape", "`loss` must be 1 x 1, not ", format_shape(dim(loss)), ".")
  }
  if (!is_tracked(loss)) {
    abort_kiln(
      "argument", "`loss` depends on no parameter on the latest tape.",
      hint = "Compute it from `ag_param()` tensors inside `with_grad_tape()`."
    )
  }
  found <- new.env(parent = emptyenv())
  if (is.null(the$trace)) {
    cpp_backward(the$tape, loss, state_of(loss)$value, found, store)
  } else {
    trace_backward(loss, found)
  }
  found
}

# The gradient for each of `inputs`, as arrays, which are zero where `loss` does not depend on one.
gradient_arrays <- function(loss, inputs) {
  refuse_while_tracing("Taking gradients as plain numbers")
  found <- if (is_tracked(loss)) run_backward(loss, store = FALSE)
  lapply(inputs, function(input) found[[id_of(input)]] %||% array(0, dim(input)))
}

#' Check gradients against finite differences
#'
#' @param fn A function from the list `inputs` to a `1 x 1` tensor.
#' @param inputs A list of tensors. The parameters among them are checked, as copies in `"f64"`.
#' @param eps The size of the step to each side.
#' @param atol The largest difference allowed.
#' @param verbose Whether to list every element.
#' @param quiet Whether to say nothing.
#' @return Invisibly, whether every gradient agreed.
#' @examples
#' ag_gradcheck(function(p) sum(tanh(p$w)), list(w = ag_param(1:3)))
#' @export
ag_gradcheck <- function(fn, inputs, eps = 1e-05, atol = 1e-04, verbose = FALSE, quiet = FALSE) {
  check_number(eps, "(0, Inf)")
  check_number(atol)
  checked <- which(vapply(
    inputs,
    function(x) is_tensor(x) && isTRUE(state_of(x)$requires_grad),
    NA
  ))
  if (length(checked) == 0L) {
    abort_must_be("inputs", "a list with a parameter", inputs)
  }
  # The inputs are changed where they are, since `fn` may reach them through a model.
  states <- lapply(inputs[checked], state_of)
  values <- lapply(states, `[[`, "value")
  on.exit(Map(assign, "value", values, states))
  Map(assign, "value", lapply(inputs[checked], array_of), states)
  exact <- with_own_tape(gradient_arrays(
    check_tensor(with_grad_tape(fn(inputs)), "fn()"), inputs[checked]
  ))
  passed <- vapply(
    seq_along(checked),
    function(i) {
      estimate <- without_tape(central_differences(
        function() as.numeric(fn(inputs)), states[[i]], eps
      ))
      error <- max(0, abs(estimate - exact[[i]]))
      label <- names(checked)[i] %||% checked[i]
      if (!check_flag(quiet)) {
        message(sprintf(
          "%s: %s, largest difference %.2g", label, if (isTRUE(error <= atol)) "ok" else "FAILED",
          error
        ))
      }
      if (check_flag(verbose) && !quiet) {
        print(cbind(exact = c(exact[[i]]), estimate))
      }
      isTRUE(error <= atol)
    },
    NA
  )
  invisible(all(passed))
}

central_differences <- function(f, state, step) {
  centre <- state$value
  on.exit(state$value <- centre)
  vapply(
    seq_along(centre),
    function(j) {
      state$value <- replace(centre, j, centre[j] + step)
      above <- f()
      state$value <- replace(centre, j, centre[j] - step)
      (above - f()) / (2 * step)
    },
    0
  )
}

#' Derivatives as plain R functions
#'
#' For [optim()] and [nlminb()]. `f` is written for tensors, and always gets doubles.
#'
#' `ag_grad()` runs `f` at each call, so `f` may branch on values. `ag_hessian()` compiles it, as
#' [ag_compile()] does.
#' @param f A function from a tensor of parameters, and any other arguments, to one number. A vector
#'   of parameters arrives as a column.
#' @return A function of the parameters and those other arguments. The gradient has the parameters'
#'   shape and names.
#' @examples
#' x <- cbind(1, mtcars$wt)
#' deviance <- function(b) -sum(ag_dbinom(mtcars$am, 1, ag_sigmoid(x %*% b), log = TRUE))
#' best <- optim(c(0, 0), function(b) as.numeric(deviance(b)), ag_grad(deviance), method = "BFGS")
#' sqrt(diag(solve(ag_hessian(deviance)(best$par))))
#' @export
ag_grad <- function(f) {
  f <- match.fun(f)
  function(par, ...) {
    input <- ag_param(par, dtype = "f64")
    gradient <- with_own_tape({
      loss <- check_tensor(with_grad_tape(in_doubles(f(input, ...))), "f()")
      gradient_arrays(loss, list(input))[[1L]]
    })
    attributes(gradient) <- attributes(par)
    gradient
  }
}

in_doubles <- function(code) {
  local_tensor_defaults(dtype = "f64")
  code
}

#' @rdname ag_grad
#' @export
ag_hessian <- function(f) {
  f <- match.fun(f)
  times_direction <- ag_compile(function(par, direction, others) {
    loss <- check_tensor(do.call(f, c(list(par), others)), "f()")
    if (length(loss) != 1L) {
      abort_kiln("shape", "`f` must give one number, not ", format_shape(dim(loss)), ".")
    }
    trace_gradients(sum(trace_gradients(loss, list(par))[[1L]] * direction), list(par))[[1L]]
  })
  function(par, ...) {
    point <- ag_tensor(par, dtype = "f64")
    # The other arguments reach `f` as they were given, and not as tensors.
    others <- I(list(...))
    columns <- vapply(
      seq_along(par),
      function(j) {
        direction <- replace(array(0, dim(point)), j, 1)
        as.numeric(without_tape(in_doubles(times_direction(point, direction, others))))
      },
      numeric(length(par))
    )
    matrix(
      (columns + t(columns)) / 2,
      length(par),
      dimnames = unless_null(names(par), list(names(par), names(par)))
    )
  }
}
