# Data frames reach the engine column by column, and it expands factors as it reads them.

column_kind <- function(column, name, arg) {
  if (is.factor(column) || is.character(column) && is.null(dim(column))) {
    return("factor")
  }
  if (inherits(column, "Date")) {
    return("date")
  }
  if (inherits(column, "POSIXt")) {
    return("time")
  }
  if (!is_plain_numbers(column)) {
    abort_kiln(
      "type", "Column `", name, "` of `", arg, "` is <", class(column)[1L], ">.",
      hint = "Columns may be numeric, logical, factor, character, Date or POSIXct."
    )
  }
  "number"
}

levels_of <- function(x) {
  levels <- if (is.factor(x)) levels(x) else as.character(sort(unique(c(x)), method = "radix"))
  levels[!is.na(levels)]
}

# NULL for a plain numeric vector.
column_encoding <- function(column, name, arg) {
  kind <- column_kind(column, name, arg)
  if (kind == "factor") {
    levels <- levels_of(column)
    list(kind = kind, width = length(levels), levels = levels)
  } else if (kind != "number" || NCOL(column) != 1L) {
    list(kind = kind, width = NCOL(column))
  }
}

frame_encoding <- function(x, terms, arg) {
  columns <- if (is.null(terms)) as.list(x) else evaluate_terms(terms, x, arg)
  codes <- unname(Map(column_encoding, columns, names(columns), arg))
  match_columns(names(columns), names(columns), arg)
  list(terms = terms, names = names(columns), columns = if (any(lengths(codes) > 0L)) codes)
}

column_widths <- function(encoding) {
  if (is.null(encoding$columns)) {
    return(rep(1L, length(encoding$names)))
  }
  vapply(encoding$columns, function(column) column$width %||% 1L, 0L)
}

# Numbers `x` by its place in `levels`, and any other value as 0.
level_codes <- function(x, levels) {
  known <- if (is.factor(x)) levels(x) else as.character(x)
  codes <- match(known, levels, nomatch = 0L)
  codes[is.na(known)] <- NA_integer_
  if (is.factor(x)) codes[as.integer(x)] else codes
}

# The vectors that the engine reads for one column, one for each feature.
column_features <- function(column, code, name, arg) {
  kind <- code$kind %||% "number"
  found <- column_kind(column, name, arg)
  if (found != kind && !all(is.na(column))) {
    abort_kiln(
      "type", "Column `", name, "` of `", arg, "` is a ", found, ", but the model expects a ", kind,
      "."
    )
  }
  if (kind == "factor") {
    codes <- level_codes(column, code$levels)
    warn_new_levels(column[which(codes == 0L)], name)
    return(rep(list(codes), code$width))
  }
  if (found != kind) {
    column <- rep(NA_real_, length(column))
  }
  if (is.object(column) && is.null(dim(column))) {
    column <- as.numeric(column)
  }
  check_sample_shape(NCOL(column), code$width %||% 1L, paste0(arg, "$", name))
  if (is.null(dim(column))) list(column) else lapply(seq_len(ncol(column)), function(j) column[, j])
}

warn_new_levels <- function(values, name) {
  if (length(values) == 0L) {
    return(invisible())
  }
  rlang::warn(
    c(
      paste0(
        "Column `",
        name,
        "` has levels that the model was not fitted with: ",
        format_names(unique(as.character(values)), "\""),
        "."
      ),
      i = "They count as none of the known levels."
    ),
    class = "kiln_warning_new_level"
  )
}

frame_source <- function(x, encoding, shape, arg) {
  if (!is.data.frame(x)) {
    if (is.null(colnames(x))) {
      return(array_source(x, shape, arg))
    }
    x <- as.data.frame(x)
  }
  columns <- as.list(x)
  if (!is.null(encoding$terms)) {
    columns <- evaluate_terms(encoding$terms, x, arg)
  } else if (!is.null(encoding$names)) {
    columns <- columns[match_columns(encoding$names, names(x), arg)]
  }
  codes <- encoding$columns %||% vector("list", length(columns))
  features <- Map(column_features, columns, codes, names(columns), arg)
  check_sample_shape(sum(lengths(features)), shape, arg)
  levels <- Map(
    function(code, n) if (is.null(code$levels)) integer(n) else seq_len(n),
    codes,
    lengths(features)
  )
  list(
    name = arg,
    rows = nrow(x),
    shape = shape,
    values = unlist(features, recursive = FALSE, use.names = FALSE),
    levels = unlist(levels),
    labels = rep(names(columns), lengths(features))
  )
}
