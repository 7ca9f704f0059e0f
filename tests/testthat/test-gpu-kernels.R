device <- kernel_device(c("opencl", "cuda"))
framework <- sub(":.*", "", device)
is_emulated <- nzchar(Sys.getenv("KILN_EMULATOR")) && framework == "cuda"
build <- function(source, ...) kiln_kernel(in_language(source, device), device = device, ...)

program <- "
typedef double real;
#define COUNT int
__kernel void scale(__global float* y, __global const float* x, float by, COUNT n) {
  int i = get_global_id(0);
  if (i < n) y[i] = by * x[i];
}
__kernel void shift(__global real* d, __global int* i, __global long* l, __global uchar* b,
                    __global uint* u, short by) {
  d[0] += by; i[0] += by; l[0] += by; b[0] += by; u[0] += by;
}
__kernel void product(__global float* output, const long M, const long K, const long N,
                      __global const float* A, __global const float* B) {
  long row = get_global_id(0), col = get_global_id(1);
  if (row >= M || col >= N) return;
  for (long k = 0; k < K; k++) output[row + col * M] += A[row + k * M] * B[k + col * K];
}
__kernel void cube(__global double* y, __global double* z, __global const double* x,
                   __global const double* w, int n) {
  int i = get_global_id(0);
  if (i < n) { y[i] = x[i] * x[i] * x[i]; z[i] = x[i] * w[i]; }
}
__kernel void cube_back(__global double* grad_x, __global const double* grad_z,
                        __global const double* grad_y, __global const double* x,
                        __global const double* w, int n) {
  int i = get_global_id(0);
  if (i < n) grad_x[i] = 3 * x[i] * x[i] * grad_y[i] + w[i] * grad_z[i];
}"
scale <- build(program, "scale")

test_that("a kernel becomes a function of its parameters, and changes no argument", {
  expect_named(formals(scale), c("y", "x", "by", "n", "...", ".global", ".local", ".shared"))
  y <- matrix(9, 2, 3)
  expect_identical(on_gpu(scale(y, 1:5, 2, 5)), list(y = matrix(c(2, 4, 6, 8, 10, 9), 2)))
  expect_identical(y, matrix(9, 2, 3))
  expect_identical(scale(kiln_output(c(1, 3)), c(TRUE, NA, FALSE), 3L, 3)$y, cbind(3, NaN, 0))
  expect_identical(scale(numeric(3), c(0, 0, 2^-126), 1, 3)$y, c(0, 0, 2^-126))
  expect_identical(scale(numeric(), numeric(), 1, 0)$y, numeric())
  x <- rep_len(1:7, if (is_emulated) 1001 else 2500001)
  expect_identical(scale(kiln_output(length(x)), x, 0.5, length(x))$y, x / 2)
  expect_output(print(scale), "`by` (float)", fixed = TRUE)
  expect_identical(unserialize(serialize(scale, NULL))(0, 2, 3, 1)$y, 6)
})

test_that("every output comes back, exactly or not at all", {
  shift <- build(program, "shift")
  expect_identical(
    shift(1 + 2^-50, -5, 3e9, as.raw(200), 4e9, 2),
    list(d = 3 + 2^-50, i = -3L, l = 3e9 + 2, b = as.raw(202), u = 4e9 + 2)
  )
  expect_identical(build(program, "shift", outputs = "b")(0, 0, 0, 7, 0, -1), list(b = 6L))
  expect_refusal(shift(0, 1.5, 0, 0, 0, 1), "value", "`i` .* can't hold 1.5")
  expect_refusal(shift(0, c(1L, NA), 0, 0, 0, 1), "value", "missing value, which is element 2")
  expect_refusal(shift(0, 2^31, 0, 0, 0, 1), "value", "`i`")
  expect_refusal(shift(0, 0, 2^63, 0, 0, 1), "value", "`l`")
  expect_refusal(shift(0, 0, 0, 256, 0, 1), "value", "`b`")
  expect_refusal(shift(0, 0, 0, 0, -1L, 1), "value", "`u`")
  expect_refusal(shift(0, 0, 0, 0, 0, 4e4), "value", "`by` .short")
  expect_refusal(shift(0, 0, 2^53, 0, 0, 1), "value", "`l` .* beyond 2.53")
  skip_if_not_installed("bit64")
  large <- bit64::as.integer64("9007199254740993")
  expect_identical(as.character(shift(0, 0, large, 0, 0, 2)$l), "9007199254740995")
})

test_that("wrong arguments and work sizes are refused before the launch", {
  before <- scale(0, 1, 1, 1)
  expect_refusal(scale(0, 1, 1), "argument", "`n` .* is missing")
  expect_refusal(scale(0, 1, 1, 1, 1), "argument", "takes 4 arguments")
  expect_refusal(scale(0, "1", 1, 1), "type", "`x` .*float.* not character")
  expect_refusal(scale(0, factor(1), 1, 1), "type", "`x` .* not factor")
  expect_refusal(scale(0, kiln_output(1), 1, 1), "argument", "`x` .* is an input")
  expect_refusal(scale(0, 1, 1:2, 1), "shape", "`by` .* length 1")
  for (size in list(-1, 1.5, NA, 1:4, "1", numeric(), rep(2^30, 3))) {
    expect_refusal(scale(0, 1, 1, 1, .global = size), "argument", "`.global`")
  }
  for (size in list(0, 2^20, c(512, 512))) {
    expect_refusal(scale(0, 1, 1, 1, .global = size + !size, .local = size), "argument", "`.local`")
  }
  expect_refusal(scale(0, 1, 1, 1, .shared = 1e9), "argument", "`.shared`")
  if (framework == "opencl") {
    expect_refusal(scale(0, 1, 1, 1, .global = 10, .local = 4), "argument", "not a multiple")
  }
  expect_identical(scale(0, 1, 1, 1), before)
  expect_refusal(build(program), "argument", "several kernels: `scale`, `shift`")
  expect_refusal(build(program, "none"), "argument", "no kernel `none`")
  expect_refusal(build(program, "scale", outputs = "x"), "argument", "`outputs`")
  expect_refusal(kiln_kernel("void f();", device = "cpu"), "device", "runs on \"opencl\"")
  expect_refusal(kiln_kernel("nowhere.cl"), "file", "nowhere.cl")
})

test_that("local memory is shared by a work group", {
  is_cuda <- framework == "cuda"
  total <- build(c(
    "__kernel void total(__global double* sums, __global const double* x",
    if (is_cuda) ") { extern __shared__ double shared_memory[];",
    if (!is_cuda) ", __local double* shared_memory) {",
    "int i = get_local_id(0); shared_memory[i] = x[get_global_id(0)];",
    "barrier(CLK_LOCAL_MEM_FENCE);",
    "if (i == 0) for (int j = 0; j < 8; ++j) sums[get_group_id(0)] += shared_memory[j]; }"
  ))
  run <- function(length) {
    memory <- if (is_cuda) list(.shared = 8 * length) else list(length)
    do.call(total, c(list(kiln_output(3), 1:24), memory, .global = 24, .local = 8))$sums
  }
  expect_identical(run(8), colSums(matrix(1:24, 8)))
  expect_refusal(run(1e8), "argument", "shared.* local memory")
})

test_that("the compiler settles types that depend on conditions", {
  skip_if(is_emulated, "the emulator finds kernels by their text")
  source <- "
#if 1 > 2
typedef double real;
__kernel void add(__global real* other) {}
#else
typedef float real;
// __kernel void add(int commented) {}
__kernel __attribute__((unused)) void add(__global real x[], /* a, b */ const float4 by) {
  x[0] += by.x + by.w;
}
#endif
typedef struct { int a; } pair;
__kernel void paired(__global pair* p) {}"
  expect_identical(build(source, "add")(1, 1:4), list(x = 6))
  expect_refusal(build(source, "paired"), "type", "`p` .*neither a number")
})

test_that("compile errors name the file and line, in the kernel or in a library", {
  skip_if(is_emulated, "the emulator keeps no log")
  kernel <- in_language(
    "// é\r\n__kernel void k(__global double* x) {\r\n x[0] = twice(nope);\r\n}", device
  )
  folder <- local_files(list(
    "my kernel.txt" = paste0("\ufeff", kernel),
    "lib/a.cl" = "double twice(double x) { return 2 * x; }",
    "bad/b.cl" = "\n\n\n\nint oops = ;"
  ))
  file <- file.path(folder, "my kernel.txt")
  with_library <- function(...) kiln_kernel(file, library = c("nmath", ...), device = device)
  expect_refusal(with_library(file.path(folder, "lib")), "argument", "my kernel.txt[:(]3")
  expect_refusal(with_library(file.path(folder, "bad")), "argument", "b.cl[:(]5")
  expect_identical(with_library("#define nope x[0]", file.path(folder, "lib"))(4)$x, 8)
})

test_that("compiler options take effect, on the parameters' types too", {
  skip_if(is_emulated, "the emulator takes no options")
  source <- "__kernel void k(__global float* x) { x[0] += N; }"
  expect_identical(build(source, options = "-DN=1")(2^-40)$x, 1)
  source <- sub("float", "REAL", source)
  expect_identical(build(source, options = c("-D", "N=2", "-DREAL=double"))(2^-40)$x, 2 + 2^-40)
  expect_refusal(build(source, options = "--no-such-flag"), "argument", "no-such-flag")
})

test_that("an included file is read again when it changes", {
  skip_if(is_emulated, "the emulator takes no options")
  kernel <- in_language("#include \"n.h\"\n__kernel void k(__global int* x) { x[0] = N; }", device)
  folder <- local_files(list(k.txt = kernel))
  for (n in 1:2) {
    writeLines(paste("#define N", n), file.path(folder, "n.h"))
    expect_identical(kiln_kernel(file.path(folder, "k.txt"), device = device)(0)$x, n)
  }
})

test_that("tensors stay on the device, in either type", {
  for (dtype in c("f32", "f64")) {
    x <- ag_tensor(matrix(1:6, 2), device = device, dtype = dtype)
    y <- scale(x, x, 2, 5)$y
    expect_identical(device_of(y), device)
    expect_identical(as.matrix(y + x), matrix(c(3, 6, 9, 12, 15, 12), 2))
    expect_identical(as.matrix(x), matrix(1:6 + 0, 2))
  }
  expect_identical(as.numeric(scale(kiln_output(2), ag_tensor(1:2), 3, 2)$y), c(3, 6))
})

test_that("with a gradient kernel it is an op on the tape", {
  cube <- build(program, "cube", gradient = "cube_back")
  for (x in list(ag_param(1:3), ag_param(1:3, device = device, dtype = "f32"))) {
    with_grad_tape({
      found <- cube(kiln_output(3), kiln_output(3), 2 * x, 4:6, 3)
      loss <- sum(found$y) + sum(found$z^2)
    })
    expect_equal(c(backward(loss)[[x$id]]), 24 * (1:3)^2 + 8 * (4:6)^2 * (1:3))
  }
  expect_refusal(with_grad_tape(cube(1:3, 1:3, 1:3, x, 3)), "argument", "no gradient for it")
  expect_refusal(with_grad_tape(scale(1:3, x, 1, 3)), "argument", "`x` .* no gradient")
  expect_refusal(build(program, "scale", gradient = "cube_back"), "argument", "`grad_x`")
  expect_refusal(ag_compile(function(x) scale(1:3, x, 1, 3)$y)(x), "argument", "compiled function")
})

step <- function(name) get(paste0(framework, "_", name))
file <- withr::local_tempfile(lines = in_language(program, device))

test_that("ardea's calls multiply matrices, and check what they are given", {
  expect_true(step("is_available")() && step("devices_exist")())
  context <- step("make_context")(step("device_information")()[[1]])
  compiled <- step("make_program")(file, context = context)
  kernels <- do.call(step("make_kernelptr"), c(
    list(compiled), if (framework == "cuda") list(context), list(c("product", "scale"))
  ))
  expect_true(all(supported_types_by_context(framework, context)))
  a <- matrix(1:35, 5)
  b <- matrix(1:133, 7)
  types <- c("float", "long", "long", "long", "float", "float")
  given <- list(numeric(95), 5L, 7L, 19L, a, b)
  run <- function(types, given, ..., on = context) {
    simple_wrapper(framework, on, kernels$product, types, given, c(5L, 19L, 1L), ...)
  }
  expect_identical(run(types, given), c(a %*% b))
  expect_identical(run(types, given, c(4, 8, 1)), c(a %*% b))
  expect_identical(run(types, given, workers_per = 5), c(a %*% b))
  one <- simple_wrapper(
    framework, context, kernels$scale, c(types[c(1, 1, 1)], "int"), list(0, 2, 3, 1), 1
  )
  expect_identical(one, 6)
  expect_refusal(run(types[-6], given[-6]), "argument", "not 5: `B`")
  expect_refusal(run(replace(types, 3, "int"), given), "type", "`K` .* needs \"long\"")
  expect_refusal(run(replace(types, 3, "lng"), given), "argument", "arg_types.3")
  expect_refusal(run(types, given, c(2^20, 1, 1)), "argument", "`group_dims`")
  expect_refusal(run(types, given, NULL, 0), "argument", "`workers_per`")
  expect_refusal(
    run(types, given, on = step("make_context")(device)), "argument", "another context"
  )
  expect_refusal(run(types, given, on = unserialize(serialize(context, NULL))), "argument", "stale")
  expect_refusal(run(types, given, on = compiled), "argument", "must be a kernel context")
})

test_that("PTX from a later CUDA is refused, and the next kernel runs", {
  skip_if(framework != "cuda", "not CUDA")
  context <- cuda_make_context(device)
  ptx <- withr::local_tempfile(fileext = ".ptx", lines = c(
    ".version 99.9", ".target sm_75", ".address_size 64", ".visible .entry k() { ret; }"
  ))
  expect_refusal(cuda_make_program(ptx, context), "device", "99.9.* Update the driver")
  expect_identical(scale(0, 2, 3, 1)$y, 6)
  skip_if(is_emulated, "the emulator runs no PTX")
  cuda_make_program(file, context, ptx)
  kernel <- cuda_make_kernelptr(cuda_make_program(ptx, context), context, "scale")$scale
  run <- function(last) {
    simple_wrapper("cuda", context, kernel, c(rep("float", 3), last), list(1:2, 3:4, 2, 2), 2)
  }
  expect_identical(run("int"), c(6, 8))
  expect_refusal(run("long"), "type", "Argument 4")
})

test_that("a fault ends users' contexts, and leaves the engine's tensors", {
  skip_if_not(is_emulated, "only the emulator faults safely")
  x <- ag_tensor(1:3, device = device)
  context <- cuda_make_context(device)
  bad <- build("__kernel void bad(__global int* x) { __trap(); }")
  expect_refusal(bad(0), "device", "`bad` faulted")
  expect_refusal(cuda_make_program(file, context), "device", "`context` is stale")
  expect_identical(as.numeric(x), c(1, 2, 3))
  expect_identical(scale(0, 2, 3, 1)$y, 6)
})
