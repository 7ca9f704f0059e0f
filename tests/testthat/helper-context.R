# A tensor with the values of `x`. If `permuted`, it is a view of memory in another order.
as_ggml <- function(ctx, x, permuted = FALSE, type = NULL) {
  type <- type %||% if (is.integer(x)) GGML_TYPE_I32 else GGML_TYPE_F32
  ne <- c(dim(x) %||% length(x), 1, 1, 1)[seq_len(max(4, length(dim(x))))]
  tensor <- if (permuted) {
    ggml_permute(ctx, ggml_new_tensor(ctx, type, 4, ne[c(3, 1, 4, 2)]), 2, 0, 3, 1)
  } else {
    ggml_new_tensor(ctx, type, length(ne), ne)
  }
  ggml_set_f32(tensor, x)
  tensor
}

computed <- function(ctx, tensor, backend = ggml_backend_cpu_init()) {
  ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, tensor))
  array(ggml_get_f32(tensor), ggml_tensor_shape(tensor))
}

local_context <- function(frame = parent.frame()) {
  ctx <- ggml_init()
  withr::defer(ggml_free(ctx), frame)
  ctx
}

# The array whose element at (i, j, k, l) is `f` of those indices.
tabulated <- function(ne, f) {
  at <- arrayInd(seq_len(prod(ne)), c(ne, 1, 1, 1)[1:4])
  array(mapply(f, at[, 1], at[, 2], at[, 3], at[, 4]), ne)
}

per_row <- function(x, f) {
  y <- apply(matrix(x, nrow(x)), 2, f)
  array(y, c(length(y) / prod(dim(x)[-1]), dim(x)[-1]))
}

wrapped <- function(i, n) (i - 1) %% n + 1

tiled <- function(x, ne) {
  do.call(`[`, c(list(x), Map(wrapped, lapply(ne, seq_len), dim(x)), drop = FALSE))
}

row_softmax <- function(z) exp(z - max(z)) / sum(exp(z - max(z)))

# Arrays among the arguments become tensors.
op_case <- function(op, expected, ...) list(op = op, expected = expected, arguments = list(...))

arithmetic_cases <- function() {
  x <- random_array(6, 4, 3, 2) * 2
  y <- random_array(6, 4, 3, 2)
  gelu <- function(x) x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
  hard <- pmin(pmax(x / 6 + 0.5, 0), 1)
  unary <- list(
    abs = abs(x), sgn = sign(x), neg = -x, sqr = x^2, exp = exp(x), sin = sin(x), cos = cos(x),
    tanh = tanh(x), floor = floor(x), ceil = ceiling(x), step = (x > 0) + 0, relu = pmax(x, 0),
    elu = ifelse(x > 0, x, expm1(x)), silu = x * plogis(x), sigmoid = plogis(x), gelu = gelu(x),
    softplus = log1p(exp(x)), hardsigmoid = hard, hardswish = x * hard, gelu_erf = x * pnorm(x),
    gelu_quick = x * plogis(1.702 * x), sum = sum(x), sum_rows = per_row(x, sum), cont = x, dup = x,
    mean = per_row(x, mean), argmax = apply(x, 2:4, which.max) - 1,
    argsort = per_row(x, order) - 1, soft_max = per_row(x, row_softmax),
    log_soft_max = log(per_row(x, row_softmax)),
    norm = per_row(x, function(r) (r - mean(r)) / sqrt(mean((r - mean(r))^2) + 1e-5)),
    rms_norm = per_row(x, function(r) r / sqrt(mean(r^2) + 1e-5)),
    l2_norm = per_row(x, function(r) r / sqrt(sum(r^2)))
  )
  gates <- unname(unary[c("relu", "gelu", "silu", "silu", "gelu_erf", "gelu_quick")])
  gates <- lapply(gates, `*`, y)
  gates[[4]] <- x * plogis(1.702 * x) * (y + 1) * (abs(x) < 7) + (x >= 7) * 7 * (y + 1)
  joined <- function(a, b) array(rbind(matrix(a, 6), matrix(b, 6)), c(12, 4, 3, 2))
  root <- sqrt(tiled(per_row(x^2, mean), dim(x)) + 1e-5)
  grouped <- tabulated(dim(x), function(i, j, k, l) {
    group <- x[, , if (k < 3) 1:2 else 3, l]
    (x[i, j, k, l] - mean(group)) / sqrt(mean((group - mean(group))^2) + 1e-5)
  })
  cases <- c(
    Map(op_case, names(unary), unary, list(x)),
    Map(function(op, g) op_case("glu", g, joined(y, x), op, TRUE), 0:5, gates),
    Map(function(op, g) op_case("glu_split", g, x, y, op), 0:5, gates),
    Map(op_case, c("reglu", "geglu", "swiglu", "geglu_quick"), gates[-(4:5)], list(joined(x, y))),
    Map(op_case, c("reglu_split", "geglu_split", "swiglu_split"), gates[1:3], list(x), list(y)),
    list(
      op_case("sqrt", sqrt(abs(x)), abs(x)), op_case("log", log(abs(x)), abs(x)),
      op_case("round", c(-3, -1, 0, 1, 3), array(c(-2.5, -0.5, 0.49999997, 0.5, 2.5))),
      op_case("add1", x + 2, x, array(2)), op_case("scale", x * 3, x, 3),
      op_case("clamp", pmin(pmax(x, -1), 0.5), x, -1, 0.5),
      op_case("leaky_relu", pmax(x, x / 10), x, 0.1),
      op_case("silu_back", y * (plogis(x) + x * dlogis(x)), y, x),
      op_case("rms_norm_back", y / root - x * tiled(per_row(x * y, mean), dim(x)) / root^3, y, x),
      op_case("group_norm", grouped, x, 2),
      op_case("argsort", per_row(-x, order) - 1, x, GGML_SORT_ORDER_DESC),
      op_case("top_k", per_row(-x, function(r) order(r)[1:2]) - 1, x, 2),
      op_case("count_equal", 2, array(c(1L, 16777217L, 3L)), array(c(1L, 16777216L, 3L)))
    )
  )
  for (ne in list(dim(x), c(6, 1, 3, 1), c(2, 2, 1, 2))) {
    b <- abs(random_array(ne)) + 0.5
    values <- lapply(c(`+`, `-`, `*`, `/`), function(f) f(x, tiled(b, dim(x))))
    cases <- c(cases, Map(op_case, c("add", "sub", "mul", "div"), values, list(x), list(b)))
  }
  cases
}

product_cases <- function() {
  b <- random_array(5, 3, 4, 2)
  cases <- list()
  for (batch in list(c(1, 1), c(2, 1), c(4, 2))) {
    a <- random_array(5, 2, batch)
    product <- tabulated(c(2, 3, 4, 2), function(i, j, k, l) {
      sum(a[, i, ceiling(k * batch[1] / 4), ceiling(l * batch[2] / 2)] * b[, j, k, l])
    })
    flipped <- lapply(list(a, b), aperm, c(2, 1, 3, 4))
    cases <- c(cases, list(
      op_case("mul_mat", product, a, b), op_case("out_prod", product, flipped[[1]], flipped[[2]])
    ))
  }
  experts <- random_array(5, 3, 4)
  c(cases, lapply(list(c(1, 2), c(1, 5), c(2, 5)), function(size) {
    b <- random_array(5, size)
    ids <- array(sample(0:3, 2 * size[2], TRUE), c(2, size[2]))
    op_case("mul_mat_id", tabulated(c(3, 2, size[2]), function(i, j, k, l) {
      sum(experts[, i, ids[j, k] + 1] * b[, min(j, size[1]), k])
    }), experts, b, ids)
  }))
}

movement_cases <- function() {
  x <- random_array(4, 3, 2, 2)
  part <- random_array(2, 2, 1, 1)
  ids <- array(sample(0:2, 20, TRUE), c(5, 2, 2))
  rows <- random_array(4, 5)
  padded <- array(0, c(5, 3, 4, 2))
  padded[1:4, , 1:2, ] <- x
  list(
    op_case("permute", aperm(x, c(3, 1, 2, 4)), x, 1, 2, 0, 3),
    op_case("transpose", aperm(x, c(2, 1, 3, 4)), x), op_case("view_tensor", x, x),
    op_case("cpy", array(x, c(8, 6)), x, array(0, c(8, 6))),
    op_case("set", replace(x, c(2, 3, 6, 7), part), x, part, 16, 48, 96, 4),
    op_case("set_2d", replace(x, c(4, 5, 9, 10), part), x, part, 20, 12),
    op_case("set_1d", replace(x, 4:6, 1:3), x, array(c(1, 2, 3)), 12),
    op_case("repeat", tiled(part, c(4, 6, 2, 1)), part, array(0, c(4, 6, 2))),
    op_case("repeat_5d", array(tiled(part, c(4, 2, 1, 1)), c(4, 2, 1, 2, 3)), part, 4, 2, 1, 2, 3),
    op_case("repeat_back", rowSums(matrix(x, 2)), x, array(0, 2)),
    op_case("concat", array(c(x, -x), c(4, 3, 2, 4)), x, -x, 3),
    op_case("concat", x[c(1:4, 1), , , ], x, x[1, , , , drop = FALSE]),
    op_case("pad", padded, x, 1, 0, 2), op_case("roll", x[c(4, 1:3), c(2, 3, 1), , ], x, 1, -1),
    op_case("pad_reflect_1d", x[c(3, 2, 1:4, 3), , , ], x, 2, 1),
    op_case("diag", diag(c(1, 2, 3)), array(c(1, 2, 3))), op_case("arange", c(1, 1.5), 1, 2, 0.5),
    op_case("get_rows", tabulated(c(4, 5, 2, 2), function(i, j, k, l) {
      x[i, ids[j, k, l] + 1, k, l]
    }), x, ids),
    op_case(
      "set_rows", cbind(rows[, 5], rows[, 2], rows[, 4]), rows[, 1:3], rows[, 4:5], array(c(2L, 0L))
    ),
    op_case(
      "get_rows_back", rows %*% outer(ids[1:5], 0:2, `==`), rows, array(ids[1:5]), rows[, 1:3]
    )
  )
}

# Turns each pair as a complex number. `angle` takes the pair, from 0, and the token.
rotated <- function(x, pairs, halves, angle, size = 1) {
  for (p in seq_len(pairs) - 1) {
    at <- if (halves) p + c(1, 1 + pairs) else 2 * p + 1:2
    for (token in seq_len(dim(x)[3])) {
      z <- (x[at[1], , token, ] + 1i * x[at[2], , token, ]) * size * exp(1i * angle(p, token))
      x[at[1], , token, ] <- Re(z)
      x[at[2], , token, ] <- Im(z)
    }
  }
  x
}

rope_cases <- function() {
  x <- random_array(12, 2, 3, 2)
  at <- array(c(0L, 3L, 7L))
  four <- array(sample(0:9, 12, TRUE), c(3, 4))
  factors <- array(1:4 / 2)
  plain <- function(p, token) at[token] * 10000^(-p / 4)
  # With these settings YaRN's ramp falls from pair 0 to pair 2.
  yarn <- function(p, token) plain(p, token) / factors[p + 1] * c(1, 0.75, 0.5, 0.5)[p + 1]
  multi <- function(mode, dims, streams, powers) {
    turn <- function(p, token) four[token, streams[p + 1]] * 10000^(-2 * powers[p + 1] / dims)
    op_case(
      "rope_multi", rotated(x, 6, TRUE, turn), x, array(four), NULL, dims, c(2, 2, 1, 1), mode
    )
  }
  list(
    op_case("rope", rotated(x, 4, FALSE, plain), x, at, 8),
    op_case("rope", rotated(x, 4, TRUE, plain), x, at, 8, GGML_ROPE_TYPE_NEOX),
    op_case("rope_ext_back", x, rotated(x, 4, FALSE, plain), at, NULL, 8),
    op_case(
      "rope_ext", rotated(x, 4, FALSE, yarn, 2 + 0.2 * log(2)), x, at, factors, 8,
      n_ctx_orig = 256, freq_scale = 0.5, ext_factor = 1, attn_factor = 2
    ),
    multi(GGML_ROPE_TYPE_MROPE, 12, c(1, 1, 2, 2, 3, 4), 0:5),
    multi(GGML_ROPE_TYPE_IMROPE, 12, c(1, 2, 3, 1, 2, 4), 0:5),
    multi(GGML_ROPE_TYPE_VISION, 6, c(1, 1, 2, 2, 3, 4), c(0, 1, 0, 1, 0, 0))
  )
}

attention_cases <- function() {
  q <- random_array(4, 3, 6, 2)
  k <- random_array(4, 5, 2, 2)
  v <- random_array(2, 5, 2, 2)
  mask <- replace(random_array(5, 4), c(2, 11:15), -Inf)
  slopes <- 2^-c(2, 4, 6, 8, 1, 3)
  attended <- function(adjust) {
    tabulated(c(2, 6, 3, 2), function(i, head, query, n) {
      group <- ceiling(head / 3)
      scores <- adjust(crossprod(k[, , group, n], q[, query, head, n]) / 2, head, query)
      if (all(scores == -Inf)) 0 else sum(v[i, , group, n] * row_softmax(scores))
    })
  }
  bias <- random_array(4, 3)
  p <- per_row(q, row_softmax)
  future <- slice.index(q, 1) > slice.index(q, 2) + 1
  angles <- outer(10000^-(0:1 / 2), c(1, 5))
  list(
    op_case("flash_attn_ext", attended(function(s, ...) s), q, k, v, NULL, 0.5),
    op_case("flash_attn_ext", attended(function(s, head, query) {
      2 * tanh(s / 2) + slopes[head] * mask[, query]
    }), q, k, v, mask, 0.5, 8, 2),
    op_case("soft_max_ext", per_row(q / 2 + c(outer(bias, slopes)), row_softmax), q, bias, 0.5, 8),
    op_case("soft_max_ext_back", 2 * p * (q - tiled(per_row(p * q, sum), dim(q))), q, p, 2),
    op_case("diag_mask_inf", replace(q, future, -Inf), q, 1),
    op_case("diag_mask_zero", replace(q, future, 0), q, 1),
    op_case("timestep_embedding", rbind(cos(angles), sin(angles), 0), array(c(1, 5)), 5)
  )
}

# The elements of `x` at these places in its first two axes, with `outside` beyond them.
patch <- function(x, across, down, channels, n, outside = 0) {
  wide <- array(outside, dim(x) + c(8, 8, 0, 0))
  wide[4 + seq_len(nrow(x)), 4 + seq_len(ncol(x)), , ] <- x
  wide[across + 4, down + 4, channels, n]
}

convolution_cases <- function() {
  x <- random_array(7, 5, 2, 2)
  w <- random_array(3, 2, 2, 3)
  own <- w[, , 1, 1:2, drop = FALSE]
  under <- function(i, j, channels, n) patch(x, 2 * i - 3 + 1:3, j + c(0, 2), channels, n)
  full <- tabulated(c(4, 3, 3, 2), function(i, j, f, n) sum(under(i, j, 1:2, n) * w[, , , f]))
  each <- tabulated(c(4, 3, 2, 2), function(i, j, f, n) sum(under(i, j, f, n) * own[, , 1, f]))
  line <- function(stride, channels, filters) {
    tabulated(c(ceiling(7 / stride), filters, 2), function(i, f, n, l) {
      used <- channels(f)
      sum(patch(x, stride * (i - 1) + 0:2, 1, used, n) * w[, 1, seq_along(used), f])
    })
  }
  both <- function(f) 1:2
  spread <- function(x, w, stride) {
    y <- array(0, c((dim(x)[1:2] - 1) * stride + dim(w)[1:2], dim(w)[3], dim(x)[4]))
    for (e in seq_along(x)) {
      at <- arrayInd(e, dim(x))
      i <- (at[1] - 1) * stride + seq_len(nrow(w))
      j <- (at[2] - 1) * stride + seq_len(ncol(w))
      y[i, j, , at[4]] <- y[i, j, , at[4]] + x[e] * w[, , , at[3]]
    }
    y
  }
  back <- random_array(3, 2, 3, 2)
  spread_line <- spread(x[, 1, , , drop = FALSE], back[, 1, , , drop = FALSE], 2)
  columns <- tabulated(c(12, 4, 3, 2), function(e, i, j, n) under(i, j, 1:2, n)[e])
  c(
    Map(op_case, c("conv_2d", "conv_2d_direct"), list(full), list(w), list(x), 2, 1, 1, 0, 1, 2),
    Map(op_case, paste0("conv_2d_dw", c("", "_direct")), list(each), list(own), list(x), 2, 1, 1, 0,
        1, 2),
    list(
      op_case("conv_1d", line(2, both, 3), w[, 1, , ], x[, 1, , ], 2, 1),
      op_case("conv_1d_1s", line(1, both, 3), w[, 1, , ], x[, 1, , ]),
      op_case("conv_1d_2s", line(2, both, 3), w[, 1, , ], x[, 1, , ]),
      op_case(
        "conv_1d_dw", line(1, identity, 2), array(own[, 1, , ], c(3, 1, 2)), x[, 1, , ], 1, 1
      ),
      op_case("conv_transpose_2d_p0", spread(x, back, 2), back, x, 2),
      op_case("conv_transpose_1d", spread_line[2:14, 1, , ], back[, 1, , ], x[, 1, , ], 2, 1),
      op_case("im2col", columns, w, x, 2, 1, 1, 0, 1, 2, TRUE, GGML_TYPE_F32),
      op_case(
        "im2col", array(c(1, 2, 2, 3), c(2, 2)), array(0, 2), array(c(1, 2, 3)),
        1, 0, 0, 0, 1, 0, FALSE
      )
    )
  )
}

image_cases <- function() {
  x <- random_array(5, 4, 2, 2)
  pooled <- function(f, outside) {
    tabulated(
      c(3, 2, 2, 2), function(i, j, k, n) f(patch(x, 2 * i - 2:0, 2 * j - 1:0, k, n, outside))
    )
  }
  enlarged <- function(kernel) {
    weights <- function(n) {
      taps <- -1:(n + 2)
      distances <- abs(outer((1:(2 * n) + 0.5) / 2, taps, `-`))
      kernel(distances) %*% outer(pmin(pmax(taps, 1), n), 1:n, `==`)
    }
    array(apply(x, 3:4, function(m) weights(5) %*% m %*% t(weights(4))), c(10, 8, 2, 2))
  }
  cubic <- function(d) {
    ifelse(d < 1, 1.25 * d^3 - 2.25 * d^2 + 1, -0.75 * (d - 1) * (d - 2)^2 * (d < 2))
  }
  image <- random_array(2, 3, 4)
  windows <- tabulated(c(2, 2, 2, 4), function(i, j, k, n) {
    across <- j + 2 * ((n - 1) %% 2)
    if (across > 3) 0 else image[i, across, k + 2 * ((n - 1) %/% 2)]
  })
  table <- random_array(2, 5)
  scores <- random_array(4, 6, 2)
  pw <- random_array(2, 3, 2, 2)
  ph <- random_array(2, 3, 2, 2)
  list(
    op_case("pool_2d", pooled(max, -Inf), x, GGML_OP_POOL_MAX, 3, 2, 2, 2, 1, 0),
    op_case("pool_2d", pooled(mean, 0), x, GGML_OP_POOL_AVG, 3, 2, 2, 2, 1, 0),
    op_case("pool_1d", pmax(x[c(1, 3), , , ], x[c(2, 4), , , ]), x, GGML_OP_POOL_MAX, 2),
    op_case("upscale", x[rep(1:5, each = 3), rep(1:4, each = 3), , ], x, 3),
    op_case("upscale", enlarged(function(d) pmax(1 - d, 0)), x, 2, GGML_SCALE_MODE_BILINEAR),
    op_case("upscale", enlarged(cubic), x, 2, GGML_SCALE_MODE_BICUBIC),
    op_case("win_part", windows, image, 2), op_case("win_unpart", image, windows, 3, 4, 2),
    op_case(
      "get_rel_pos", tabulated(c(2, 3, 3), function(i, k, q, n) table[i, q - k + 3]), table, 3, 3
    ),
    op_case(
      "add_rel_pos", scores + c(pw[c(1, 2, 1, 2), , , ] + ph[c(1, 1, 2, 2), , , ]), scores, pw, ph
    )
  )
}

op_cases <- function() {
  withr::local_seed(8)
  unname(c(
    arithmetic_cases(), product_cases(), movement_cases(), rope_cases(), attention_cases(),
    convolution_cases(), image_cases()
  ))
}

# Whether the case's op, or a form of it with this suffix, gives the expected shape and values.
case_holds <- function(case, backend, permuted, suffix = "") {
  ctx <- local_context()
  arguments <- lapply(case$arguments, function(x) if (is.array(x)) as_ggml(ctx, x, permuted) else x)
  result <- do.call(paste0("ggml_", case$op, suffix), c(list(ctx), arguments))
  actual <- computed(ctx, result, backend)
  if (nzchar(suffix)) {
    actual[] <- ggml_get_f32(arguments[[1]])
  }
  expected <- case$expected
  shape <- c(dim(expected) %||% length(expected), 1, 1, 1)[seq_along(dim(actual))]
  error <- abs(c(actual) - c(expected)) / (1 + abs(c(expected)))
  all(dim(actual) == shape) && isTRUE(all(c(actual) == c(expected) | error < 5e-5))
}

failing_cases <- function(cases, backend, permuted, suffix = "") {
  outcomes <- vapply(cases, function(case) {
    tryCatch(
      if (case_holds(case, backend, permuted, suffix)) "" else case$op,
      error = function(error) paste(case$op, conditionMessage(error))
    )
  }, "")
  outcomes[nzchar(outcomes)]
}

op_pages <- c("arithmetic", "views", "attention", "images")

# Writes a row of a cache at each step, and attends to the rows so far with a new graph each time.
expect_cached_attention <- function(backend, type = GGML_TYPE_F32, steps = 6) {
  rows <- round(random_array(3, steps) * 8) / 8
  cache <- ggml_new_tensor_2d(local_context(), type, 4, steps)
  width <- ggml_element_size(cache)
  for (step in seq_len(steps)) {
    if (step == 2) compiled <- context_call("programs_compiled")
    ctx <- local_context()
    row <- as_ggml(ctx, rows[, step])
    place <- ggml_view_1d(ctx, cache, 3, (step - 1) * 4 * width)
    graph <- ggml_build_forward(ctx, ggml_cpy(ctx, row, place))
    scores <- ggml_mul_mat(ctx, ggml_view_2d(ctx, cache, 3, steps, 4 * width), row)
    weights <- ggml_soft_max(ctx, ggml_diag_mask_inf(ctx, scores, step - 1))
    ggml_backend_graph_compute(backend, ggml_build_forward_expand(graph, weights))
    expected <- row_softmax(crossprod(rows[, seq_len(step)], rows[, step]))
    expect_close(ggml_get_f32(weights), c(expected, numeric(steps - step)))
  }
  testthat::expect_identical(context_call("programs_compiled"), compiled)
  testthat::expect_equal(ggml_get_f32(cache), c(rbind(rows, 0)))
}
