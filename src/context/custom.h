// The registry of kernels that `ggml_custom` nodes call.
#pragma once

#include <string>
#include <vector>

#include "context/public_types.h"
#include "train/settings.h"

namespace kiln::context {

// Replaces any op of that name but a built-in one. A null kernel removes it.
void register_custom_op(const std::string& name, ggml_custom_op_t kernel,
                        kiln_custom_gradient_t gradient, void* userdata);
std::vector<std::string> custom_op_names();
// The setting that gives a custom op this kernel, in place of a `name`.
Settings unnamed_custom_op(ggml_custom_op_t kernel, void* userdata);

}  // namespace kiln::context
