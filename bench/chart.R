# Draws the README's chart from the tables in docs/performance.md.
# Usage: Rscript bench/chart.R
lines <- readLines("docs/performance.md")

# A column of the first table under a heading, named by the table's first column.
ratios_under <- function(heading, column) {
  rest <- lines[-seq_len(match(heading, lines))]
  runs <- rle(startsWith(rest, "|"))$lengths
  cells <- lapply(strsplit(rest[runs[1L] + seq_len(runs[2L])], "|", fixed = TRUE), trimws)
  table <- do.call(rbind, cells[-(1:2)])
  ratios <- suppressWarnings(as.numeric(table[, match(column, cells[[1L]])]))
  stats::setNames(ratios, table[, 2L])[!is.na(ratios) & table[, 2L] != "Geometric mean"]
}

panels <- list(
  "Training on a CPU, beside PyTorch" = ratios_under("## Training", "Ratio"),
  "On a GPU, beside its CUDA graphs" = ratios_under("## Training on a GPU", "Ratio"),
  "ONNX on a CPU, beside ONNX Runtime" = ratios_under("## ONNX", "2 threads, batch 1")
)
grDevices::png("docs/speed.png", 1500L, 450L, res = 140L)
graphics::par(mfrow = c(1L, 3L), mar = c(4, 7.5, 2.5, 2), las = 1L, cex.main = 1)
for (title in names(panels)) {
  ratios <- rev(panels[[title]])
  places <- graphics::barplot(
    ratios, horiz = TRUE, main = title, xlab = "Times as fast", xlim = c(0, 1.2 * max(ratios)),
    col = "#c8663c", border = NA
  )
  graphics::abline(v = 1, lty = 2L)
  graphics::text(pmax(ratios, 1), places, sprintf("%.1f", ratios), pos = 4L)
}
invisible(grDevices::dev.off())
