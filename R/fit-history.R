standard_scores <- c("train_loss", "train_accuracy", "val_loss", "val_accuracy")

# From one named vector for each epoch.
new_history <- function(rows) {
  names <- union(standard_scores, if (length(rows) > 0L) names(rows[[1L]]))
  columns <- lapply(stats::setNames(nm = names), function(name) vapply(rows, `[[`, 0, name))
  structure(c(columns, list(epochs = seq_along(rows))), class = "ggml_history")
}

history_rows <- function(history) {
  scores <- unclass(history)[names(history) != "epochs"]
  lapply(history$epochs, function(epoch) vapply(scores, `[[`, 0, epoch))
}

#' The scores of each epoch
#'
#' Training scores are means over the epoch's batches, taken while the weights were changing.
#' Scores that are `NA` throughout are left out.
#' @param object A fitted model, or the engine's fit from parsnip or mlr3.
#' @param format `"wide"` has a row for each epoch. `"long"` has the columns `epoch`, `metric`,
#'   `split` and `value`.
#' @param x A model's `history`.
#' @param ... For `plot()`, passed to [graphics::matplot()]. Otherwise must be empty.
#' @return A data frame.
#' @examples
#' model <- ggml_default_mlp(4, 3) |> ggml_compile() |> ggml_fit(Species ~ ., iris, epochs = 5)
#' ggml_training_history(model)
#' plot(model$history)
#' @export
ggml_training_history <- function(object, format = c("wide", "long"), ...) {
  check_no_dots(...)
  format <- if (missing(format)) "wide" else check_choice(format, c("wide", "long"))
  history <- inner_model(object)$history
  if (is.null(history)) {
    rlang::warn("`object` has not been fitted.", class = "kiln_warning_no_history")
    return(NULL)
  }
  wide <- as.data.frame(history)
  if (format == "wide") {
    return(wide)
  }
  scores <- rep(names(wide)[-1L], each = nrow(wide))
  data.frame(
    epoch = wide$epoch, metric = sub("^[a-z]+_", "", scores), split = sub("_.*", "", scores),
    value = as.numeric(unlist(wide[-1L]))
  )
}

#' @export
as.data.frame.ggml_history <- function(x, ...) {
  scores <- unclass(x)[names(x) != "epochs"]
  list2DF(c(list(epoch = x$epochs), Filter(function(score) !all(is.na(score)), scores)))
}

#' @export
print.ggml_history <- function(x, ...) {
  table <- as.data.frame(x)
  cat(
    "Training history: ",
    nrow(table),
    if (nrow(table) == 1L) " epoch\n" else " epochs\n",
    sep = ""
  )
  shown <- unique(round(seq(1, nrow(table), length.out = min(nrow(table), 10L))))
  if (nrow(table) > 0L) {
    print(table[shown, ], digits = 4L, row.names = FALSE)
  }
  invisible(x)
}

#' @rdname ggml_training_history
#' @export
plot.ggml_history <- function(x, ...) {
  table <- as.data.frame(x)
  if (nrow(table) == 0L) {
    abort_kiln("argument", "`x` has no finished epoch to plot.")
  }
  metrics <- sub("^train_", "", grep("^train_", names(table), value = TRUE))
  old <- graphics::par(mfrow = rev(grDevices::n2mfrow(length(metrics))), mar = c(4, 4.5, 2.5, 1))
  on.exit(graphics::par(old))
  for (metric in metrics) {
    columns <- intersect(paste0(c("train_", "val_"), metric), names(table))
    style <- utils::modifyList(
      list(
        type = if (nrow(table) > 30L) "l" else "o", lty = 1:2, pch = c(16L, 1L), lwd = 2,
        col = c("#0072B2", "#D55E00"), xlab = "epoch", ylab = metric, xaxt = "n", bty = "l"
      ),
      list(...)
    )
    do.call(graphics::matplot, c(list(table$epoch, as.matrix(table[columns])), style))
    graphics::axis(1L, unique(pmax(1, round(pretty(table$epoch)))))
    graphics::legend(
      "bottom", c("training", "validation")[seq_along(columns)], col = style$col, lty = style$lty,
      lwd = style$lwd, bty = "n", horiz = TRUE, inset = 1, xpd = NA
    )
  }
  invisible(x)
}
