// The registry of kernels that `ggml_custom` nodes call.
#pragma once

#include <string>
#include <vector>

#define KILN_WITHOUT_R
#include "../inst/include/kiln.h"

namespace kiln::context {

// Replaces any op of that name but a built-in one. A null kernel removes it.
void register_custom_op(const std::string& name, ggml_custom_op_t kernel,
                        kiln_custom_gradient_t gradient, void* userdata);
std::vector<std::string> custom_op_names();

}  // namespace kiln::context
