# Tracing runs a function on placeholders, and writes down its steps as src/tensor/script.h reads
# them. `the$trace` is an environment with:
#   steps, values   the steps so far, and how many values they make
#   inputs          for each input step, its `dim`, its `dtype` and where each call finds it: an
#                   `argument`, a fixed `array`, a `hook` to call, or a tensor's `slot`
#   slots           slots of tensors from outside, which hold placeholders until the trace ends
#   hooks           functions to call, in order, before each run
#   watched         variables whose values the steps depend on
#   checks          values that must not be zero, and messages for when they are

abort_traced_value <- function() {
  abort_kiln(
    "argument", "A compiled function can't read a tensor's values, or branch on them.",
    hint = "Use `ag_ifelse()`, or return the tensor. Wrap an argument in `I()` to keep it plain."
  )
}

# Runs `code(trace)`, and returns the trace with the code's `result`.
traced <- function(code) {
  trace <- list2env(
    list(steps = list(), values = 0L, inputs = list(), slots = list()),
    parent = emptyenv()
  )
  trace$token <- new_id()
  earlier <- list(trace = the$trace, tape = the$tape, recording = the$recording)
  on.exit({
    list2env(earlier, the)
    for (slot in trace$slots) {
      assign(slot$name, slot$original, slot$state)
    }
  })
  list2env(list(trace = trace, tape = NULL, recording = NULL), the)
  seed <- globalenv()$.Random.seed
  trace$result <- withCallingHandlers(code(trace), simpleError = explain_branching)
  if (!identical(seed, globalenv()$.Random.seed)) {
    abort_kiln(
      "argument",
      "A compiled function drew from R's generator, and every call would repeat that draw.",
      hint = "Use `ag_rnorm()` or `ag_runif()`, or pass the draws as an argument."
    )
  }
  trace
}

# `if` and its kin call no method, so a tensor there shows only as R's own error.
explain_branching <- function(error) {
  call <- conditionCall(error)
  if (is.call(call) && deparse1(call[[1L]]) %in% c("if", "while", "&&", "||")) abort_traced_value()
}

# R grows a list in place only while nothing else refers to it.
append_to <- function(trace, field, element) {
  force(element)
  elements <- trace[[field]]
  trace[[field]] <- NULL
  elements[[length(elements) + 1L]] <- element
  trace[[field]] <- elements
}

# Returns a placeholder for each of `types`.
add_step <- function(name, operands, parameters, types) {
  trace <- the$trace
  step <- list(
    name = name, operands = operands, parameters = as.numeric(parameters), dtype = types[[1L]]$dtype
  )
  append_to(trace, "steps", step)
  lapply(types, function(type) {
    trace$values <- trace$values + 1L
    c(type[c("dim", "dtype")], id = trace$values, trace = trace$token)
  })
}

add_input <- function(shape, dtype, source) {
  type <- list(dim = as.integer(shape), dtype = dtype)
  placeholder <- add_step("input", integer(), NULL, list(type))[[1L]]
  trace <- the$trace
  append_to(trace, "inputs", c(type, source, step = length(trace$steps)))
  placeholder
}

add_array <- function(array, source) {
  add_input(matrix_shape(array), if (is_narrow(array)) "f32" else "f64", source)
}

note_slot <- function(state, name) {
  trace <- the$trace
  key <- paste(rlang::obj_address(state), name)
  own <- is.list(state$value) && is.null(trace$slots[[paste(rlang::obj_address(state), "value")]])
  if (!own && is.null(trace$slots[[key]])) {
    trace$slots[[key]] <- list(state = state, name = name, original = state[[name]])
  }
  if (!own) key
}

trace_read <- function(state, name) {
  value <- state[[name]]
  if (is.list(value)) {
    # This gives the error for a placeholder that outlived its trace.
    if (value$trace != the$trace$token) {
      cpp_convert(value, FALSE, "cpu")
    }
    return(value)
  }
  known <- names(the$trace$slots)
  key <- note_slot(state, name)
  if (is.null(value)) {
    if (!is.null(key) && !key %in% known) {
      watch(state, name)
    }
    return(NULL)
  }
  if (name == "value") {
    watch(state, "requires_grad")
  }
  state[[name]] <- add_array(value, list(slot = list(state, as.name(name))))
  the$trace$slots[[key]][c("input", "first")] <- list(length(the$trace$inputs), state[[name]]$id)
  state[[name]]
}

trace_write <- function(state, name) {
  if (isTRUE(state$argument)) {
    abort_kiln(
      "argument", "A compiled function can't assign to an argument that is not a parameter."
    )
  }
  note_slot(state, name)
}

# The variable's value. A compiled function that has read it is traced again when it changes.
watch <- function(environment, name) {
  value <- .subset2(environment, name)
  if (!is.null(the$trace)) {
    key <- paste(rlang::obj_address(environment), name)
    the$trace$watched[[key]] <- the$trace$watched[[key]] %||% list(environment, name, value)
  }
  value
}

# Calls `hook` now, or in a compiled function at the start of each call. It gives `length` numbers.
at_each_call <- function(hook, length = 0L) {
  if (is.null(the$trace)) {
    return(hook())
  }
  the$trace$hooks <- c(the$trace$hooks, hook)
  if (length > 0L) {
    cpp_tensor(c(
      add_input(c(length, 1L), "f64", list(hook = length(the$trace$hooks))),
      plain = TRUE
    ))
  }
}

simple_step <- function(name, placeholder, type = placeholder, parameters = NULL) {
  add_step(name, placeholder$id, parameters, list(type))[[1L]]
}

# The placeholder through which an operation reads `x`, with the `leaves` it depends on.
operand_placeholder <- function(x) {
  if (!is_tensor(x)) {
    array <- plain_array(x, "x")
    if (length(array) != 1L) {
      return(add_array(array, list(array = array)))
    }
    type <- list(dim = dim(array), dtype = "f64")
    return(add_step("literal", integer(), c(length(dim(array)), dim(array), array), list(type))[[
      1L
    ]])
  }
  value <- trace_read(state_of(x), "value")
  tape <- the$recording
  if (is.null(tape)) {
    return(if (is.null(value$leaves)) value else simple_step("detach", value))
  }
  if (!isTRUE(state_of(x)$requires_grad)) {
    return(if (identical(value$tape, tape)) value else value[c("dim", "dtype", "id")])
  }
  # Gradients are taken at a copy, which only recorded operations read.
  key <- paste(rlang::obj_address(state_of(x)), value$id)
  tape[[key]] <- tape[[key]] %||% list(tensor = x, copy = simple_step("copy", value))
  c(tape[[key]]$copy, leaves = key)
}

trace_op <- function(name, operands, parameters) {
  types <- cpp_infer(name, operands, parameters, the$narrow)
  read <- lapply(operands, operand_placeholder)
  leaves <- unique(unlist(lapply(read, `[[`, "leaves")))
  ids <- unlist(Map(
    function(value, type) {
      if (identical(value$dim, type$dim)) {
        value$id
      } else {
        simple_step("reshape", value, type, type$dim)$id
      }
    },
    read,
    types$inputs
  ))
  # What R would have computed from plain arguments behaves as plain numbers do.
  has <- function(mark) {
    all(vapply(
      operands,
      function(x) {
        if (is_tensor(x)) isTRUE(state_of(x)$value[[mark]]) else mark == "plain" || is.null(dim(x))
      },
      NA
    ))
  }
  marks <- list(plain = TRUE, vector = TRUE)[c(has("plain"), has("vector") && is.null(parameters))]
  if (!any(vapply(operands, is_tensor, NA)) || name %in% c("runif", "rnorm")) {
    marks <- list()
  }
  if (!is.null(leaves)) {
    marks <- list(leaves = leaves, tape = the$recording)
  }
  results <- lapply(add_step(name, ids, parameters, types$outputs), function(value) {
    cpp_tensor(c(value, marks))
  })
  if (length(results) == 1L) results[[1L]] else results
}

trace_conversion <- function(x, dtype) {
  value <- without_tape(operand_placeholder(x))
  cpp_tensor(simple_step("detach", value, list(dim = value$dim, dtype = dtype)))
}

trace_is_tracked <- function(x) {
  isTRUE(state_of(x)$requires_grad) || identical(trace_read(state_of(x), "value")$tape, the$tape)
}

# Gradients that can be differentiated again.
trace_gradients <- function(loss, inputs) {
  values <- lapply(c(list(loss), inputs), function(x) trace_read(state_of(x), "value"))
  lapply(add_step("gradient", vapply(values, `[[`, 0L, "id"), NULL, values[-1L]), cpp_tensor)
}

trace_backward <- function(loss, found) {
  earlier <- the$recording
  on.exit(the$recording <- earlier)
  the$recording <- the$tape
  loss <- op("copy", list(loss))
  leaves <- mget(state_of(loss)$value$leaves, the$tape)
  gradients <- trace_gradients(loss, lapply(leaves, function(leaf) cpp_tensor(leaf$copy)))
  the$recording <- NULL
  plus <- function(earlier, gradient) if (is.null(earlier)) gradient else earlier + gradient
  for (i in seq_along(leaves)) {
    parameter <- leaves[[i]]$tensor
    found[[id_of(parameter)]] <- plus(found[[id_of(parameter)]], gradients[[i]])
    write_slot(parameter, "grad", plus(read_slot(parameter, "grad"), gradients[[i]]))
  }
}

trace_check <- function(condition, message) {
  passed <- without_tape(op("less", list(0, op("least", list(condition)))))
  the$trace$checks <- c(the$trace$checks, list(list(passed = passed, message = message)))
}
