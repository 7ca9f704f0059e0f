# A tensor is a list around an environment, its state; src/r/tensor.h describes both. The state has
# `value` and perhaps `grad`, `requires_grad`, `stored_as` (a type narrower than the value's) and
# `id`.

float_dtypes <- c("f64", "f32", "f16", "bf16")
dtypes <- c(float_dtypes, "i64", "i32", "bool")

state_of <- function(x) .subset2(x, 1L)

is_tensor <- function(x) inherits(x, "ag_tensor")

check_tensor <- function(x, arg = deparse(substitute(x))) {
  if (!is_tensor(x)) {
    abort_must_be(arg, "a tensor", x)
  }
  x
}

# Runs an operation of src/tensor now, or adds it to the function being traced.
# It skips the entry point's wrapper, as do the operators, because a call of R costs as much as the
# work.
op <- function(name, operands, parameters = NULL) {
  .Call(`_kiln_cpp_op`, name, operands, parameters, the)
}

is_narrow <- function(value) if (is.list(value)) value$dtype == "f32" else is.integer(value)

# A slot is a state's `value` or `grad`, as a tensor that is on no tape.
read_slot <- function(x, name) {
  value <- if (is.null(the$trace)) state_of(x)[[name]] else trace_read(state_of(x), name)
  if (!is.null(value)) {
    if (is.list(value)) untracked(cpp_tensor(value)) else cpp_tensor(value)
  }
}

write_slot <- function(x, name, tensor) {
  state <- .subset2(x, 1L)
  if (is.null(the$trace)) {
    state[[name]] <- .subset2(tensor, 1L)$value
  } else {
    # The new value may read the old one, which the trace must see first.
    value <- unless_null(tensor, trace_read(state_of(untracked(tensor)), "value"))
    trace_write(state, name)
    state[[name]] <- value
  }
}

untracked <- function(x) without_tape(op("detach", list(x)))

# The numbers of a tensor, as an R array.
array_of <- function(x) {
  if (!is.null(the$trace)) {
    abort_traced_value()
  }
  value <- state_of(x)$value
  if (is.double(value) && cpp_device_of(value) == "cpu") value else cpp_convert(value, FALSE, "cpu")
}

plain_array <- function(data, arg) {
  if (is.data.frame(data) || is_matrix_package(data)) {
    data <- as.matrix(data)
  }
  if (inherits(data, "integer64")) {
    data <- exact_doubles(data, arg)
  }
  if (!is_plain_numbers(data)) {
    abort_kiln("type", "`", arg, "` must be numeric, not ", format_value(data), ".")
  }
  shape <- if (length(dim(data)) > 1L) dim(data) else c(length(data), 1L)
  if (length(shape) > 8L) {
    abort_kiln("shape", "`", arg, "` may have at most 8 axes.")
  }
  if (!is.double(data) || !identical(attributes(data), list(dim = shape))) {
    data <- as.double(data)
    dim(data) <- shape
  }
  data
}

exact_doubles <- function(data, arg) {
  doubles <- suppressWarnings(as.double(data))
  if (any(abs(doubles) >= 2^53, na.rm = TRUE)) {
    abort_kiln(
      "value", "`", arg, "` has integers of 2^53 or more, which a tensor can't hold exactly."
    )
  }
  array(doubles, extents(data))
}

# To `bits` significant bits, with the range of exponents up to `top`.
round_to_format <- function(x, bits, top) {
  unit <- 2^(pmax(floor(log2(abs(x))), 1 - top) - bits + 1)
  rounded <- ifelse(is.finite(x), round(x / unit) * unit, x)
  ifelse(abs(rounded) >= 2^(top + 1), x * Inf, rounded) + 0
}

stored_as <- function(data, dtype, arg) {
  if (dtype %in% c("f16", "bf16")) {
    return(if (dtype == "f16") round_to_format(data, 11, 15) else round_to_format(data, 8, 127))
  }
  most <- c(i64 = 2^53 - 1, i32 = 2^31 - 1, bool = 1)[dtype]
  if (
    !is.na(most) && !isTRUE(all(data == trunc(data) & abs(data) <= most & (most > 1 | data >= 0)))
  ) {
    abort_kiln("value", "`", arg, "` has missing or other values that ", dtype, " can't hold.")
  }
  data
}

# A new tensor, on no tape, from plain numbers or from another tensor.
converted <- function(data, dtype, arg, device = the$device) {
  narrow <- dtype %in% c("f32", "f16", "bf16")
  if (!is.null(the$trace)) {
    if (!dtype %in% c("f32", "f64")) {
      abort_kiln("type", "A compiled function can't make ", dtype, ".")
    }
    return(trace_conversion(if (is_tensor(data)) data else plain_array(data, arg), dtype))
  }
  value <- if (is_tensor(data) && dtype %in% c("f32", "f64")) {
    state_of(data)$value
  } else {
    stored_as(if (is_tensor(data)) array_of(data) else plain_array(data, arg), dtype, arg)
  }
  ready <- narrow == is_narrow(value) && device == cpp_device_of(value)
  tensor <- cpp_tensor(if (ready) value else cpp_convert(value, narrow, device))
  if (!dtype %in% c("f32", "f64")) {
    assign("stored_as", dtype, state_of(tensor))
  }
  tensor
}

as_tensor <- function(x, arg = deparse(substitute(x))) {
  if (is_tensor(x)) x else converted(x, float_dtype(ag_default_dtype()), arg)
}

float_dtype <- function(dtype) if (dtype %in% c("f32", "f16", "bf16")) "f32" else "f64"

dtype_of <- function(x) {
  state_of(x)$stored_as %||% if (is_narrow(state_of(x)$value)) "f32" else "f64"
}

#' Tensors and parameters
#'
#' A tensor is an array of 2 to 8 axes that the engine computes on; a vector becomes one column, and
#' names are dropped. Tensors work with R's own operators and functions: see [tensor-syntax].
#' `as.array()`, `as.matrix()` and `as.numeric()` give the numbers back.
#'
#' Tensors are references. Their fields are `data` and `grad`, which can be assigned to,
#' `requires_grad`, `id`, `device` and `dtype`. They survive [saveRDS()] and forks.
#' @section Types:
#' Arithmetic is in `"f64"` or `"f32"`. Plain numbers take the type of the tensor beside them, and
#' `"f64"` wins over `"f32"`. The types `"f16"` and `"bf16"` round the data and compute in `"f32"`;
#' parameters stay in `"f32"`, so that small updates count. `"i32"`, `"i64"` (below 2^53) and
#' `"bool"` check the data, refuse `NA`, and compute in `"f64"`.
#' @section Devices:
#' An operation runs on the first GPU that holds one of its tensors, and its result stays there.
#' Other operands are sent over each time. `device` reads `"gpu"` for the device that has that name.
#' `ag_to_device()` gives a new parameter for a parameter; for any other tensor, gradients pass back
#' through it. A tensor that is saved comes back on the CPU.
#' @param data Numbers, or a tensor to copy. The copy is on no tape.
#' @param device See [kiln_devices()]. For tensors, `"auto"` is the CPU.
#' @param dtype The type. Until `ag_dtype()` sets one, it is `"f64"` on the CPU and `"f32"` on a
#'   GPU.
#' @param tensor A tensor.
#' @return A tensor; from `ag_param()`, one that gets gradients. `ag_device()` and `ag_dtype()` set
#'   the defaults, and return the earlier ones invisibly.
#' @examples
#' w <- ag_param(c(1, 2))
#' loss <- with_grad_tape(sum(w^2))
#' backward(loss)
#' w$grad
#' @export
ag_tensor <- function(data, device = ag_default_device(), dtype = ag_default_dtype()) {
  device <- if (missing(device)) the$device else tensor_device(device)
  dtype <- if (missing(dtype)) usual_dtype(device) else check_choice(dtype, dtypes)
  converted(data, dtype, "data", device)
}

#' @rdname ag_tensor
#' @export
ag_param <- function(data, device = ag_default_device(), dtype = ag_default_dtype()) {
  device <- tensor_device(device)
  dtype <- if (missing(dtype)) usual_dtype(device) else check_choice(dtype, float_dtypes)
  tensor <- converted(data, float_dtype(dtype), "data", device)
  assign("requires_grad", TRUE, state_of(tensor))
  tensor
}

#' @rdname ag_tensor
#' @export
ag_to_device <- function(tensor, device) {
  device <- tensor_device(device)
  # A compiled function runs on one device throughout.
  if (device_of(check_tensor(tensor)) == device || !is.null(the$trace)) {
    return(tensor)
  }
  if (isTRUE(state_of(tensor)$requires_grad)) {
    return(ag_param(tensor, device, dtype_of(tensor)))
  }
  moved <- cpp_move(list(tensor), device, the$recording)
  assign("stored_as", state_of(tensor)$stored_as, state_of(moved))
  moved
}

#' @rdname ag_tensor
#' @export
ag_device <- function(device) {
  earlier <- ag_default_device()
  set_tensor_defaults(tensor_device(device), the$chosen_dtype)
  invisible(earlier)
}

#' @rdname ag_tensor
#' @export
ag_default_device <- function() shown_device(the$device)

#' @rdname ag_tensor
#' @export
ag_dtype <- function(dtype) {
  earlier <- the$dtype
  set_tensor_defaults(the$device, check_choice(dtype, float_dtypes))
  invisible(earlier)
}

#' @rdname ag_tensor
#' @export
ag_default_dtype <- function() the$dtype

id_of <- function(x) .Call(`_kiln_cpp_id`, x)

# Numbers, or while tracing the tensor that stands for them.
shown <- function(x) if (is.null(x) || !is.null(the$trace)) x else array_of(x)

#' @export
`$.ag_tensor` <- function(x, name) {
  switch(
    name,
    data = shown(read_slot(x, "value")),
    grad = shown(read_slot(x, "grad")),
    id = id_of(x),
    requires_grad = isTRUE(state_of(x)$requires_grad) || is_tracked(x),
    device = shown_device(device_of(x)),
    dtype = dtype_of(x),
    abort_kiln("argument", "A tensor has no field `", name, "`.")
  )
}

#' @export
`$<-.ag_tensor` <- function(x, name, value) {
  state <- state_of(x)
  if (name == "data") {
    write_slot(x, "value", converted(value, dtype_of(x), "value", device_of(x)))
    state$node <- NULL
  } else if (name == "grad") {
    dtype <- float_dtype(dtype_of(x))
    write_slot(x, "grad", unless_null(value, converted(value, dtype, "value", device_of(x))))
  } else if (name == "requires_grad") {
    state$requires_grad <- check_flag(value)
  } else {
    abort_kiln("argument", "A tensor's `", name, "` can't be assigned to.")
  }
  x
}

#' @export
`[[.ag_tensor` <- function(x, i, ...) if (is.character(i)) `$.ag_tensor`(x, i) else x[i, ...]

#' @export
dim.ag_tensor <- function(x) {
  # A compiled function depends on the shapes that it looked at.
  value <- if (is.null(the$trace)) .subset2(x, 1L)$value else trace_read(state_of(x), "value")
  if (is.list(value)) value$dim else attr(value, "dim")
}

#' @export
length.ag_tensor <- function(x) prod(dim(x))

# Many of R's functions coerce their arguments unasked, which on a tape would silently lose the
# gradient. `frame` is that of whatever asked for the numbers.
coerced <- function(x, frame) {
  if (is_recording() && frame > 0L && is_tracked(x)) {
    caller <- sys.function(frame)
    coercing <- list(apply, array, ifelse, matrix, outer, scale.default)
    if (
      identical(environment(caller), asNamespace("stats")) ||
        any(vapply(coercing, identical, NA, caller))
    ) {
      abort_kiln(
        "type", "`", deparse1(sys.call(frame)[[1L]]),
        "()` would turn a tensor into plain numbers, with no gradient.",
        hint = "See `?\"tensor-syntax\"` for what works on tensors, or pass `x$data` on purpose."
      )
    }
  }
  array_of(x)
}

#' @export
as.array.ag_tensor <- function(x, ...) coerced(x, sys.parent())

#' @export
as.matrix.ag_tensor <- function(x, ...) as.matrix(coerced(x, sys.parent()))

#' @export
as.double.ag_tensor <- function(x, ...) as.double(coerced(x, sys.parent()))

#' @export
as.integer.ag_tensor <- function(x, ...) as.integer(coerced(x, sys.parent()))

#' @export
as.logical.ag_tensor <- function(x, ...) as.logical(coerced(x, sys.parent()))

# Here the method's caller is as.vector() itself.
#' @export
as.vector.ag_tensor <- function(x, mode = "any") as.vector(coerced(x, sys.parent(2L)), mode)

#' @export
format.ag_tensor <- function(x, ...) {
  kind <- if (isTRUE(state_of(x)$requires_grad)) "parameter" else "tensor"
  paste0("<", kind, " ", format_shape(dim(x)), ", ", dtype_of(x), ">")
}

#' @export
print.ag_tensor <- function(x, max = 200L, ...) {
  cat(format(x), "\n", sep = "")
  if (is.null(the$trace)) {
    print(array_of(x), max = max, ...)
  }
  invisible(x)
}

#' @importFrom utils str
#' @export
str.ag_tensor <- function(object, ...) cat(" ", format(object), "\n", sep = "")
