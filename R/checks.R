# Each check returns its argument in a standard form, or gives an error that names it.

abort_must_be <- function(arg, wanted, x) {
  abort_kiln("argument", "`", arg, "` must be ", wanted, ", not ", format_value(x), ".")
}

is_whole <- function(x, least) {
  is.numeric(x) && !anyNA(x) && all(x >= least & x <= .Machine$integer.max & x == trunc(x))
}

check_count <- function(x, least = 1L, arg = deparse(substitute(x))) {
  if (length(x) != 1L || !is_whole(x, least)) {
    abort_must_be(arg, paste("a whole number of at least", least), x)
  }
  as.integer(x)
}

# One size for each of `axes` axes; a single one serves for all.
check_sizes <- function(x, axes, arg = deparse(substitute(x))) {
  if (axes == 1L) {
    return(check_count(x, arg = arg))
  }
  if (!length(x) %in% c(1L, axes) || !is_whole(x, 1L)) {
    abort_must_be(arg, paste("1 or", axes, "positive whole numbers"), x)
  }
  rep_len(as.integer(x), axes)
}

check_shape <- function(x, arg = deparse(substitute(x))) {
  if (!length(x) %in% 1:7 || !is_whole(x, 1L)) {
    abort_must_be(arg, "1 to 7 positive whole numbers", x)
  }
  as.integer(x)
}

# `range` is an interval such as "[0, 1)".
check_number <- function(x, range = "[0, Inf)", arg = deparse(substitute(x))) {
  ends <- as.numeric(strsplit(substr(range, 2L, nchar(range) - 1L), ",", fixed = TRUE)[[1L]])
  closed <- c(startsWith(range, "["), endsWith(range, "]"))
  valid <- is.numeric(x) &&
    length(x) == 1L &&
    !is.na(x) &&
    all(c(x > ends[1L], x < ends[2L]) | (closed & x == ends))
  if (!valid) {
    abort_must_be(arg, paste("a number in", range), x)
  }
  as.double(x)
}

# A count that may be given as TRUE or FALSE.
check_verbose <- function(verbose) {
  check_count(if (is.logical(verbose)) verbose + 0L else verbose, 0L, "verbose")
}

check_flag <- function(x, arg = deparse(substitute(x))) {
  if (!rlang::is_bool(x)) {
    abort_must_be(arg, "TRUE or FALSE", x)
  }
  x
}

check_string <- function(x, arg = deparse(substitute(x))) {
  if (!rlang::is_string(x) || !nzchar(x)) {
    abort_must_be(arg, "one string", x)
  }
  x
}

# `choices` may be named, with other spellings as the names.
check_choice <- function(x, choices, arg = deparse(substitute(x))) {
  found <- if (rlang::is_string(x) && nzchar(x)) match(tolower(x), c(choices, names(choices)))
  if (length(found) == 0L || is.na(found)) {
    abort_must_be(arg, paste("one of", format_names(unique(choices), "\"")), x)
  }
  choices[[(found - 1L) %% length(choices) + 1L]]
}

check_model <- function(model, arg = deparse(substitute(model))) {
  if (!inherits(model, "ggml_model")) {
    abort_must_be(arg, "a kiln model", model)
  }
  model
}

check_no_dots <- function(...) {
  if (...length() > 0L) {
    names <- ...names() %||% ""
    abort_kiln(
      "argument", "Unknown argument: ", format_names(replace(names, names == "", "...")), "."
    )
  }
}

# For optional arguments: `code` runs only if `x` is given.
unless_null <- function(x, code) if (is.null(x)) NULL else code
