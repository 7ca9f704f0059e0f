// The entry point for exporting models.
#include "onnx/export.h"
#include "r/model.h"

using namespace kiln;

namespace {

std::vector<onnx::Port> ports_from(SEXP ports) {
  std::vector<onnx::Port> found;
  for (SEXP port : r::elements(ports)) {
    found.push_back({r::word(r::field(port, "name")),
                     r::word(r::field(port, "dtype")) == "int32" ? DType::i32 : DType::f32,
                     r::numbers(r::field(port, "center")), r::numbers(r::field(port, "scale"))});
  }
  return found;
}

}  // namespace

[[cpp11::register]] void cpp_onnx_save(SEXP model, SEXP inputs, SEXP outputs, std::string path) {
  r::guarded([&] {
    const std::vector<r::FloatArray> arrays = r::weights_from(model);
    onnx::save(r::network_from(model), r::views_of(arrays), ports_from(inputs), ports_from(outputs),
               path);
  });
}
