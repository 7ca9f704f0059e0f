format_logs <- function(logs) {
  logs <- logs[!is.na(logs)]
  paste(names(logs), formatC(logs, digits = 4L, format = "g", width = 1L), collapse = ", ")
}

# What a fit shows as it runs. The bar lasts as long as the call in `frame`.
new_progress <- function(plan, rows, epochs, frame) {
  nothing <- function(...) NULL
  if (plan$verbose == 0L) {
    return(list(begin = nothing, step = NULL, end = nothing, finish = nothing))
  }
  # A generator's rows are not known beforehand, so its bar counts epochs.
  bar <- cli::cli_progress_bar(
    total = max(1, epochs * if (is.na(rows)) 1 else rows),
    auto_terminate = FALSE,
    .envir = frame,
    format = "{cli::pb_status} {cli::pb_bar} {cli::pb_percent} | {cli::pb_eta_str}"
  )
  current <- new.env(parent = emptyenv())
  list(
    begin = function(epoch) current$label <- paste0("Epoch ", epoch, "/", plan$epochs),
    step = function(done, loss) {
      status <- paste0(current$label, if (!is.na(loss)) paste0(", ", format_logs(c(loss = loss))))
      cli::cli_progress_update(if (is.na(rows)) 0 else done, status = status, id = bar)
    },
    end = function(epoch, logs) {
      if (is.na(rows)) {
        cli::cli_progress_update(1, id = bar)
      }
      if (plan$verbose > 1L) cli::cli_verbatim(paste0(current$label, ": ", format_logs(logs)))
    },
    finish = function(logs) {
      cli::cli_progress_done(bar)
      if (plan$verbose == 1L && length(logs) > 0L) {
        cli::cli_verbatim(paste0("Epoch ", length(logs), ": ", format_logs(logs[[length(logs)]])))
      }
    }
  )
}
