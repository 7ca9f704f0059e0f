check_folders <- function(dirs, separator = .Platform$path.sep, arg = deparse(substitute(dirs))) {
  if (!is.character(dirs) || anyNA(dirs) || any(grepl(paste0("^$|[\r\n", separator, "]"), dirs))) {
    abort_must_be(
      arg, paste0("folders with no `", separator, "` or line break in their names"), dirs
    )
  }
  unique(path.expand(dirs))
}

add_to_shell_variable <- function(variable, dirs) {
  dirs <- check_folders(dirs, ":", "dirs")
  dirs <- ifelse(startsWith(dirs, "/"), dirs, file.path(getwd(), dirs))
  # An empty entry would stand for the working folder, so the colon comes only with a value.
  lines <- sprintf(
    "export %s='%s'\"${%s:+:$%s}\"", variable, gsub("'", "'\\\\''", dirs), variable, variable
  )
  path <- file.path(Sys.getenv("HOME", path.expand("~")), ".bashrc")
  before <- if (file.exists(path)) file_bytes(path) else raw()
  present <- if (file.exists(path)) trimws(strsplit(read_source(path), "\n")[[1L]])
  lines <- setdiff(enc2utf8(lines), present)
  if (length(lines) > 0L) {
    is_open <- length(before) > 0L && before[length(before)] != charToRaw("\n")
    added <- paste0(c(if (is_open) "", lines), "\n", collapse = "")
    write_together(stats::setNames(list(c(before, charToRaw(added))), path))
    message(
      "Added to ", variable, " in '", path, "'. It holds for new shells, and R started there."
    )
  }
  invisible()
}

# The folders reach PowerShell in a variable, so that nothing in them is code. The registry's own
# text is edited, which keeps entries such as %USERPROFILE% unexpanded.
windows_path_script <- paste(
  "$key = [Microsoft.Win32.Registry]::CurrentUser.CreateSubKey('Environment');",
  "$all = @($key.GetValue('Path', '', 'DoNotExpandEnvironmentNames').Split(';') -ne '');",
  "foreach ($dir in $env:KILN_FOLDERS.Split(';')) {",
  "if ($all -notcontains $dir) { $all += $dir } };",
  "$key.SetValue('Path', ($all -join ';'), 'ExpandString')"
)

#' Add folders to a search path for good
#'
#' On Linux these add a line for each folder to `~/.bashrc`, unless it is there already. On Windows,
#' `add_to_path_windows()` adds to the user's `PATH` through PowerShell, from the next sign-in; it
#' has not been tested there. The running R is not affected.
#' @param dirs Folders.
#' @return Nothing.
#' @examples
#' if (interactive()) {
#'   add_to_libpath_linux("/usr/local/cuda/lib64")
#' }
#' @export
add_to_path_linux <- function(dirs) add_to_shell_variable("PATH", dirs)

#' @rdname add_to_path_linux
#' @export
add_to_libpath_linux <- function(dirs) add_to_shell_variable("LD_LIBRARY_PATH", dirs)

#' @rdname add_to_path_linux
#' @export
add_to_path_windows <- function(dirs) {
  dirs <- chartr("/", "\\", check_folders(dirs, ";"))
  shell <- Sys.which("powershell")
  if (!nzchar(shell)) {
    abort_kiln(
      "argument", "PowerShell was not found.", hint = "On Linux, use `add_to_path_linux()`."
    )
  }
  if (length(dirs) > 0L) {
    Sys.setenv(KILN_FOLDERS = paste(dirs, collapse = ";"))
    on.exit(Sys.unsetenv("KILN_FOLDERS"))
    if (system2(shell, c("-NoProfile", "-Command", shQuote(windows_path_script))) != 0L) {
      abort_kiln("file", "PowerShell could not change the user's PATH.")
    }
  }
  invisible()
}
