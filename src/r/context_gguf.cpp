// Takes a GGUF file's tensor into a context, with its bytes as they are.
#include "gguf/reader.h"
#include "r/context_request.h"
#include "r/gguf_values.h"

namespace kiln::r {

void add_gguf_handlers(Handlers& handlers) {
  KILN_HANDLER("gguf_tensor") {
    const gguf::File& file = gguf_file(request.sexp("file"));
    const gguf::TensorInfo& info = gguf_tensor(request.sexp("file"), request.sexp("name"));
    file.read(info, 0, 0, nullptr);
    const context::TensorPtr made =
        request.context().tensor(context::type_record(info.format->code), info.ne);
    made->name = info.name;
    file.read(info, 0, info.bytes(), made->storage->writable(true));
    return tensor_handle(made);
  };
}

}  // namespace kiln::r
