// The product of ardea's vignette from a plain OpenCL host, for bench/kernels.R.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <Rinternals.h>
#include <stdlib.h>

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;

SEXP host_prepare(SEXP source) {
  cl_platform_id platform;
  cl_device_id device;
  const char* text = CHAR(STRING_ELT(source, 0));
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
  clBuildProgram(program, 1, &device, "", NULL, NULL);
  kernel = clCreateKernel(program, "product", NULL);
  return R_NilValue;
}

SEXP host_product(SEXP arguments, SEXP sizes) {
  cl_mem buffers[6] = {0};
  const R_xlen_t n = XLENGTH(VECTOR_ELT(arguments, 0));
  float* floats = malloc(n * sizeof(float));
  for (int i = 0; i < 6; ++i) {
    SEXP x = VECTOR_ELT(arguments, i);
    if (XLENGTH(x) == 1) {
      const cl_long value = Rf_asInteger(x);
      clSetKernelArg(kernel, i, sizeof value, &value);
      continue;
    }
    const double* from = REAL(x);
    for (R_xlen_t j = 0; j < n; ++j) floats[j] = (float)from[j];
    buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, n * sizeof(float), floats, NULL);
    clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
  }
  const size_t global[2] = {REAL(sizes)[0], REAL(sizes)[1]};
  clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, NULL, 0, NULL, NULL);
  clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, 0, n * sizeof(float), floats, 0, NULL, NULL);
  SEXP result = Rf_allocVector(REALSXP, n);
  double* to = REAL(result);
  for (R_xlen_t j = 0; j < n; ++j) to[j] = floats[j];
  for (int i = 0; i < 6; ++i) {
    if (buffers[i] != NULL) clReleaseMemObject(buffers[i]);
  }
  free(floats);
  return result;
}
