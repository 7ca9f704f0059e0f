register_parsnip <- function(...) {
  if ("ggml" %in% parsnip::get_from_env("mlp")$engine) {
    return(invisible())
  }
  for (mode in c("classification", "regression")) {
    register_parsnip_mode(mode)
  }
  own_names <- c(
    hidden_units = "hidden_layers", penalty = "penalty", dropout = "dropout", epochs = "epochs",
    activation = "activation", learn_rate = "learning_rate"
  )
  for (name in names(own_names)) {
    parsnip::set_model_arg(
      "mlp", "ggml", name, own_names[[name]], list(pkg = "dials", fun = name), FALSE
    )
  }
}

register_parsnip_mode <- function(mode) {
  parsnip::set_model_engine("mlp", mode, "ggml")
  parsnip::set_dependency("mlp", "ggml", "kiln", mode)
  # With any other interface, parsnip would silently drop the rows that have missing values.
  parsnip::set_fit(
    "mlp",
    mode,
    "ggml",
    list(
      interface = "formula", protect = c("formula", "data", "weights"),
      func = c(pkg = "kiln", fun = "kiln_mlp_formula"), defaults = list()
    )
  )
  # kiln encodes factors itself, without building a model matrix.
  parsnip::set_encoding(
    "mlp",
    mode,
    "ggml",
    list(
      predictor_indicators = "none", compute_intercept = FALSE, remove_intercept = FALSE,
      allow_sparse_x = FALSE
    )
  )
  for (type in if (mode == "regression") "numeric" else c("class", "prob")) {
    parsnip::set_pred(
      "mlp",
      mode,
      "ggml",
      type,
      list(
        pre = NULL,
        post = as_parsnip_prediction,
        func = c(fun = "predict"),
        args = list(object = quote(object$fit), new_data = quote(new_data), type = type)
      )
    )
  }
}

# parsnip adds the prefixes again.
as_parsnip_prediction <- function(results, object) {
  if (length(results) == 1L) {
    results[[1L]]
  } else {
    stats::setNames(results, sub("^[.]pred_", "", names(results)))
  }
}
