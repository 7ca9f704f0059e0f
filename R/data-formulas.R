# A formula's terms are kept as text and see only columns and these functions. So a saved model
# carries no code or environment, and a row's features never depend on the other rows.
formula_functions <- c(
  "(", "+", "-", "*", "/", "^", "%%", "%/%", "<", ">", "<=", ">=", "==", "!=", "&", "|", "!",
  "%in%", "c", "cbind", "I", "abs", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin",
  "cos", "tanh", "floor", "ceiling", "round", "sign", "pmin", "pmax", "ifelse", "is.na", "factor",
  "as.factor", "as.character", "as.logical"
)

# Text for the predictors and the response.
formula_terms <- function(formula, data) {
  if (!is.data.frame(data)) {
    abort_must_be("data", "a data frame when `x` is a formula", data)
  }
  if (length(formula) != 3L) {
    abort_kiln("argument", "The formula needs a response, as in `y ~ .`.")
  }
  terms <- stats::terms(formula, data = data)
  if (any(attr(terms, "order") > 1L) || !is.null(attr(terms, "offset"))) {
    abort_kiln(
      "argument", "The formula has an interaction or an offset.",
      hint = "A network finds interactions itself, so join the predictors with `+`."
    )
  }
  list(predictors = attr(terms, "term.labels"), response = deparse1(formula[[2L]], backtick = TRUE))
}

evaluate_terms <- function(terms, data, arg) {
  functions <- list2env(mget(formula_functions, baseenv()), parent = emptyenv())
  functions$pi <- pi
  calls <- lapply(terms, str2lang)
  plain <- vapply(calls, is.name, NA)
  terms[plain] <- vapply(calls[plain], as.character, "")
  variables <- unique(unlist(lapply(calls, all.vars)))
  variables <- setdiff(variables, setdiff("pi", names(data)))
  columns <- as.list(data)[match_columns(variables, names(data), arg)]
  values <- lapply(seq_along(calls), function(i) {
    unknown <- setdiff(all.names(calls[[i]]), c(formula_functions, variables, "pi"))
    if (length(unknown) > 0L) {
      abort_kiln(
        "argument", "The formula's `", terms[i], "` calls ", format_names(unknown), ".",
        hint = "Terms may use only arithmetic on each row. Add this one to the data as a column."
      )
    }
    value <- if (plain[i]) columns[[terms[i]]] else eval(calls[[i]], columns, functions)
    if (NROW(value) != nrow(data)) {
      abort_kiln("shape", "`", terms[i], "` is not one value a row.")
    }
    value
  })
  stats::setNames(values, terms)
}
