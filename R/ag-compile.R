# Replaces each element of nested lists for which `is_leaf` holds by `f(element)`.
map_leaves <- function(x, is_leaf, f) {
  if (is_leaf(x)) {
    f(x)
  } else if (is.list(x) && !is.object(x)) {
    lapply(x, map_leaves, is_leaf, f)
  } else {
    x
  }
}

# Data vary from call to call. Parameters, and whatever else, belong to the traced program.
is_data <- function(x) {
  if (is_tensor(x)) !isTRUE(state_of(x)$requires_grad) else is.numeric(x) && !is.object(x)
}

# The arguments' arrays, and a `form` with only a mark where each of them was.
split_arguments <- function(arguments) {
  found <- new.env(parent = emptyenv())
  form <- map_leaves(arguments, is_data, function(x) {
    array <- if (is_tensor(x)) {
      state_of(x)$value
    } else if (is.double(x)) {
      x
    } else {
      x + 0
    }
    found$arrays <- c(found$arrays, list(array))
    marks <- if (!is_tensor(x)) c("plain", if (is.null(dim(x))) "vector")
    structure(list(index = length(found$arrays), marks = marks), class = "kiln_argument")
  })
  list(form = form, arrays = found$arrays)
}

# The environment outside any package in which `name` is bound.
user_home <- function(name, environment) {
  while (!isNamespace(environment) && !identical(environment, emptyenv())) {
    if (exists(name, environment, inherits = FALSE)) {
      return(if (environmentName(environment) %in% c("", "R_GlobalEnv")) environment)
    }
    environment <- parent.env(environment)
  }
}

# Watches the variables that a user's function reads from outside, and in turn those of the
# functions and environments that they hold. `fields` are the names that might follow a `$`.
watch_reachable <- function(x, fields = character()) {
  if (is_tensor(x) || is.primitive(x) || is.data.frame(x) || !is.recursive(x) || is.language(x)) {
    return(invisible())
  }
  if (is.list(x)) {
    return(lapply(unclass(x), watch_reachable, fields))
  }
  seen <- paste(rlang::obj_address(x), if (is.environment(x)) rlang::hash(fields))
  if (seen %in% the$trace$seen) {
    return(invisible())
  }
  the$trace$seen <- c(the$trace$seen, seen)
  if (is.function(x)) watch_globals(x) else watch_fields(x, fields)
}

watch_globals <- function(f) {
  for (name in setdiff(codetools::findGlobals(f), "...")) {
    home <- user_home(name, environment(f))
    if (!is.null(home)) watch_reachable(watch(home, name), all.names(body(f)))
  }
}

# kiln's own objects watch what their methods read.
watch_fields <- function(environment, fields) {
  own <- inherits(environment, "kiln_object")
  for (name in intersect(fields, names(environment))) {
    if (!own || !is.function(environment[[name]])) watch_reachable(watch(environment, name), fields)
  }
}

trace_call <- function(f, given) {
  traced(function(trace) {
    watch(the, "dtype")
    watch_reachable(f)
    watch_reachable(given$form, all.names(body(f)))
    arguments <- map_leaves(given$form, function(x) inherits(x, "kiln_argument"), function(mark) {
      value <- add_array(given$arrays[[mark$index]], list(argument = mark$index))
      value[mark$marks] <- list(TRUE)
      tensor <- cpp_tensor(value)
      assign("argument", TRUE, state_of(tensor))
      tensor
    })
    result <- withVisible(do.call(f, arguments, quote = TRUE))
    result$value <- map_leaves(result$value, is_tensor, function(x) {
      structure(list(index = add_output(x)), class = "kiln_output")
    })
    finish_slots(trace)
    trace$failures <- lapply(trace$checks, function(check) {
      list(output = add_output(check$passed), message = check$message)
    })
    result
  })
}

add_output <- function(x) {
  the$trace$outputs <- c(the$trace$outputs, trace_read(state_of(x), "value")$id)
  length(the$trace$outputs)
}

# A slot that keeps its type is overwritten where it is; any other gets an output.
finish_slots <- function(trace) {
  passed <- Reduce(`*`, lapply(trace$checks, `[[`, "passed"))
  for (slot in trace$slots) {
    last <- slot$state[[slot$name]]
    if (!is.null(last) && (!is.list(last) || identical(last$id, slot$first))) {
      next
    }
    input <- if (!is.null(slot$input)) trace$inputs[[slot$input]]
    if (!is.null(last) && identical(last[c("dim", "dtype")], input[c("dim", "dtype")])) {
      earlier <- cpp_tensor(replace(last, "id", slot$first))
      if (!is.null(passed)) {
        last <- state_of(op("select", list(passed, cpp_tensor(last), earlier)))$value
      }
      trace$inputs[[slot$input]]$write <- last$id
    } else {
      output <- unless_null(last, add_output(cpp_tensor(last)))
      trace$assignments <- c(
        trace$assignments,
        list(list(state = slot$state, name = slot$name, output = output))
      )
    }
  }
}

new_program <- function(f, given) {
  trace <- trace_call(f, given)
  field <- function(name) vapply(trace$inputs, function(input) input[[name]] %||% 0L, 0L)
  program <- list(
    form = given$form,
    watched = trace$watched,
    hooks = trace$hooks,
    result = trace$result,
    inputs = lapply(trace$inputs, function(input) input$slot %||% input$array),
    argument = field("argument"),
    hook = field("hook"),
    assignments = trace$assignments,
    failures = trace$failures
  )
  inputs <- with_arguments(program, given)
  program$handle <- cpp_compile(trace$steps, trace$inputs, field("write"), trace$outputs, inputs)
  program
}

# The program's inputs, but for its hooks', or NULL if it was traced for something else.
program_inputs <- function(program, given) {
  if (!identical(program$form, given$form)) {
    return(NULL)
  }
  for (watched in program$watched) {
    if (!identical(.subset2(watched[[1L]], watched[[2L]]), watched[[3L]])) {
      return(NULL)
    }
  }
  inputs <- with_arguments(program, given)
  if (cpp_accepts(program$handle, inputs)) inputs
}

with_arguments <- function(program, given) {
  replace(program$inputs, program$argument > 0L, given$arrays[program$argument])
}

run_program <- function(program, inputs) {
  inputs[program$hook > 0L] <- lapply(program$hooks, function(hook) hook())[program$hook]
  outputs <- cpp_run(program$handle, inputs)
  for (failure in program$failures) {
    if (outputs[[failure$output]] == 0) abort_kiln("value", failure$message)
  }
  for (assignment in program$assignments) {
    assign(
      assignment$name,
      unless_null(assignment$output, outputs[[assignment$output]]),
      assignment$state
    )
  }
  is_output <- function(x) inherits(x, "kiln_output")
  result <- map_leaves(program$result$value, is_output, function(mark) {
    cpp_tensor(outputs[[mark$index]])
  })
  if (program$result$visible) result else invisible(result)
}

#' Compile a function of tensors
#'
#' The first call with each set of shapes traces `f` into one fused program, which later calls
#' replay. `f` may be a whole training step, with its tape, `backward()` and optimiser.
#'
#' Each call sees the current parameters, learning rates and running statistics, and draws fresh
#' random numbers. `f` is traced again if a variable that it reads from outside has changed, or if a
#' layer has changed mode. Other R code in `f`, such as printing, runs only while it is traced.
#'
#' Numeric arguments arrive as tensors, so wrap one in [I()] if `f` needs it as a plain number.
#' Reading a tensor's values, branching on them, or drawing from R's generator is an error. Inside
#' [with_grad_tape()] or another compiled function, `f` simply runs.
#' @param f A function that returns a tensor, or a list with tensors.
#' @return A function with the arguments of `f`.
#' @examples
#' layer <- ag_linear(3, 1)
#' optimizer <- optimizer_sgd(layer$parameters(), lr = 0.1)
#' step <- ag_compile(function(x, y) {
#'   with_grad_tape(loss <- ag_mse_loss(layer$forward(x), y))
#'   optimizer$step(backward(loss))
#'   optimizer$zero_grad()
#'   loss
#' })
#' x <- matrix(rnorm(60), 3)
#' for (i in 1:100) loss <- step(x, colSums(x))
#' loss
#' @export
ag_compile <- function(f) {
  f <- match.fun(f)
  cache <- new.env(parent = emptyenv())
  function(...) {
    if (!is.null(the$trace) || !is.null(the$recording)) {
      return(f(...))
    }
    given <- split_arguments(list(...))
    for (program in cache$programs) {
      inputs <- program_inputs(program, given)
      if (!is.null(inputs)) {
        return(run_program(program, inputs))
      }
    }
    program <- new_program(f, given)
    # Each program holds its working memory, so only the latest few are kept.
    assign("programs", c(list(program), utils::head(cache$programs, 7L)), cache)
    run_program(program, with_arguments(program, given))
  }
}
