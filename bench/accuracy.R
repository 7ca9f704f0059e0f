# Five-fold cross-validated error of the engines' defaults, beside nnet on standardised inputs.
# Usage: Rscript bench/accuracy.R    (needs mlbench, modeldata and nnet)
library(kiln)

fetch <- function(name, package) {
  utils::data(list = name, package = package, envir = environment())
  as.data.frame(get(name))
}

sets <- list(
  iris = list(iris, "Species"),
  Sonar = list(fetch("Sonar", "mlbench"), "Class"),
  Vehicle = list(fetch("Vehicle", "mlbench"), "Class"),
  Satellite = list(fetch("Satellite", "mlbench"), "classes"),
  mtcars = list(mtcars, "mpg"),
  concrete = list(fetch("concrete", "modeldata"), "compressive_strength"),
  Sacramento = list(fetch("Sacramento", "modeldata")[-(1:2)], "price"),
  cells = list(fetch("cells", "modeldata")[-1L], "class")
)

by_kiln <- function(x, y, new) predict(kiln_mlp(x, y), new)[[1L]]

by_nnet <- function(x, y, new) {
  x <- scale(model.matrix(~., x)[, -1L])
  new <- scale(model.matrix(~., new)[, -1L], attr(x, "scaled:center"), attr(x, "scaled:scale"))
  fit <- function(...) nnet::nnet(x, ..., size = 10L, decay = 0.1, maxit = 200L, trace = FALSE)
  if (is.factor(y)) {
    levels(y)[max.col(predict(fit(nnet::class.ind(y), softmax = TRUE), new))]
  } else {
    predict(fit(scale(y), linout = TRUE), new) * sd(y) + mean(y)
  }
}

set.seed(1)
cat("| Data | Rows | Error | kiln | nnet |\n|---|--:|---|--:|--:|\n")
ratios <- vapply(
  names(sets),
  function(name) {
    y <- sets[[name]][[1L]][[sets[[name]][[2L]]]]
    x <- sets[[name]][[1L]][names(sets[[name]][[1L]]) != sets[[name]][[2L]]]
    errors <- replicate(3L, {
      folds <- split(sample(length(y)), rep_len(1:5, length(y)))
      vapply(
        c(by_kiln, by_nnet),
        function(method) {
          mean(unlist(lapply(folds, function(held) {
            guess <- method(x[-held, ], y[-held], x[held, ])
            if (is.factor(y)) guess != as.character(y[held]) else (guess - y[held])^2 / var(y)
          })))
        },
        0
      )
    })
    errors <- rowMeans(errors)
    kind <- if (is.factor(y)) "share wrong" else "MSE / variance"
    cat(sprintf("| %s | %d | %s | %.3f | %.3f |\n", name, length(y), kind, errors[1L], errors[2L]))
    errors[1L] / errors[2L]
  },
  0
)
cat(sprintf("\nMean ratio of kiln's error to nnet's: %.2f\n", mean(ratios)))
