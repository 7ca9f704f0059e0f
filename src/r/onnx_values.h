// Between R's vectors and ONNX's values.
#pragma once

#include "onnx/model.h"
#include "r/bridge.h"

namespace kiln::r {

onnx::Strings strings_from(SEXP x);
cpp11::sexp strings_to_r(const onnx::Strings& words);

// How a run's results follow its inputs.
struct OnnxStyle {
  // Arrays indexed as in ONNX, in place of flat row-major vectors.
  bool shaped = false;
  bool integer64 = false;
  // Set if a result had an integer that a double can't hold.
  bool rounded = false;
};

// One value for each of `ports`, from a list that is named, or in their order.
onnx::Arrays onnx_inputs_from(SEXP inputs, const std::vector<onnx::Input>& ports, OnnxStyle& style);
cpp11::sexp onnx_value_to_r(const onnx::Array& value, OnnxStyle& style);
// With "?" or a symbol for an axis that may vary.
std::string describe(const onnx::Input& port);

}  // namespace kiln::r
