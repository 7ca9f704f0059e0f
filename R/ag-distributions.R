# x * log(y), which is 0 where both are.
times_log <- function(x, y) x * log(ag_ifelse(x == 0 & y == 0, 1, y))

is_count <- function(x) x >= 0 & x == floor(x)

# `log_density(x)` is evaluated at `inside` where x is outside the support, so no gradient is NaN.
on_support <- function(x, supported, inside, valid, log, log_density) {
  value <- ag_ifelse(supported, log_density(ag_ifelse(supported, x, inside)), -Inf)
  value <- value + ag_ifelse(valid, 0, NaN)
  if (check_flag(log)) value else exp(value)
}

# Plain numbers become tensors of the type of those beside them, and vectors take their shape.
common_tensors <- function(...) {
  arguments <- list(...)
  model <- Find(is_tensor, arguments) %||% as_tensor(arguments[[1L]])
  lapply(arguments, function(x) {
    if (is_tensor(x)) {
      return(x)
    }
    if (is.null(dim(x)) && length(x) == length(model)) {
      dim(x) <- dim(model)
    }
    if (is.null(dim(x)) && length(model) > 1L && !length(x) %in% c(1L, nrow(model))) {
      ag_add(model, x)
    }
    converted(x, float_dtype(dtype_of(model)), "x")
  })
}

# Makes `f` see its numeric arguments as tensors.
on_tensors <- function(f) {
  numeric <- setdiff(names(formals(f)), "log")
  wrapper <- function() {
    given <- mget(names(formals(f)), environment())
    given[numeric] <- do.call(common_tensors, given[numeric])
    do.call(f, given)
  }
  formals(wrapper) <- formals(f)
  wrapper
}

#' Distributions, on tensors
#'
#' These follow [stats::dnorm()] and its relatives, and are differentiable in every continuous
#' argument. A value outside the support has density 0, and an invalid parameter gives `NaN`.
#'
#' Random draws follow `set.seed()`, and are fresh at each call of a compiled function. A normal
#' draw is `mean + sd * noise`, so it has gradients for both.
#' @param x,q Values.
#' @param mean,sd,meanlog,sdlog,lambda,size,prob,mu,shape,rate,shape1,shape2,df,min,max Parameters,
#'   as in the stats package.
#' @param log,log.p Whether to give the logarithm.
#' @param lower.tail Whether to give the probability below `q`.
#' @param dim The shape of the draws.
#' @return A tensor.
#' @examples
#' mu <- ag_param(0)
#' backward(with_grad_tape(sum(ag_dnorm(c(1, 2), mu, log = TRUE))))
#' mu$grad
#' @export
ag_dnorm <- on_tensors(function(x, mean = 0, sd = 1, log = FALSE) {
  value <- -0.5 * ((x - mean) / sd)^2 - (log(sd) + 0.5 * log(2 * pi))
  if (check_flag(log)) value else exp(value)
})

#' @rdname ag_dnorm
#' @export
ag_dlnorm <- on_tensors(function(x, meanlog = 0, sdlog = 1, log = FALSE) {
  on_support(x, x > 0, 1, TRUE, log, function(x) ag_dnorm(log(x), meanlog, sdlog, TRUE) - log(x))
})

#' @rdname ag_dnorm
#' @export
ag_dt <- on_tensors(function(x, df, log = FALSE) {
  constant <- lgamma((df + 1) / 2) - lgamma(df / 2) - 0.5 * log(df * pi)
  value <- constant - (df + 1) / 2 * log1p(x^2 / df)
  if (check_flag(log)) value else exp(value)
})

#' @rdname ag_dnorm
#' @export
ag_dexp <- on_tensors(function(x, rate = 1, log = FALSE) {
  on_support(x, x >= 0, 0, TRUE, log, function(x) log(rate) - rate * x)
})

#' @rdname ag_dnorm
#' @export
ag_dgamma <- on_tensors(function(x, shape, rate = 1, log = FALSE) {
  on_support(x, x >= 0 & x < Inf, 1, shape > 0, log, function(x) {
    shape * log(rate) - lgamma(shape) + times_log(shape - 1, x) - rate * x
  })
})

#' @rdname ag_dnorm
#' @export
ag_dbeta <- on_tensors(function(x, shape1, shape2, log = FALSE) {
  constant <- lgamma(shape1 + shape2) - lgamma(shape1) - lgamma(shape2)
  on_support(x, x >= 0 & x <= 1, 0.5, shape1 > 0 & shape2 > 0, log, function(x) {
    times_log(shape1 - 1, x) + times_log(shape2 - 1, 1 - x) + constant
  })
})

#' @rdname ag_dnorm
#' @export
ag_dpois <- on_tensors(function(x, lambda, log = FALSE) {
  on_support(x, is_count(x), 0, lambda >= 0, log, function(x) {
    times_log(x, lambda) - lambda - lgamma(x + 1)
  })
})

#' @rdname ag_dnorm
#' @export
ag_dbinom <- on_tensors(function(x, size, prob, log = FALSE) {
  on_support(
    x,
    is_count(x) & x <= size,
    0,
    is_count(size) & prob >= 0 & prob <= 1,
    log,
    function(x) {
      ways <- lgamma(size + 1) - lgamma(x + 1) - lgamma(size - x + 1)
      ways + times_log(x, prob) + times_log(size - x, 1 - prob)
    }
  )
})

#' @rdname ag_dnorm
#' @export
ag_dnbinom <- on_tensors(function(x, size, mu, log = FALSE) {
  on_support(x, is_count(x), 0, size > 0 & mu >= 0, log, function(x) {
    ways <- lgamma(x + size) - lgamma(size) - lgamma(x + 1)
    ways - size * log1p(mu / size) + times_log(x, mu / (mu + size))
  })
})

#' @rdname ag_dnorm
#' @export
ag_pnorm <- function(q, mean = 0, sd = 1, lower.tail = TRUE, log.p = FALSE) {
  z <- ag_sub(q, mean) / sd + ag_ifelse(sd >= 0, 0, NaN)
  op(
    if (check_flag(log.p)) "log_normal_cdf" else "normal_cdf",
    list(if (check_flag(lower.tail)) z else -z)
  )
}

# Draws of the type of `like`, if that is a tensor.
noise <- function(name, shape, like) {
  if (!length(shape) %in% 1:8 || !is_whole(shape, 0L)) {
    abort_must_be("dim", "1 to 8 whole numbers", shape)
  }
  earlier <- the$narrow
  on.exit(the$narrow <- earlier)
  if (is_tensor(like)) {
    the$narrow <- is_narrow(state_of(like)$value)
  }
  op(name, list(at_each_call(draw_seed, 1L)), shape)
}

#' @rdname ag_dnorm
#' @export
ag_rnorm <- function(dim, mean = 0, sd = 1) {
  noise("rnorm", dim, Find(is_tensor, list(mean, sd))) * sd + mean
}

#' @rdname ag_dnorm
#' @export
ag_runif <- function(dim, min = 0, max = 1) {
  noise("runif", dim, Find(is_tensor, list(min, max))) * (max - min) + min
}
