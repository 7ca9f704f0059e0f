# The cost of each way in to a fit, of a tuning search, and of data that are sparse or generated.
# Usage: PYTHON=python Rscript bench/workflows.R    (needs parsnip and mlr3; memory needs Linux)
library(kiln)
source("bench/measure.R")
ggml_set_n_threads(2L)
set.seed(1)

x <- matrix(rnorm(1e5 * 20), 1e5, dimnames = list(NULL, paste0("x", 1:20)))
y <- factor(x[, 1L] * x[, 2L] > 0)
frame <- data.frame(x, y)
task <- mlr3::as_task_classif(frame, "y")
model <- ggml_compile(ggml_default_mlp(20, 2))
spec <- parsnip::mlp("classification", "ggml", epochs = 10)
ways <- list(
  matrix = function() ggml_fit(model, x, y, 10, verbose = 0),
  `data frame` = function() ggml_fit(model, y ~ ., frame, 10, verbose = 0),
  parsnip = function() fit(spec, y ~ ., frame),
  mlr3 = function() mlr3::lrn("classif.ggml", epochs = 10)$train(task)
)
times <- apply(replicate(7L, vapply(ways, function(way) seconds(way()), 0)), 1L, stats::median)
cat(
  sprintf(
    "100,000 rows by %s: %.2f s, %.2f times the matrix\n",
    names(ways),
    times,
    times / times[1L]
  ),
  sep = ""
)

# bench/peer_search.py does the same search.
folds <- rep_len(1:5, 1000)
grid <- expand.grid(units = c(8, 16, 32, 64, 128), rate = c(0.001, 0.003, 0.01, 0.03))
searching <- seconds(Map(
  function(units, rate) {
    vapply(
      1:5,
      function(fold) {
        rows <- which(folds != fold)
        held <- which(folds == fold)
        fitted <- kiln_mlp(
          frame[rows, 1:20], y[rows], hidden_layers = units, learning_rate = rate, epochs = 20
        )
        mean(predict(fitted, frame[held, ])$.pred_class == y[held])
      },
      0
    )
  },
  grid$units,
  grid$rate
))
peer <- from_python("peer_search.py")
cat(sprintf(
  "Five folds of 20 models: %.2f s; PyTorch %.1f s; ratio %.1f\n",
  searching,
  peer,
  peer / searching
))

chunks <- function(count) function(i) if (i <= count) list(x[1:10000, ], y[1:10000])
for (count in c(300, 3000)) {
  peak <- peak_megabytes(ggml_fit(model, chunks(count), batch_size = 256, verbose = 0))
  cat(sprintf("A generator of %d chunks adds %.0f MB\n", count, peak))
}

sparse <- Matrix::rsparsematrix(1e5, 5e4, 0.001)
model <- ggml_compile(ggml_default_mlp(5e4, 2, hidden_layers = 64))
peak <- peak_megabytes(taken <- seconds(ggml_fit(model, sparse, y, batch_size = 128, verbose = 0)))
cat(sprintf(
  "Sparse 100,000 x 50,000 (%.0f MB): an epoch takes %.0f s and adds %.0f MB\n",
  object.size(sparse) / 2^20,
  taken,
  peak
))
