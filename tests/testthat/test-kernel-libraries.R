nmath <- system.file("cl", "nmath", package = "kiln")
examples <- system.file("cl", "src", c("dnorm_kernel.cl", "pnorm_kernel.cl"), package = "kiln")
small <- list(
  a.cl = "// @depends: c\n// @provides: fa\nint fa();\n",
  b.cl = "// @provides: fb, gb\nint fb();\n",
  c.cl = "// @depends: b\n// @provides: fc\nint fc();\n",
  d.cl = "// @depends: gb\n"
)
index_of <- function(folder) write_kernel_dependency_index(folder, write = FALSE)

test_that("a library is sorted by stems and by symbols", {
  index <- index_of(local_files(small))
  expect_identical(index$load_order, c(b = 1L, c = 2L, d = 3L, a = 4L))
  expect_identical(index$all_depends, list(b = character(), c = "b", d = "b", a = c("b", "c")))
  expect_identical(index_of(local_files(list()))$n_files, 0L)
})

test_that("random libraries get a valid order, and the closures of a matrix product", {
  withr::local_seed(1)
  for (n in c(2, 15, 60)) {
    stems <- sample(paste0("f", seq_len(n)))
    needs <- lower.tri(diag(n)) & runif(n * n) < 2 / n
    files <- lapply(seq_len(n), function(i) paste("// @depends:", toString(stems[needs[i, ]])))
    index <- index_of(local_files(stats::setNames(files, paste0(stems, ".cl"))))
    reach <- solve(diag(n) - needs) - diag(n) > 0.5
    for (i in seq_len(n)) {
      expect_identical(
        index$all_depends[[stems[i]]], intersect(index$stems_ordered, stems[reach[i, ]])
      )
      expect_true(all(index$load_order[stems[needs[i, ]]] < index$load_order[stems[i]]))
    }
  }
})

test_that("files as people save them give the same result", {
  clean <- index_of(local_files(small))[c("load_order", "depends", "all_depends")]
  changes <- list(
    function(x) gsub("\n", "\r\n", x), function(x) gsub("\n", "\r", x),
    function(x) paste0("\ufeff", x), function(x) paste0("\n// Größe 大\n\n", x),
    function(x) gsub("// @(\\w+): ", " \t//@\\1  ", x),
    function(x) gsub("@depends:", "@Depends :", x),
    function(x) gsub(", ", " ,\n// @provides: ", x),
    function(x) sub("depends: (.)\n", "depends: \\1.cl,\n", x),
    function(x) paste0(x, "// ", rawToChar(as.raw(0xe9)))
  )
  for (change in changes) {
    folder <- local_files(c(lapply(small, change), "._a.cl" = "// @depends: junk"))
    expect_identical(index_of(folder)[names(clean)], clean)
    expect_true(attach_kernel_dependency_tags(folder)$ok)
    kernel <- file.path(folder, "a.cl")
    expect_match(load_library_for_kernel(kernel, folder), "^[^\r\ufeff]*fb\\(\\);\n[^\r]*fc\\(\\)")
  }
  writeBin(iconv("// @depends: a", "UTF-8", "UTF-16", toRaw = TRUE)[[1]], kernel)
  expect_refusal(index_of(folder), "file", "a.cl.* UTF-16")
})

broken <- c(small, x.cl = "// @depends: y", y.cl = "// @depends: x, b", z.cl = "// @depends: gone")

test_that("a cycle or a missing file is named, and no file changes", {
  folder <- local_files(broken)
  before <- folder_contents(folder)
  expect_refusal(index_of(folder), "file", "`z` depends on `gone`.*cycle: x -> y -> x")
  found <- attach_kernel_dependency_tags(folder)
  expect_false(found$ok)
  expect_identical(found$cycles$cycle_path, "x -> y -> x")
  expect_identical(found$unresolved$missing_depends, c("", "", "gone"))
  expect_output(print(found, max_rows = 1), "and 2 more")
  expect_identical(folder_contents(folder), before)
})

test_that("taggers change only their tags, once, and keep line endings", {
  library <- local_files(small)
  code <- "/* é fb() */\r\nint fc() { return 1; }\r\nk() { fa (\"gb()\"); fc(); barrier(0); }"
  folder <- local_files(list(k.cl = paste0("\ufeff", code), plain.cl = "// @note: x"))
  kernels <- file.path(folder, c("k.cl", "plain.cl"))
  before <- folder_contents(folder)
  planned <- attach_kernel_call_tags(kernels, library, "lib", dry_run = TRUE)
  expect_identical(folder_contents(folder), before)
  expect_identical(attach_kernel_call_tags(kernels, library, "lib"), planned)
  expect_identical(planned$calls, c("fa", ""))
  crossed <- attach_cross_library_tags(kernels, library, "depends_lib")
  expect_identical(crossed$all_depends_count, c(3L, 0L))
  tags <- c(
    "library_deps: lib", "calls_lib: fa", "depends_lib: a", "calls_opencl_builtin: barrier",
    "all_depends_lib_count: 3", "all_depends_lib: b, c, a"
  )
  expected <- paste0("\ufeff", paste0("// @", tags, "\r\n", collapse = ""), code)
  expect_identical(charToRaw(text_of_file(kernels[1])), charToRaw(expected))
  after <- folder_contents(folder)
  expect_identical(attach_kernel_call_tags(kernels, library, "lib")$changed, c(NA, NA))
  expect_false(any(attach_kernel_call_tags(kernels, library, "lib", TRUE)$changed))
  expect_false(any(attach_cross_library_tags(kernels, library, "depends_lib")$changed))
  expect_identical(folder_contents(folder), after)
  expect_refusal(attach_kernel_call_tags(kernels, library, "a\nb"), "argument", "library_tag")

  expect_true(all(attach_kernel_dependency_tags(library)$tags$changed))
  expect_identical(text_of_file(library, "a.cl"), paste0(
    "// @depends: c\n// @provides: fa\n// @all_depends_count: 2\n// @all_depends: b, c\n",
    "// @load_order: 4\nint fa();\n"
  ))
  expect_false(any(attach_kernel_dependency_tags(library)$tags$changed))
})

test_that("a failure leaves every file whole", {
  folder <- local_files(c(small, "e.cl/inside" = "x"))
  before <- folder_contents(folder)
  changes <- stats::setNames(
    list("new", "new", "new"), file.path(folder, c("a.cl", "new.cl", "e.cl"))
  )
  expect_refusal(write_together(changes), "file", "e.cl', so no file was changed")
  # The name is too long only for the last step, the move.
  names(changes)[3] <- file.path(folder, strrep("n", 300))
  expect_refusal(write_together(changes), "file", "no file was changed")
  expect_identical(folder_contents(folder), before)
})

test_that("any bytes are tagged and scanned without harm", {
  withr::local_seed(1)
  words <- c(
    "//", "/*", "*/", "@", "depends", "load_order", ":", ",", "\n", "\r", "\\", "\"", "'", " ", "(",
    ")", "{", "}", ";", "#", "define", "if", "__kernel", "__global__", "void", "*", "[", "a", "1",
    "é"
  )
  file <- withr::local_tempfile()
  for (i in seq_len(as.integer(Sys.getenv("KILN_FUZZ_ROUNDS", "300")))) {
    source <- paste(sample(words, sample(60, 1), TRUE), collapse = sample(c("", " "), 1))
    source <- paste0(sample(c("", "__kernel void k("), 1), source)
    cpp_source_kernels(source)
    cpp_source_calls(source)
    writeBin(charToRaw(source), file)
    writeBin(cpp_with_tags(file, "load_order", "7"), file)
    tags <- cpp_source_tags(read_source(file))
    valid <- identical(tags$load_order, "7") && is.null(cpp_with_tags(file, "load_order", "7")) &&
      identical(tags[["depends"]], cpp_source_tags(source)[["depends"]])
    if (!valid) break
  }
  expect_true(valid, label = encodeString(source))
})

test_that("staging replaces only what it wrote", {
  library <- local_files(broken)
  output <- file.path(library, "staged")
  staged <- stage_kernel_dependency_sort(library, output)
  expect_identical(dir(staged$sorted_dir), c("001_b.cl", "002_c.cl", "003_d.cl", "004_a.cl"))
  expect_identical(read.csv(file.path(output, "unresolved_files.csv"))$file, c("x", "y", "z"))
  expect_refusal(stage_kernel_dependency_sort(library, output), "file", "not empty")
  writeLines("mine", file.path(staged$sorted_dir, "009_mine.cl"))
  unlink(file.path(library, c("d.cl", "z.cl")))
  stage_kernel_dependency_sort(library, output, overwrite = TRUE)
  expect_identical(dir(staged$sorted_dir), c("001_b.cl", "002_c.cl", "003_a.cl", "009_mine.cl"))
  expect_identical(dir(staged$unresolved_dir), c("x.cl", "y.cl"))
  expect_refusal(stage_kernel_dependency_sort(library, library, TRUE), "argument", "own files")
  expect_refusal(stage_kernel_dependency_sort(staged$sorted_dir, output, TRUE), "argument", "own")
  other <- local_files(list("sorted_files.csv" = "mine", "lib/a.cl" = ""))
  expect_refusal(stage_kernel_dependency_sort(library, other, TRUE), "file", "did not write")
  expect_identical(text_of_file(other, "sorted_files.csv"), "mine")
})

test_that("the loaders' examples run on the statistics library", {
  expect_match(load_kernel_source("nmath/bd0.cl"), "double bd0(", fixed = TRUE)
  expect_true(startsWith(load_kernel_library("nmath"), load_kernel_source("nmath/nmath.cl")))
  expect_match(
    capture_messages(load_kernel_library("nmath", verbose = TRUE)), "Pass 2", all = FALSE
  )
  expect_refusal(load_kernel_source("none.cl"), "file", "no file 'cl/none.cl'")
  expect_refusal(load_kernel_library("nmath", "nopackage"), "file", "not installed")
  index <- readRDS(file.path(nmath, "kernel_dependency_index.rds"))
  expect_identical(index$all_depends, index_of(nmath)$all_depends)
  source <- load_library_for_kernel(examples[1], nmath, "all_depends_nmath", index)
  expect_identical(attr(source, "stems_loaded"), c("nmath", "dpq", "special", "normal"))
  crossed <- load_library_for_kernel_cross_package("src/dnorm_kernel.cl", "kiln", "nmath", "kiln")
  expect_identical(crossed, source)
  expect_output(print(source, max_provides_symbols_per_shard = 2), "dnorm_kernel.*pnorm and 4 more")
  expect_identical(c(load_library_for_kernel(examples[1], nmath, "none")), "")
  unknown <- withr::local_tempfile(lines = "// @all_depends: dpq, gone")
  expect_warning(load_library_for_kernel(unknown, nmath), "lacks: gone")
  expect_false(any(attach_kernel_call_tags(examples, nmath, "nmath", TRUE, dry_run = TRUE)$changed))
  expect_false(
    any(attach_cross_library_tags(examples, nmath, index = index, dry_run = TRUE)$changed)
  )
  tags <- attach_kernel_dependency_tags(nmath, dry_run = TRUE)
  expect_identical(write_kernel_dependency_index(tags = tags, write = FALSE)$depends, index$depends)
})

test_that("a subset is a library of its own", {
  folder <- local_files(list(dpq.cl = "mine"))
  extract <- function(...) {
    extract_library_subset(examples, nmath, ..., depends_tag = "all_depends_nmath")
  }
  expect_identical(extract(folder)$copied, c(TRUE, FALSE, rep(TRUE, 4)))
  expect_identical(text_of_file(folder, "dpq.cl"), "mine")
  expect_output(print(extract(folder, overwrite = TRUE)), "6 of 6 files")
  saved <- readRDS(file.path(folder, "kernel_dependency_index.rds"))
  expect_identical(saved[5:9], index_of(folder)[5:9])
  expect_identical(
    readLines(file.path(folder, "kernel_dependency_index.tsv"))[c(1, 2, 5)],
    c("stem\tall_depends", "nmath\t", "normal\tnmath, dpq, special")
  )
  expect_warning(expect_false(any(extract(tempfile())$copied)), "does not exist")
  expect_refusal(extract(nmath, overwrite = TRUE), "argument", "the library itself")
})

test_that("a call leads to the file that defines the function, not to one that declares it", {
  library <- local_files(list(
    a.cl = "// @provides: f\nint f();", z.cl = "// @provides: f\nint f() { return 1; }"
  ))
  kernel <- withr::local_tempfile(lines = "void k() { f(); }")
  expect_identical(attach_kernel_call_tags(kernel, library, "lib")$depends, "z")
})

test_that("a header's functions are listed with where they are defined", {
  header <- "// @source_type: h\n#define fb real_fb\nint fb(\n int);\nattribute_hidden int fc();\n"
  found <- attach_kernel_dependency_tags(local_files(c(small, h.cl = header)), TRUE)
  expect_identical(
    unlist(found$header_functions, use.names = FALSE),
    c("h", "b", "fb", "int fb( int);", "real_fb", "")
  )
})

test_that("preload manifests are read, written and checked", {
  expected <- data.frame(
    rank = 1:2, kind = c("file", "library"), rel_path = c("OPENCL.cl", "nmath")
  )
  expect_identical(read_program_preload_manifest(), expected)
  preload <- load_program_preload()
  expect_identical(
    c(preload), paste0(load_kernel_source("OPENCL.cl"), "\n", load_kernel_library("nmath"))
  )
  expect_output(print(preload), "2 entries")
  table <- "\ufeffKind\trank\trel_path\r\n\r\n# a\r\nLibrary\t2\t\"nmath\" \r\nfile\t1\tOPENCL.cl"
  path <- file.path(local_files(list(m.tsv = table)), "m.tsv")
  expect_identical(read_program_preload_manifest(manifest_path = path), expected)
  expect_message(write_program_preload_manifest(expected[1, ], path, verbose = TRUE), "m.rds")
  expect_identical(readLines(path), c("rank\tkind\trel_path", "1\tfile\tOPENCL.cl"))
  writeLines("rank,kind,rel_path", path)
  expect_identical(read_program_preload_manifest(manifest_path = path), expected[1, ])
  expect_refusal(write_program_preload_manifest(manifest_path = path), "file", "between tabs")
  for (row in c("1\tfile\ta\tb", "#VALUE!\tfile\ta")) {
    writeLines(c("rank\tkind\trel_path", row), path)
    expect_refusal(write_program_preload_manifest(manifest_path = path), "file", "m.tsv")
  }
  for (wrong in list(list(rank = 1), list(kind = "folder"), list(rel_path = "../DESCRIPTION"))) {
    expect_refusal(
      load_program_preload(manifest = replace(expected, names(wrong), wrong)), "argument",
      "must have"
    )
  }
})
