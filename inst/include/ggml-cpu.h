/* ggml keeps the CPU's calls apart. kiln has them in ggml.h and ggml-backend.h. */
#include "ggml-backend.h"
