# The ranks of an MPI job, and what they tell each other. Every exchange starts with a roll call, so
# a rank that has failed, left or gone another way gives the others an error, not a hang.

#' This process's place in an MPI job
#'
#' Under `mpirun` or `srun`, [ggml_fit()] and [dp_train()] train one model between all the ranks,
#' through the Rmpi package; see `vignette("clusters")`. Set `options(kiln.mpi = FALSE)` for ranks
#' that should each fit their own.
#' @return A list of `rank`, from 0, and `size`. They are 0 and 1 for a process that works alone.
#' @examples
#' if (kiln_mpi()$rank == 0) message("This is printed once.")
#' @export
kiln_mpi <- function() if (has_team()) the$team[c("rank", "size")] else list(rank = 0L, size = 1L)

has_team <- function() {
  if (!check_flag(getOption("kiln.mpi", TRUE), "kiln.mpi")) {
    return(FALSE)
  }
  # A rank's children inherit its variables.
  owner <- Sys.getenv("KILN_MPI_PROCESS")
  if (owner == "" && any(nzchar(Sys.getenv(c("PMIX_RANK", "PMI_RANK"))))) {
    join_team()
    return(has_team())
  }
  owner == Sys.getpid() && the$team$size > 1L
}

join_team <- function() {
  ours <- !isNamespaceLoaded("Rmpi")
  if (!requireNamespace("Rmpi", quietly = TRUE)) {
    abort_kiln(
      "mpi", "Training under MPI needs the Rmpi package.",
      hint = "Install it, or set `options(kiln.mpi = FALSE)` for each rank to fit its own model."
    )
  }
  the$team <- list(rank = Rmpi::mpi.comm.rank(0L), size = Rmpi::mpi.comm.size(0L))
  Sys.setenv(KILN_MPI_PROCESS = Sys.getpid())
  if (ours) {
    reg.finalizer(the, leave_team, onexit = TRUE)
  }
}

leave_team <- function(...) {
  if (Sys.getenv("KILN_MPI_PROCESS") == Sys.getpid()) {
    while (roll_call("leaving")$staying) next
    Rmpi::mpi.finalize()
  }
}

roll_call <- function(status, topic = 0) {
  mine <- c(status == "failed", status == "leaving", status != "leaving", topic, -topic)
  found <- Rmpi::mpi.allreduce(as.numeric(mine), 2L, "max", 0L)
  list(broken = any(found[1:2] > 0), staying = found[3L] > 0, in_step = found[4L] == -found[5L])
}

# `topic` is a number that differs between kinds and sizes of exchange.
meet <- function(topic) {
  call <- roll_call("working", topic)
  if (call$broken || !call$in_step) {
    the$team$all_know <- TRUE
    abort_kiln(
      "mpi",
      if (call$broken) "Another rank has failed or left." else "The ranks are out of step.",
      hint = "Every rank must make the same fits, of the same model and with the same settings."
    )
  }
}

# Runs `code`, which all ranks finish or none does.
together <- function(code) {
  the$team$all_know <- FALSE
  on.exit(if (!the$team$all_know) roll_call("failed"))
  result <- code
  meet(-1)
  on.exit()
  result
}

team_sum <- function(x) {
  meet(length(x))
  if (length(x) == 0L) x else Rmpi::mpi.allreduce(x, 2L, "sum", 0L)
}

# A list of each rank's `x`.
team_gather <- function(x) {
  meet(-2)
  bytes <- serialize(x, NULL, xdr = FALSE)
  sizes <- Rmpi::mpi.allgather(length(bytes), 1L, integer(the$team$size), 0L)
  joined <- Rmpi::mpi.allgatherv(bytes, 4L, raw(sum(sizes)), sizes, 0L)
  Map(function(end, size) unserialize(joined[(end - size + 1L):end]), cumsum(sizes), sizes)
}

from_first_rank <- function(x) {
  meet(-3)
  bytes <- if (the$team$rank == 0L) serialize(x, NULL, xdr = FALSE)
  size <- Rmpi::mpi.allreduce(length(bytes), 1L, "max", 0L)
  found <- Rmpi::mpi.bcast(bytes %||% raw(size), 4L, 0L, 0L)
  if (the$team$rank == 0L) x else unserialize(found)
}

# Tensors count by their numbers, as their ids differ between processes.
fingerprint <- function(x) {
  if (inherits(x, "ag_tensor")) {
    x <- array_of(x)
  }
  rlang::hash(if (is.list(x)) lapply(unclass(x), fingerprint) else x)
}

same_on_all_ranks <- function(x) length(unique(team_gather(fingerprint(x)))) == 1L
