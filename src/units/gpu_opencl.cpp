#include "gpu/opencl/dialect.cpp"
#include "gpu/opencl/driver.cpp"
#include "gpu/opencl/survey.cpp"
