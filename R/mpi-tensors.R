# dp_train() between all ranks.

# `take_steps` is given the elements of `data` that a step spans, and which are this rank's.
take_team_steps <- function(model, data, replicas, take_steps) {
  tensors <- saved_tensors(model)
  if (!same_on_all_ranks(list(lapply(tensors, dim), replicas))) {
    abort_kiln("mpi", "The ranks have different models or settings.")
  }
  assign_tensors(tensors, "data", from_first_rank(lapply(tensors, array_of)))
  own <- which((seq_len(replicas) - 1L) %% the$team$size == the$team$rank)
  history <- if (same_on_all_ranks(data)) {
    take_steps(replicas, own)
  } else {
    take_steps(length(own), seq_along(own))
  }
  statistics <- tensors[seq_along(tensors) > length(parameters_of(model))]
  weighted <- lapply(statistics, function(x) array_of(x) * length(own) / replicas)
  assign_tensors(statistics, "data", team_sum_list(weighted))
  history
}

assign_tensors <- function(tensors, field, values) {
  for (i in seq_along(tensors)) `$<-.ag_tensor`(tensors[[i]], field, values[[i]])
}

# Sums each array over the ranks, in one message.
team_sum_list <- function(arrays) {
  sums <- team_sum(as.numeric(unlist(arrays, use.names = FALSE)))
  Map(
    function(x, end) replace(x, TRUE, sums[end - length(x) + seq_along(x)]),
    arrays,
    cumsum(as.numeric(lengths(arrays)))
  )
}

# Gives the summed loss. A parameter that no rank used is left with no gradient.
sum_team_gradients <- function(params, loss) {
  gradients <- lapply(params, function(param) param$grad)
  used <- as.numeric(lengths(gradients) > 0L)
  gradients <- Map(function(gradient, param) gradient %||% array(0, dim(param)), gradients, params)
  sums <- team_sum_list(c(list(loss, used), gradients))
  used <- which(sums[[2L]] > 0)
  assign_tensors(params[used], "grad", sums[2L + used])
  sums[[1L]]
}
