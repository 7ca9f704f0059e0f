# Packages that build on kiln. These need a compiler, OpenCL's headers and a device.
device <- kernel_device("opencl")
skip_if_not(file.exists("/usr/include/CL/cl.h") && nzchar(Sys.which("make")), "no OpenCL headers")

# Installs a package of one C file, and calls its `run`.
run_package <- function(code, prepare, ..., files = list(), arguments = list()) {
  package <- local_files(c(files, list(
    DESCRIPTION = "Package: user\nVersion: 1.0\nLinkingTo: kiln\nImports: kiln\n",
    NAMESPACE = "useDynLib(user)\nimport(kiln)\n", "src/user.c" = paste0(code, "\n", collapse = "")
  )))
  prepare(package)
  library <- withr::local_tempdir()
  callr::rcmd(
    "INSTALL", c("--no-docs", "--no-test-load", "-l", library, package),
    env = c(callr::rcmd_safe_env(), ...), fail_on_status = TRUE
  )
  callr::r(args = list(library, arguments), function(library, arguments) {
    loadNamespace("user", lib.loc = c(library, .libPaths()))
    do.call(.Call, c("run", arguments, PACKAGE = "user"))
  })
}

test_that("a package from each configure helper installs with and without OpenCL's headers", {
  code <- c(
    "#include <Rinternals.h>", "#ifndef BASE", "#define BASE 0", "#endif",
    "#ifdef USE_OPENCL", "#define CL_TARGET_OPENCL_VERSION 120", "#include <CL/cl.h>", "#endif",
    "SEXP run(void) { unsigned n = 0;", "#ifdef USE_OPENCL", "clGetPlatformIDs(0, 0, &n);",
    "#endif",
    "return Rf_ScalarInteger(BASE + (n > 0)); }"
  )
  # The compiler finds this header first, and so can't use the real one.
  hiding <- local_files(list("CL/cl.h" = "#error There is no such header.\n"))
  static <- list("src/Makevars" = "PKG_CPPFLAGS = \\\r\n  -DBASE=10")
  expect_identical(run_package(code, use_opencl_configure), 1L)
  expect_identical(run_package(code, use_opencl_configure, CPATH = hiding), 0L)
  expect_identical(run_package(code, port_to_opencl_configure, files = static), 11L)
  expect_identical(run_package(code, port_to_opencl_configure, CPATH = hiding, files = static), 10L)
})

test_that("C code loads a library and runs a kernel, through R and by linking", {
  code <- '
#include <Rinternals.h>
#include <stdio.h>
#include <kiln_kernels.h>
SEXP run(SEXP file, SEXP folder) {
  const struct kiln_kernels* kiln = kiln_get_kernels();
  if (kiln != kiln_kernels_linked(KILN_KERNELS_VERSION)) return R_NilValue;
  static char source[100000];
  const char *path = CHAR(Rf_asChar(file)), *library = CHAR(Rf_asChar(folder));
  int used = sprintf(source, "%s", kiln->load_library_for_kernel(path, library, "depends_nmath"));
  sprintf(source + used, "%s", kiln->load_source(path));
  if (!kiln->load_library(library) || kiln->load_library("/none")) return R_NilValue;
  struct kiln_kernel* kernel = kiln->build(source, "dnorm_kernel", NULL);
  SEXP y = PROTECT(Rf_allocVector(REALSXP, 3));
  int x[] = {1, 2, 3}, zero = 0;
  double sd = 2;
  struct kiln_argument arguments[] = {{KILN_DOUBLE, REAL(y), 3}, {KILN_INT32, x, 3},
      {KILN_INT32, &zero, 1}, {KILN_DOUBLE, &sd, 1}, {KILN_INT32, &zero, 1}};
  int64_t items = 3;
  int fine = kiln->run(kernel, arguments, 5, 1, &items, NULL) &&
             !kiln->run(kernel, arguments, 4, 1, &items, NULL);
  kiln->release(kernel);
  y = Rf_list2(y, PROTECT(Rf_mkString(kiln->error())));
  UNPROTECT(2);
  return fine ? y : R_NilValue;
}'
  makevars <- "PKG_LIBS = $(shell \"$(R_HOME)/bin/Rscript\" -e 'kiln::opencltoolsLdFlags()')\n"
  paths <- system.file("cl", c("src/dnorm_kernel.cl", "nmath"), package = "kiln")
  found <- run_package(
    code, identity, files = list("src/Makevars" = makevars), arguments = as.list(paths)
  )
  expect_equal(found[[1]], dnorm(1:3, 0, 2), tolerance = 1e-14)
  expect_match(found[[2]], "takes 5 arguments, not 4")
})
