#include "r/onnx_layer.h"

#include "onnx/layer.h"

namespace kiln::r {

Traced onnx_layer_from(SEXP function) {
  if (number(field(function, "version")) != 1)
    fail(ErrorKind::file, "An ONNX layer was saved by a later version of kiln.");
  SEXP words = field(function, "onnx");
  const Index length = shape(field(function, "length")).at(0);
  if (TYPEOF(words) != INTSXP || length > Rf_xlength(words) * size_of(DType::i32))
    fail(ErrorKind::type, "An ONNX layer is damaged.");
  const std::string skeleton(reinterpret_cast<const char*>(INTEGER(words)), length);
  return {[skeleton, inputs = Rf_length(field(function, "inputs")),
           channels_last = number(field(function, "channels_last")) != 0](const Values& arguments,
                                                                          Value) {
            return onnx::build_layer(skeleton, arguments, inputs, channels_last);
          },
          word(field(function, "identity"))};
}

}  // namespace kiln::r
