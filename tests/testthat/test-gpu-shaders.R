device <- kernel_device("vulkan")
shader <- function(..., library = NULL) {
  kiln_kernel(c("// A comment.", "#version 450", ...), library = library, device = device)
}

axpy <- shader(
  "layout(local_size_x = 64) in;",
  "layout(push_constant) uniform Scalars { uint n; double a; };",
  "layout(binding = 3) readonly buffer X { float x[]; };",
  "layout(binding = 1) buffer Y { double values[]; } y;",
  "void main() { uint i = gl_GlobalInvocationID.x; if (i < n) y.values[i] += times(a, x[i]); }",
  library = "double times(double a, float b) { return a * b; }"
)

test_that("a shader's buffers and push constants are its parameters", {
  expect_identical(names(formals(axpy))[1:4], c("y", "x", "n", "a"))
  expect_identical(axpy(rep(2^-40, 100), 1:100, 100, 3), list(y = 3 * (1:100) + 2^-40))
  expect_refusal(axpy(0, 1, -1, 1), "value", "`n` .uint")
  expect_refusal(axpy(0, 1, 1, 1, .local = 32), "argument", "fixes it at 64")
  expect_refusal(axpy(0, 1, 1, 1, .global = 2^45), "argument", "work groups along axis 1")
})

test_that("many launches on tensors run in order", {
  y <- ag_tensor(c(0, 0), device = device, dtype = "f32")
  x <- ag_tensor(1:2, device = device, dtype = "f32")
  for (i in 1:300) y <- axpy(y, x, 2, 1)$y
  expect_identical(as.numeric(y), c(300, 600))
})

test_that("shared memory, vectors and fixed arrays work", {
  total <- shader(
    "layout(local_size_x = 4) in; shared vec2 parts[4];",
    "layout(binding = 0) writeonly buffer S { vec2 sum; };",
    "layout(binding = 1) readonly buffer X { vec2 x[4]; };",
    "void main() { parts[gl_LocalInvocationID.x] = x[gl_LocalInvocationID.x]; barrier();",
    "  if (gl_LocalInvocationID.x == 0) sum = parts[0] + parts[1] + parts[2] + parts[3]; }"
  )
  expect_identical(total(kiln_output(2), 1:8)$sum, c(16, 20))
  expect_refusal(total(kiln_output(2), 1:6), "shape", "`x` .* at least 8")
})

test_that("errors name the line, and what can't be passed", {
  expect_refusal(
    shader("", "void main() { nope(); }", library = "\n\n\n\n"), "argument", "source:4"
  )
  expect_refusal(
    shader("layout(binding = 0) uniform U { int a; }; void main() {}"), "type", "uniform"
  )
  expect_refusal(
    shader("layout(binding = 0, std140) buffer B { float b[]; }; void main() {}"), "type", "std430"
  )
})
