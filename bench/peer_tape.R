# The eager tabular loop in doubles, in any package with the ag_* interface. Prints samples a
# second. Usage: Rscript bench/peer_tape.R kiln|ggmlR
suppressMessages(library(commandArgs(TRUE), character.only = TRUE))
source("bench/measure.R")
invisible(ggml_set_n_threads(2L))
set.seed(1)
layers <- list(ag_linear(50, 128, "relu"), ag_linear(128, 64, "relu"), ag_linear(64, 2))
params <- unlist(lapply(layers, function(layer) layer$params()), recursive = FALSE)
optimizer <- optimizer_adam(stats::setNames(params, seq_along(params)))
x <- ag_tensor(matrix(rnorm(50 * 32), 50))
y <- diag(2)[, rep(1:2, 16)]
step <- function() {
  loss <- with_grad_tape({
    ag_softmax_cross_entropy_loss(Reduce(function(h, layer) layer$forward(h), layers, x), y)
  })
  optimizer$step(backward(loss))
  optimizer$zero_grad()
}
cat(
  round(
    32 *
      300 /
      median(replicate(
        7L,
        seconds(
          for (i in 1:300) {
            step()
          }
        )
      ))
  ),
  "\n"
)
