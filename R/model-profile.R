#' Where a training step spends its time
#'
#' Times each kernel of one step by itself, on the device that a fit of `epochs` would use. The
#' model is left as it is. In a real step a GPU runs many small kernels as one, so there the sum of
#' the times overstates the step's.
#' @inheritParams ggml_fit
#' @param x,y As for [ggml_fit()]; for the methods, `x` is a profile.
#' @param model A compiled model.
#' @param object A profile.
#' @param by Whether to add up the times by `"layer"` or by `"kernel"`.
#' @param ... Passed to [graphics::barplot()] by `plot()`; otherwise unused.
#' @return A data frame with a row for each kernel, in the order that they run: its `layer`, the op
#'   as `kernel`, the functions `fused` with it, the `shape` of its result, `microseconds` and
#'   `gflops`. `summary()` gives the totals and their `share`, largest first, and `plot()` draws
#'   them.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3))
#' profile <- kiln_profile(model, iris[1:4], iris$Species)
#' summary(profile)
#' plot(profile)
#' @export
kiln_profile <- function(model, x, y = NULL, batch_size = 32L, epochs = 1L) {
  check_compiled(model)
  plan <- list(epochs = check_count(epochs), batch_size = check_count(batch_size))
  pool <- new.env(parent = emptyenv())
  on.exit(release_pool(pool))
  feeds <- array_feeds(model, list(x = x, y = y, split = 0, standardize = FALSE), plan, pool)
  model <- initialized(feeds$model, 0)
  session <- new_session(model, TRUE, pool)
  feeds$training(function(chunk) begin_pass(session, chunk, batch_size, 0, FALSE))
  kernels <- rows_to_frame(cpp_session_profile(session$handle))
  layers <- c("(data, loss and updates)", vapply(model$layers, `[[`, "", "name"))
  structure(
    data.frame(
      layer = layers[kernels$layer + 1L], kernels[c("kernel", "fused", "shape")],
      microseconds = kernels$seconds * 1e6, gflops = kernels$flops / kernels$seconds / 1e9
    ),
    device = pool$device,
    class = c("kiln_profile", "data.frame")
  )
}

#' @rdname kiln_profile
#' @export
summary.kiln_profile <- function(object, by = "layer", ...) {
  check_no_dots(...)
  by <- check_choice(by, c("layer", "kernel"))
  totals <- sort(c(tapply(object$microseconds, object[[by]], sum)), decreasing = TRUE)
  stats::setNames(
    data.frame(names(totals), unname(totals), unname(totals / sum(totals))),
    c(by, "microseconds", "share")
  )
}

#' @rdname kiln_profile
#' @export
plot.kiln_profile <- function(x, by = "layer", ...) {
  totals <- summary(x, by)
  margins <- graphics::par("mai")
  margins[2L] <- max(graphics::strwidth(totals[[1L]], "inches")) + 0.4
  earlier <- graphics::par(mai = margins)
  on.exit(graphics::par(earlier))
  usual <- list(
    height = rev(totals$microseconds), names.arg = rev(totals[[1L]]), horiz = TRUE, las = 1L,
    border = NA, xlab = paste("Microseconds a step on", attr(x, "device"))
  )
  do.call(graphics::barplot, utils::modifyList(usual, list(...)))
  invisible(x)
}
