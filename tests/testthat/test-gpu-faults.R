# What is missing or broken on a user's machine. KILN_EMULATOR is the folder of the emulator's
# build.
backend <- skip_without_gpu()

# `f` runs in a new process, and gets a function that tries a product on a device.
in_process <- function(f, ..., cache = withr::local_tempdir()) {
  square <- function(device = Sys.getenv("KILN_TEST_DEVICE", "gpu"), x = matrix(1:4, 2)) {
    tryCatch(kiln::ggml_matmul(x, x, device, "f32"), kiln_error = function(e) {
      c(class(e)[1], conditionMessage(e))
    })
  }
  environment(square) <- globalenv()
  callr::r(f, list(square), env = c(R_USER_CACHE_DIR = cache, ...))
}
squared <- matrix(c(7, 10, 15, 22), 2)

skip_unless_emulated <- function() {
  testthat::skip_if(Sys.getenv("KILN_EMULATOR") == "", "not on the emulator")
}

expect_unusable <- function(pattern, ...) {
  found <- in_process(
    function(square) list(square(), square("auto"), kiln::kiln_devices()$problem[2]), ...
  )
  testthat::expect_identical(found[[1]][1], "kiln_error_device")
  testthat::expect_match(c(found[[1]][2], found[[3]]), pattern)
  testthat::expect_identical(found[[2]], squared)
}

test_that("a missing or old driver or compiler is named, and the CPU still works", {
  skip_unless_emulated()
  expect_unusable("too old: it has CUDA 11.4", EMULATED_VERSION = "11040")
  expect_unusable("shows no GPU", EMULATED_DEVICES = "0")
  expect_unusable("compute capability 5.2", EMULATED_CAPABILITY = "52")
  skip_if(dir.exists("/usr/local/cuda") || nzchar(Sys.which("nvidia-smi")), "CUDA is installed")
  expect_unusable("NVRTC.*was not found", CUDA_HOME = "")
  expect_unusable("No NVIDIA driver", LD_LIBRARY_PATH = "")
})

test_that("a software driver is listed and used only by name, and a missing part is named", {
  skip_if(backend == "cuda" || any(kiln_devices()$kind %in% c("discrete", "integrated")))
  expect_true("software" %in% kiln_devices()$kind)
  expect_kiln_error(ag_tensor(1, "gpu"), "device", "software driver")
  expect_identical(cpp_quickest_device(1e15, 1, 1, FALSE), "cpu")
  nowhere <- withr::local_tempdir()
  found <- in_process(
    function(square) square(),
    VK_ICD_FILENAMES = file.path(nowhere, "none.json"), OCL_ICD_VENDORS = nowhere
  )
  expect_match(found[2], "No (Vulkan|OpenCL) driver shows a device")
})

test_that("ggmlR's calls describe Vulkan's devices", {
  skip_if_not(backend == "vulkan", "not Vulkan")
  listed <- ggml_vulkan_list_devices()
  expect_length(listed, ggml_vulkan_device_count())
  expect_identical(listed[[1]]$name, ggml_vulkan_device_description())
  expect_gt(ggml_vulkan_device_memory()$total, 1e8)
  caps <- ggml_vulkan_device_caps()
  expect_true(caps$subgroup_size %in% caps$subgroup_min_size:caps$subgroup_max_size)
  expect_gte(caps$max_push_constants_size, 128)
  expect_output(ggml_vulkan_status(), "vulkan:0")
  started <- ggml_vulkan_init()
  expect_identical(ggml_vulkan_backend_name(started), "Vulkan0")
  expect_close(ggml_matmul(diag(2), squared, started, "f32"), squared)
  ggml_vulkan_free(started)
  expect_identical(subset(kiln_memory(), device == "vulkan:0")$cached, 0)
})

test_that("a full or lost Vulkan device gives an error, and R goes on and exits cleanly", {
  skip_if(backend != "vulkan" || Sys.getenv("KILN_FAULTY_LAYER") == "", "no faulty layer")
  found <- in_process(
    function(square) {
      held <- kiln::ag_tensor(1:3, "vulkan")
      Sys.setenv(VULKAN_FAULT = "full")
      full <- square(x = diag(1500))
      Sys.unsetenv("VULKAN_FAULT")
      again <- square()
      Sys.setenv(VULKAN_FAULT = "lost")
      lost <- list(square(), square())
      rm(held)
      gc()
      list(full, again, lost, square("cpu"))
    },
    VK_LAYER_PATH = Sys.getenv("KILN_FAULTY_LAYER"), VK_INSTANCE_LAYERS = "VK_LAYER_KILN_faulty"
  )
  expect_identical(found[[1]][1], "kiln_error_memory")
  for (lost in found[[3]]) expect_match(paste(lost, collapse = " "), "^kiln_error_device .* lost")
  expect_identical(found[c(2, 4)], list(squared, squared))
})

test_that("devices are numbered, and work together", {
  skip_unless_emulated()
  expect_identical(kiln_devices()$device[1:3], c("cpu", "cuda:0", "cuda:1"))
  expect_kiln_error(ag_tensor(1, "cuda:2"), "device", "cuda has 2")
  total <- ag_tensor(1:3, "cuda:1") + ag_tensor(4:6, "cuda:0")
  expect_identical(total$device, "cuda:1")
  expect_tensor(total, c(5, 7, 9))
  own <- in_process(function(f) kiln:::cpp_find_device("gpu"), OMPI_COMM_WORLD_LOCAL_RANK = "1")
  expect_identical(own, "cuda:1")
})

test_that("a full device gives an error, and the next call works", {
  found <- in_process(function(square) {
    side <- ceiling(sqrt(max(kiln::kiln_devices()$memory[-1], na.rm = TRUE) / 4))
    column <- kiln::ag_tensor(numeric(side + 1), Sys.getenv("KILN_TEST_DEVICE", "gpu"))
    refusal <- tryCatch(kiln::ag_matmul(column, t(column)), kiln_error_memory = conditionMessage)
    list(refusal, square())
  })
  expect_match(found[[1]], "MB|GB")
  expect_identical(found[[2]], squared)
})

test_that("data larger than the device are streamed", {
  skip_unless_emulated()
  fit <- function(square) {
    set.seed(1)
    x <- matrix(rnorm(3e6), ncol = 1000)
    model <- kiln::ggml_default_mlp(1000, 2, hidden_layers = 2) |>
      kiln::ggml_compile(backend = "cuda") |>
      kiln::ggml_fit(x, rep(0:1, 1500), batch_size = 100, verbose = 0)
    kiln::ggml_get_weights(model)
  }
  cache <- withr::local_tempdir()
  expect_equal(
    in_process(fit, EMULATED_MEMORY = "8000000", cache = cache), in_process(fit, cache = cache),
    tolerance = 1e-5
  )
})

test_that("a damaged cache is mended, and one that can't be written is done without", {
  cache <- withr::local_tempdir()
  use <- function(cache) expect_identical(in_process(function(f) f(), cache = cache), squared)
  use(cache)
  file <- dir(cache, full.names = TRUE, recursive = TRUE)[1]
  whole <- readBin(file, "raw", file.size(file))
  overwritten <- replace(whole, length(whole) - 0:999, as.raw(1))
  for (damaged in list(raw(), head(whole, -100), overwritten)) {
    writeBin(damaged, file)
    use(cache)
    expect_gt(file.size(file), length(whole) - 50)
    expect_false(identical(readBin(file, "raw", length(whole)), damaged))
  }
  # Permissions don't stop root, but nobody can make a folder inside a file.
  use(file)
})

test_that("a fork is told why it can't use the GPU, and harms nothing", {
  skip_on_os("windows")
  found <- in_process(function(square) {
    held <- kiln::ag_tensor(1:3, Sys.getenv("KILN_TEST_DEVICE", "gpu"))
    square()
    child <- parallel::mcparallel({
      rm(held)
      gc()
      list(square(), square("auto"))
    })
    c(parallel::mccollect(child)[[1]], list(square(), as.array(held)))
  })
  expect_match(found[[1]][2], "socket workers")
  expect_equal(found[-1], list(squared, squared, matrix(1:3)))
})
