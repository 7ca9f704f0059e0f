# Eager and compiled tensors, beside base R, ggml_fit() and PyTorch.
# Usage: PYTHON=python Rscript bench/tensors.R    (memory needs Linux)
library(kiln)
source("bench/measure.R")
ggml_set_n_threads(2L)
set.seed(1)

typical <- function(repeats, f) {
  median(replicate(
    7L,
    seconds(
      for (i in seq_len(repeats)) {
        f()
      }
    )
  )) /
    repeats
}

a <- ag_param(matrix(1, 4, 4))
b <- ag_tensor(matrix(2, 4, 4))
each_op <- c(
  `a + b` = median(replicate(
    31L,
    seconds(with_grad_tape(
      for (i in 1:1e4) {
        a + b
      }
    ))
  )),
  `a %*% b` = median(replicate(
    31L,
    seconds(with_grad_tape(
      for (i in 1:1e4) {
        a %*% b
      }
    ))
  )),
  `ag_relu(a)` = median(replicate(
    31L,
    seconds(with_grad_tape(
      for (i in 1:1e4) {
        ag_relu(a)
      }
    ))
  ))
)
cat(sprintf("Recorded %s: %.1f microseconds (target 5)\n", names(each_op), 100 * each_op), sep = "")

training_step <- function(sizes) {
  last <- length(sizes) - 1L
  model <- ag_sequential(lapply(seq_len(last), function(i) {
    ag_linear(sizes[i], sizes[i + 1L], if (i < last) "relu")
  }))
  optimizer <- optimizer_adam(model$parameters())
  function(x, y) {
    loss <- with_grad_tape(ag_softmax_cross_entropy_loss(model$forward(x), y))
    optimizer$step(backward(loss))
    optimizer$zero_grad()
    loss
  }
}

# Samples a second, with batches drawn by the loader.
loop_rate <- function(step, sizes, rows, batch) {
  x <- matrix(rnorm(sizes[1L] * rows), sizes[1L])
  y <- diag(sizes[length(sizes)])[, sample.int(sizes[length(sizes)], rows, TRUE)]
  loader <- ag_dataloader(x, y, batch)
  rows /
    typical(1L, function() {
      loader$reset()
      while (loader$has_next()) {
        loss <- do.call(step, loader$next_batch())
      }
      stopifnot(as.numeric(loss) < 3)
    })
}

ag_dtype("f32")
sizes <- c(50L, 128L, 64L, 2L)
rates <- apply(
  replicate(
    5L,
    c(
      loop_rate(training_step(sizes), sizes, 16384L, 32L),
      from_python("peer.py", "fit", 2L, 3L, "tabular")
    )
  ),
  1L,
  median
)
cat(sprintf("Eager tabular loop: %.0f samples/s; PyTorch %.0f\n", rates[1L], rates[2L]))

sizes <- c(784L, 256L, 128L, 10L)
step <- ag_compile(training_step(sizes))
x <- matrix(rnorm(128 * 784), 128)
y <- diag(10)[sample.int(10L, 128L, TRUE), ]
batch <- list(ag_tensor(t(x)), ag_tensor(t(y)))
model <- ggml_compile(ggml_default_mlp(784L, 10L, hidden_layers = c(256L, 128L), dropout = 0))
many <- rep(1:128, 8L)
times <- apply(
  replicate(
    9L,
    c(
      seconds(
        for (i in 1:400) {
          step(batch[[1L]], batch[[2L]])
        }
      ),
      seconds(ggml_fit(model, x[many, ], y[many, ], 50L, 128L, verbose = 0))
    )
  ),
  1L,
  median
) /
  400
cat(sprintf(
  "Compiled mlp step: %.0f microseconds, %.2f times ggml_fit's (target 1.3)\n",
  1e6 * times[1L],
  times[1L] / times[2L]
))
ag_dtype("f64")

chain <- function(x) sum(tanh(exp(-x * x) * 2 + 1) * log(abs(x)))
x <- rnorm(1e7)
compiled <- ag_compile(chain)
stopifnot(all.equal(as.numeric(compiled(x)), chain(x)))
cat(sprintf(
  "Chain over 1e7 doubles: %.1f times base R (target 10)\n",
  typical(1L, function() chain(x)) / typical(1L, function() compiled(x))
))

x <- ag_tensor(numeric(5e6))
cat(sprintf(
  "1,000 tensors of 40 MB add %.0f MB (target 500)\n",
  peak_megabytes(
    for (i in 1:1000) {
      x <- x + 1
    }
  )
))
w <- ag_param(1)
taken <- seconds({
  with_grad_tape({
    total <- w
    for (i in 1:1e6) {
      total <- total + w
    }
  })
  stopifnot(backward(total)[[w$id]] == 1e6 + 1)
  with_grad_tape(NULL)
  gc()
})
cat(sprintf("A tape of a million operations, forward, backward and freed: %.1f s\n", taken))
