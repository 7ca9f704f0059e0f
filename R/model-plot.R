# Each node's row is its longest distance from an input. Within a row, nodes follow their parents.
node_positions <- function(nodes) {
  row <- integer(length(nodes))
  for (i in seq_along(nodes)) {
    row[i] <- max(0L, row[nodes[[i]]$parents]) + 1L
  }
  column <- numeric(length(nodes))
  for (members in split(seq_along(nodes), row)) {
    above <- vapply(
      nodes[members],
      function(node) sum(column[node$parents]) / max(1, length(node$parents)),
      0
    )
    column[members] <- rank(above, ties.method = "first") - (length(members) + 1) / 2
  }
  list(x = column, y = -row)
}

# An edge that skips rows swings out to the right of the boxes between its ends.
draw_edge <- function(from, to, at, half) {
  x <- at$x[c(from, to)]
  y <- at$y[c(from, to)]
  between <- at$y < y[1L] & at$y > y[2L]
  path <- list(x = x, y = y + c(-1, 1) * half[2L])
  if (any(between)) {
    side <- max(at$x[between], x) + half[1L] + 0.04 + 0.12 * (1 - 2 / (y[1L] - y[2L]))
    path <- list(
      x = c(x[1L] + half[1L] / 2, side, side, x[2L] + half[1L] / 2),
      y = c(path$y[1L], y[1L] - 0.55, y[2L] + 0.55, path$y[2L])
    )
  }
  last <- length(path$x)
  graphics::lines(path, col = "grey35")
  graphics::arrows(
    path$x[last - 1L], path$y[last - 1L], path$x[last], path$y[last], 0.06, col = "grey35"
  )
}

#' @rdname print.ggml_model
#' @export
plot.ggml_model <- function(x, ...) {
  check_no_dots(...)
  nodes <- c(x$inputs, x$layers)
  at <- node_positions(nodes)
  labels <- vapply(
    nodes,
    function(node) {
      activation <- setdiff(node$config$activation, "linear")
      shape <- unless_null(shape_of(node), format_shape(shape_of(node)))
      paste(c(node$name, activation, shape), collapse = "  |  ")
    },
    ""
  )
  old <- graphics::par(mar = rep(0.5, 4L))
  on.exit(graphics::par(old))
  graphics::plot.new()
  graphics::plot.window(range(at$x) + c(-0.6, 0.6), range(at$y) + c(-0.5, 0.5))
  half <- c(0.38, 0.27)
  for (to in seq_along(nodes)) {
    for (from in nodes[[to]]$parents) {
      draw_edge(from, to, at, half)
    }
  }
  fill <- rep(c("#FBE3C0", "#DCEAF5"), c(length(x$inputs), length(x$layers)))
  fill[x$outputs] <- "#CDEBDD"
  graphics::rect(at$x - half[1L], at$y - half[2L], at$x + half[1L], at$y + half[2L], col = fill)
  room <- 1.8 * half / c(max(graphics::strwidth(labels)), 1.4 * graphics::strheight("X"))
  graphics::text(at$x, at$y, labels, cex = min(1, room))
  invisible(x)
}
