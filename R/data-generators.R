#' Data larger than memory
#'
#' [ggml_fit()], [ggml_evaluate()] and [ggml_predict()] take a generator as `x`: a function that
#' returns the next chunk of data as `list(x, y)` or `list(x, y, sample_weight)`, and `NULL` when
#' the data end. If it has an argument, that is the chunk's number, from 1 in each epoch. If it has
#' none, it must start again after returning `NULL`. Only one chunk is in memory at a time.
#'
#' Each chunk is shuffled and cut into batches, so it should be a random sample of the data.
#' Factor levels and standardisation are taken from the first chunk.
#'
#' `ggml_image_generator()` reads a folder with one subfolder of JPEG or PNG files for each class.
#' Images are resized, pixels run from 0 to 1, and transparency is dropped.
#' @param path The folder.
#' @param size The height and width to resize to.
#' @param channels 3 for colour or 1 for grey.
#' @param chunk_size The number of images to read at a time.
#' @param shuffle Whether to mix the files, once, using R's generator.
#' @return A generator, with the `files` in the order it reads them and their `labels` as
#'   attributes.
#' @examples
#' chunks <- function(i) {
#'   x <- matrix(rnorm(200), 100)
#'   if (i <= 5) list(x, rowSums(x))
#' }
#' model <- ggml_model_sequential() |> ggml_layer_dense(1) |> ggml_compile(loss = "mse")
#' model <- ggml_fit(model, chunks, epochs = 2, verbose = 0)
#' @export
ggml_image_generator <- function(path, size, channels = 3L, chunk_size = 256L, shuffle = TRUE) {
  size <- check_sizes(size, 2L)
  chunk_size <- check_count(chunk_size)
  if (!check_count(channels) %in% c(1L, 3L)) {
    abort_must_be("channels", "1 or 3", channels)
  }
  files <- list.files(check_string(path), "[.](jpe?g|png)$", recursive = TRUE, ignore.case = TRUE)
  if (length(files) == 0L || !all(grepl("/", files, fixed = TRUE))) {
    abort_kiln("file", "`path` must hold JPEG or PNG files, all in subfolders named by class.")
  }
  files <- sort(files, method = "radix")
  labels <- sub("/.*", "", files)
  order <- if (check_flag(shuffle)) sample.int(length(files)) else seq_along(files)
  labels <- factor(labels, levels_of(labels))[order]
  files <- file.path(normalizePath(path), files)[order]
  generator <- function(index) {
    first <- (index - 1L) * chunk_size + 1L
    if (first > length(files)) {
      return(NULL)
    }
    chosen <- first:min(length(files), index * chunk_size)
    pixels <- vapply(files[chosen], read_image, numeric(prod(size, channels)), size, channels)
    list(x = array(t(pixels), c(length(chosen), size, channels)), y = labels[chosen])
  }
  structure(generator, files = files, labels = labels)
}

read_image <- function(file, size, channels) {
  is_png <- grepl("png$", file, ignore.case = TRUE)
  rlang::check_installed(if (is_png) "png" else "jpeg", "to read images.")
  image <- tryCatch(
    if (is_png) png::readPNG(file) else jpeg::readJPEG(file),
    error = function(e) abort_kiln("file", "Can't read '", file, "': ", conditionMessage(e))
  )
  if (identical(attr(image, "color.space"), "CMYK")) {
    abort_kiln("file", "Can't read '", file, "': it is in CMYK. Convert it to RGB.")
  }
  height <- nrow(image)
  width <- ncol(image)
  planes <- if (length(image) / (height * width) >= 3) 3L else 1L
  image <- image[seq_len(height * width * planes)]
  if (height != size[1L] || width != size[2L]) {
    down <- resampling(height, size[1L])
    across <- resampling(width, size[2L])
    dim(image) <- c(height, width, planes)
    image <- apply(image, 3L, function(plane) tcrossprod(down %*% plane, across))
  }
  image <- matrix(image, ncol = planes)
  # The luma weights of ITU-R BT.601.
  if (planes > channels) {
    image <- image %*% c(0.299, 0.587, 0.114)
  }
  rep_len(image, prod(size, channels))
}

# Linear interpolation as a matrix, widened when shrinking so that every pixel counts.
resampling <- function(from, to) {
  distance <- abs(outer((seq_len(to) - 0.5) * from / to, seq_len(from) - 0.5, "-"))
  weights <- pmax(1 - distance / max(1, from / to), 0)
  weights / rowSums(weights)
}

# Returns a function of the chunk's number. With `peek`, the next read gives the same chunk again.
generator_reader <- function(generator, least = 2L) {
  held <- new.env(parent = emptyenv())
  function(index, peek = FALSE) {
    parts <- held$parts %||% if (length(formals(generator)) > 0L) generator(index) else generator()
    assign("parts", if (peek) parts, held)
    if (is.null(parts) && index == 1L) {
      abort_kiln("shape", "The generator gave no data.")
    }
    unless_null(parts, check_sample_list(parts, "generator()", least))
  }
}

each_generated <- function(read, visit, most = Inf) {
  index <- 1L
  while (index <= most && !is.null(parts <- read(index))) {
    visit(parts)
    index <- index + 1L
  }
}

generator_feed <- function(model, read, class_weight, most = Inf) {
  force(model)
  function(visit) {
    each_generated(read, most = most, function(parts) {
      pool <- new.env(parent = emptyenv())
      on.exit(release_pool(pool))
      samples <- sample_sources(model, parts$x, parts$y, parts$sample_weight)
      whole_feed(model, samples, class_weight, pool, normalize = FALSE)(visit)
    })
  }
}
