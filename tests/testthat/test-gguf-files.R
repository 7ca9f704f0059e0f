fixture <- function(name) test_path("fixtures", name)

# Files by hand, as the specification lays them out.
u32 <- function(x) as.raw(c(outer(256^(0:3), x, function(unit, x) x %/% unit %% 256)))
u64 <- function(x) u32(rbind(x %% 2^32, x %/% 2^32))
string <- function(x) c(u64(nchar(x, "bytes")), charToRaw(x))
described <- function(name, ne = 8, type = 0, offset = 0) {
  c(string(name), u32(length(ne)), u64(ne), u32(type), u64(offset))
}
by_hand <- function(keys = list(), tensors = list(), version = 3, counts = NULL, data = raw(128)) {
  counts <- counts %||% c(length(tensors), length(keys))
  header <- c(charToRaw("GGUF"), u32(version), u64(counts), unlist(keys), unlist(tensors))
  path <- withr::local_tempfile(.local_envir = parent.frame())
  writeBin(c(header, raw(-length(header) %% 32), data), path)
  path
}

test_that("a file from the gguf package is read", {
  file <- gguf_load(fixture("small.gguf"))
  expect_identical(
    file[c("version", "n_tensors", "n_kv")], list(version = 3L, n_tensors = 5L, n_kv = 15L)
  )
  zero <- `Encoding<-`("a\xc0\x80b", "bytes")
  expect_identical(gguf_metadata(file), list(
    general.architecture = "none", general.alignment = 64L, uint8 = 255L, int8 = -128L,
    uint16 = 65535L, int16 = -32768L, uint32 = 2^32 - 1, int32 = -2^31,
    uint64 = "18446744073709551615", int64 = -2^40, float32 = 0.5, float64 = 0.1, bool = TRUE,
    texts = c("caf\u00e9", "", zero), nested = list(1:2, 3L, list("deep"))
  ))
  expect_equal(c(gguf_tensor_data(file, "bf16")) / c(1, -2.5, 1e30), c(1, 1, 1), tolerance = 0.004)
  expect_identical(c(gguf_tensor_data(file, "f16")), c(1, -2.5, 2^-24))
  expect_equal(c(gguf_tensor_data(file, "q8_0")), 127:96)
  expect_equal(c(gguf_tensor_data(file, "i8")), c(-128, 127))
  expect_equal(gguf_tensor_data(file, "matrix"), t(matrix(1:15, 3, byrow = TRUE)))
  expect_identical(
    gguf_tensor_info(file, "matrix"),
    list(name = "matrix", shape = c(5, 3), type = "f32", size_bytes = 60)
  )
  tensor <- gguf_tensor(file, "q8_0", local_context())
  expect_equal(c(ggml_tensor_type(tensor), ggml_get_f32(tensor)), c(GGML_TYPE_Q8_0, 127:96))
  expect_output(print(file), "nested +3 arrays.*matrix +f32 5 x 3")
  expect_kiln_error(gguf_tensor_data(file, "absent"), "argument", "absent")
  gguf_free(file)
  gguf_free(file)
  expect_kiln_error(gguf_metadata(file), "argument")
  expect_output(print(file), "freed")
})

test_that("a copy has the bytes that the gguf package wrote", {
  file <- gguf_load(fixture("small.gguf"))
  path <- gguf_write(withr::local_tempfile(), file)
  expect_identical(readBin(path, "raw", 1e4), readBin(fixture("small.gguf"), "raw", 1e4))
})

test_that("version 2, scalars and empty tensors are read", {
  tensors <- list(described("none", c(0, 3)), described("one", numeric()))
  file <- gguf_load(by_hand(tensors = tensors, version = 2, data = u32(0x3f800000)))
  expect_identical(gguf_tensor_data(file, "none"), matrix(0, 0, 3))
  expect_identical(c(gguf_tensor_data(file, "one")), 1)
})

test_that("any part of a split file opens them all", {
  folder <- withr::local_tempdir()
  parts <- sprintf("split-%05d-of-00003.gguf", 1:3)
  file.copy(fixture(parts), folder)
  paths <- file.path(folder, parts)
  for (path in paths[1:2]) {
    file <- gguf_load(path)
    expect_identical(gguf_metadata(file)$general.architecture, "none")
    expect_equal(vapply(paste0("t", 1:6), function(t) gguf_tensor_data(file, t)[2], 0), 1:6,
                 ignore_attr = TRUE)
  }
  joined <- gguf_write(file.path(folder, "joined"), file)
  expect_identical(gguf_load(joined)$n_tensors, 6L)
  file.rename(paths[3], file.path(folder, "other"))
  expect_kiln_error(gguf_load(paths[1]), "file", parts[3])
  expect_kiln_error(gguf_load(file.path(folder, "other")), "file", "one of 3 parts")
  file.copy(paths[2], paths[3])
  expect_kiln_error(gguf_load(paths[1]), "file", "does not match")
})

test_that("a large vocabulary is read whole, and printed in short", {
  words <- paste0("\u00e9\u4e16-and-some-more-text-", seq_len(300000))
  path <- gguf_write(withr::local_tempfile(), list(t = c(1, 2)), list(words = words, after = 7L))
  file <- gguf_load(path)
  expect_gt(file.size(path), 2^23)
  expect_true(identical(gguf_metadata(file), list(words = words, after = 7L)))
  expect_identical(c(gguf_tensor_data(file, "t")), c(1, 2))
  expect_lt(sum(nchar(capture.output(file))), 400)
})

test_that("tensors are written in the types asked for", {
  set.seed(1)
  w <- random_array(256, 3)
  tensors <- list(
    w = w, v = c(0.5, 2), n = matrix(1:4, 2), lazy = gguf_blocks(function() w, c(256, 3), "f16"),
    view = ggml_transpose(ctx <- local_context(), as_ggml(ctx, t(w)))
  )
  types <- function(...) {
    file <<- gguf_load(gguf_write(path, tensors, ...))
    unname(vapply(names(tensors), function(name) gguf_tensor_info(file, name)$type, ""))
  }
  file <- NULL
  path <- withr::local_tempfile()
  expect_identical(types(), c("f32", "f32", "i32", "f16", "f32"))
  expect_close(gguf_tensor_data(file, "view"), w)
  expect_identical(types(type = list(w = "f64", v = "bf16")), c("f64", "bf16", "i32", "f16", "f32"))
  expect_identical(gguf_tensor_data(file, "w"), w)
  expect_identical(types(type = function(name, shape) if (name == "n") "i8")[3], "i8")
  weights <- runif(256)
  expect_identical(
    types(type = GGML_TYPE_Q4_K, imatrix = list(w = weights)),
    c("q4_K", "f32", "i32", "q4_K", "q4_K")
  )
  expect_identical(gguf_tensor_data(file, "w", raw = TRUE), quantize_q4_K(w, 3, 256, weights))
})

test_that("plain metadata get the types that llama.cpp expects, and large numbers stay whole", {
  metadata <- list(a = 3L, b = -3L, c = 1:2, d = 1e-5, e = 2^32 - 1, f = list(TRUE, "x"), g = 1e10)
  file <- gguf_load(gguf_write(withr::local_tempfile(), metadata = metadata))
  expect_identical(
    unname(vapply(gguf_metadata(file, typed = TRUE), attr, "", "gguf_type")),
    c("u32", "i32", "i32", "f32", "f64", "array", "f32")
  )
  expect_identical(gguf_metadata(file)[-4], metadata[-4])
})

test_that("a failed write leaves the old file, and a changed file is noticed", {
  folder <- withr::local_tempdir()
  path <- gguf_write(file.path(folder, "a.gguf"), list(a = 1))
  file <- gguf_load(path)
  refused <- function(kind, pattern, ...) expect_kiln_error(gguf_write(path, ...), kind, pattern)
  refused("value", "`b`", list(a = 1, b = matrix(NaN, 32)), type = "q4_0")
  refused("shape", "33", list(a = matrix(0, 33)), type = "q4_0")
  refused("shape", "18 bytes", list(a = gguf_blocks(raw(3), 32, "q4_0")))
  refused("argument", "duplicate", list(a = 1, a = 2))
  refused("argument", "`b`", list(a = 1), type = c(b = "f16"))
  refused("argument", "63 bytes", stats::setNames(list(1), strrep("a", 64)))
  refused("value", "u8", metadata = list(a = gguf_value(256, "u8")))
  refused("argument", "NA", metadata = list(a = NA))
  refused("file", "alignment", metadata = list(general.alignment = 3L))
  expect_identical(dir(folder, all.files = TRUE, no.. = TRUE), "a.gguf")
  expect_identical(c(gguf_tensor_data(file, "a")), 1)
  writeBin(raw(3), path)
  expect_kiln_error(gguf_tensor_data(file, "a"), "file", "changed")
})

test_that("truncation anywhere is an error, unless only the header is wanted", {
  bytes <- readBin(fixture("small.gguf"), "raw", 1e4)
  path <- withr::local_tempfile()
  for (kept in seq(0, length(bytes) - 5, by = 7)) {
    writeBin(bytes[seq_len(kept)], path)
    expect_error(cpp_gguf_open(path, FALSE), "truncated", class = "kiln_error_file")
  }
  file <- gguf_load(path, meta_only = TRUE)
  expect_identical(gguf_tensor_info(file, "matrix")$shape, c(5, 3))
  expect_kiln_error(gguf_tensor_data(file, "matrix"), "argument", "meta_only")
})

test_that("each kind of damage is named", {
  refused <- function(pattern, ...) expect_kiln_error(gguf_load(by_hand(...)), "file", pattern)
  key <- function(...) list(c(string("k"), ...))
  refused("version 1", version = 1)
  refused("claims .* tensors", counts = c(2^62, 0))
  refused("claims .* keys", counts = c(0, 2^63))
  refused("claims .* bytes of text", key(u32(8), u64(2^50)))
  refused("claims .* items", key(u32(c(9, 10)), u64(2^61)))
  refused("unknown type of value, 13", key(u32(13)))
  refused("nested over 64", key(u32(9), rep(c(u32(9), u64(1)), 1e5)))
  refused("duplicate key", rep(key(u32(c(4, 1))), 2))
  refused("alignment", list(c(string("general.alignment"), u32(c(4, 0)))))
  refused("duplicate tensor", tensors = list(described("a"), described("a", offset = 32)))
  refused("overlap", tensors = list(described("a", 9), described("b", offset = 32)))
  refused("out of range", tensors = list(described("a", offset = 128)))
  refused("out of range", tensors = list(described("a", offset = 2^64 - 2^12)))
  refused("multiple of the alignment", tensors = list(described("a", offset = 4)))
  refused("unknown type 4", tensors = list(described("a", type = 4)))
  refused("rows of 33", tensors = list(described("a", c(33, 32), type = 2)))
  refused("2\\^48", tensors = list(described("a", c(2^32, 2^32))))
  refused("9 axes", tensors = list(described("a", rep(1, 9))))
  expect_kiln_error(gguf_load(fixture("big-endian.gguf")), "file", "big-endian")
  expect_kiln_error(gguf_load(fixture("version-1.csv")), "file", "not a GGUF")
  expect_kiln_error(gguf_load(tempdir()), "file", "folder")
})
