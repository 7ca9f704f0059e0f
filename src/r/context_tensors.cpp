// The ggml API's calls on contexts, tensors and their elements.
#include <cstring>

#include "context/access.h"
#include "context/op_names.h"
#include "r/context_request.h"

namespace kiln::r {
namespace {

using context::Context;
using context::Tensor;

void add_context_handlers(Handlers& handlers) {
  KILN_HANDLER("init") {
    const double size = request.given().number("mem_size");
    if (size < 0 || size > 0x1p53)
      fail(ErrorKind::argument, "`mem_size` must be a number of bytes.");
    return context_handle(
        std::make_shared<Context>(static_cast<Index>(size), request.given().flag("no_alloc")),
        "context");
  };
  KILN_HANDLER("free") { return request.release<Context>("ctx", "context", &Context::reset); };
  KILN_HANDLER("reset") {
    request.context().reset();
    return R_NilValue;
  };
  KILN_HANDLER("used_mem") { return real_scalar(request.context().used_bytes()); };
  KILN_HANDLER("get_mem_size") { return real_scalar(request.context().size()); };
  KILN_HANDLER("get_no_alloc") { return cpp11::as_sexp(request.context().no_alloc); };
  KILN_HANDLER("set_no_alloc") {
    request.context().no_alloc = request.given().flag("no_alloc");
    return R_NilValue;
  };
  KILN_HANDLER("tensor_num") { return cpp11::as_sexp(count(request.context().tensors())); };
  KILN_HANDLER("tensor_overhead") { return real_scalar(Context::tensor_overhead); };
  KILN_HANDLER("get_first_tensor") {
    const auto& all = request.context().tensors();
    return tensor_handle(all.empty() ? nullptr : all[0]);
  };
  KILN_HANDLER("get_next_tensor") {
    const auto& all = request.context().tensors();
    const Index place = request.tensor().position;
    if (place >= count(all) || all[place] != request.pointer("tensor")) {
      fail(ErrorKind::argument, "`tensor` belongs to another context.");
    }
    return tensor_handle(place + 1 < count(all) ? all[place + 1] : nullptr);
  };
}

cpp11::sexp new_scalar(const Request& request, DType dtype) {
  const double value = request.given().number("value");
  const context::TensorPtr made = request.context().tensor(dtype, {1});
  context::fill(*made, value);
  return tensor_handle(made);
}

void add_maker_handlers(Handlers& handlers) {
  for (const char* rank : {"1d", "2d", "3d", "4d", "5d"}) {
    KILN_HANDLER(text("new_tensor_", rank)) {
      return tensor_handle(request.context().tensor(
          context::type_record(request.given().whole("type")), request.given().extents()));
    };
  }
  KILN_HANDLER("new_tensor") {
    Shape ne = request.given().wholes("ne", 1, Index{1} << 48);
    ne.resize(request.given().whole("n_dims", 1, count(ne)));
    return tensor_handle(
        request.context().tensor(context::type_record(request.given().whole("type")), ne));
  };
  KILN_HANDLER("dup_tensor") {
    return tensor_handle(
        request.context().tensor(request.tensor().stored_type(), request.tensor().ne));
  };
  KILN_HANDLER("new_f32") { return new_scalar(request, DType::f32); };
  KILN_HANDLER("new_i32") { return new_scalar(request, DType::i32); };
}

bool is_ordered(const Shape& nb) { return std::ranges::is_sorted(nb); }

void add_property_handlers(Handlers& handlers) {
  KILN_HANDLER("tensor_shape") { return real_vector(request.tensor().ne); };
  KILN_HANDLER("tensor_nb") { return real_vector(request.tensor().stored_nb()); };
  KILN_HANDLER("tensor_type") { return cpp11::as_sexp(request.tensor().stored_type().code); };
  KILN_HANDLER("nelements") { return real_scalar(request.tensor().elements()); };
  KILN_HANDLER("nrows") {
    return real_scalar(request.tensor().elements() / request.tensor().ne[0]);
  };
  KILN_HANDLER("nbytes") { return real_scalar(request.tensor().span_bytes()); };
  KILN_HANDLER("element_size") { return real_scalar(request.tensor().stored_type().block_bytes); };
  KILN_HANDLER("n_dims") {
    Shape ne = request.tensor().ne;
    while (ne.size() > 1 && ne.back() == 1) ne.pop_back();
    return cpp11::as_sexp(count(ne));
  };
  KILN_HANDLER("is_view") { return cpp11::as_sexp(request.tensor().base != nullptr); };
  KILN_HANDLER("is_contiguous") { return cpp11::as_sexp(request.tensor().is_contiguous()); };
  handlers["is_contiguous_0"] = handlers["is_contiguous"];
  KILN_HANDLER("is_contiguous_1") { return cpp11::as_sexp(request.tensor().is_contiguous(1)); };
  KILN_HANDLER("is_contiguous_2") { return cpp11::as_sexp(request.tensor().is_contiguous(2)); };
  KILN_HANDLER("is_contiguous_rows") {
    const Tensor& x = request.tensor();
    return cpp11::as_sexp(x.ne[0] == 1 || x.nb[0] == size_of(x.dtype()));
  };
  KILN_HANDLER("is_contiguous_channels") {
    const Tensor& x = request.tensor();
    return cpp11::as_sexp(x.nb[0] > x.nb[2] && x.nb[1] > x.nb[0] && x.nb[2] == size_of(x.dtype()));
  };
  KILN_HANDLER("is_contiguously_allocated") {
    const Tensor& x = request.tensor();
    return cpp11::as_sexp(x.span_bytes() ==
                          x.storage->stored_bytes(x.elements() * size_of(x.dtype())));
  };
  KILN_HANDLER("is_permuted") { return cpp11::as_sexp(!is_ordered(request.tensor().nb)); };
  KILN_HANDLER("is_transposed") {
    return cpp11::as_sexp(request.tensor().nb[0] > request.tensor().nb[1]);
  };
  KILN_HANDLER("are_same_shape") {
    return cpp11::as_sexp(request.tensor("a").ne == request.tensor("b").ne);
  };
  KILN_HANDLER("are_same_stride") {
    return cpp11::as_sexp(request.tensor("a").nb == request.tensor("b").nb);
  };
  KILN_HANDLER("are_same_layout") {
    const Tensor& a = request.tensor("a");
    const Tensor& b = request.tensor("b");
    return cpp11::as_sexp(&a.stored_type() == &b.stored_type() && a.ne == b.ne && a.nb == b.nb);
  };
  KILN_HANDLER("can_repeat") {
    return cpp11::as_sexp(context::divides(context::reversed(request.tensor("a").ne),
                                           context::reversed(request.tensor("b").ne)));
  };
  KILN_HANDLER("op_desc") { return cpp11::as_sexp(context::op_description(request.tensor())); };
  KILN_HANDLER("get_name") { return cpp11::as_sexp(request.tensor().name); };
  KILN_HANDLER("set_name") {
    request.tensor().name = request.string("name");
    return request.sexp("tensor");
  };
  KILN_HANDLER("set_input") {
    // Its purpose is to keep a tensor's memory from being reused, and none ever is.
    request.tensor();
    return request.sexp("tensor");
  };
  KILN_HANDLER("set_output") {
    request.tensor().is_output = true;
    return request.sexp("tensor");
  };
  KILN_HANDLER("set_param") {
    request.tensor().make_parameter();
    return request.sexp("tensor");
  };
}

void add_type_handlers(Handlers& handlers) {
  static constexpr auto record = [](const Request& request) {
    return context::type_record(request.given().whole("type"));
  };
  KILN_HANDLER("op_name") { return cpp11::as_sexp(context::op_name(request.given().whole("op"))); };
  KILN_HANDLER("op_symbol") {
    return cpp11::as_sexp(context::op_symbol(request.given().whole("op")));
  };
  KILN_HANDLER("unary_op_name") {
    return cpp11::as_sexp(context::unary_op_name(request.given().whole("op")));
  };
  KILN_HANDLER("type_name") { return cpp11::as_sexp(record(request).name); };
  KILN_HANDLER("type_size") { return real_scalar(record(request).block_bytes); };
  KILN_HANDLER("blck_size") {
    return cpp11::as_sexp(static_cast<int>(record(request).block_size));
  };
  KILN_HANDLER("is_quantized") { return cpp11::as_sexp(record(request).block_size > 1); };
  KILN_HANDLER("type_sizef") {
    return cpp11::as_sexp(static_cast<double>(record(request).block_bytes) /
                          static_cast<double>(record(request).block_size));
  };
}

cpp11::sexp elements_of(const Tensor& tensor, Index first, Index length, bool as_integers) {
  if (as_integers && tensor.dtype() != DType::i32)
    fail(ErrorKind::type, "`tensor` must be an i32 tensor.");
  require_memory(length * 8, "A tensor's values");
  cpp11::sexp values = cpp11::safe[Rf_allocVector](REALSXP, length);
  context::read_elements(tensor, first, {REAL(values), static_cast<std::size_t>(length)});
  return as_integers ? cpp11::sexp(cpp11::safe[Rf_coerceVector](values, INTSXP)) : values;
}

cpp11::sexp store(const Tensor& tensor, Index first, SEXP data, std::optional<Index> length) {
  if (!Rf_isNumeric(data)) fail(ErrorKind::type, "The values must be numeric.");
  if (length && Rf_xlength(data) != *length) {
    fail(ErrorKind::shape, "There must be ", *length, " values, not ", Rf_xlength(data), ".");
  }
  const cpp11::sexp values = cpp11::safe[Rf_coerceVector](data, REALSXP);
  context::write_elements(
      tensor, first, {cpp11::safe[REAL](values), static_cast<std::size_t>(Rf_xlength(values))});
  return R_NilValue;
}

Index element_named(const Request& request) {
  if (request.given().has("i")) return request.given().bytes("i");
  Shape position;
  for (const char* name : {"i0", "i1", "i2", "i3"})
    position.push_back(request.given().whole(name, -INT32_MAX));
  return context::element_at(request.tensor(), position);
}

// An argument that counts bytes, in elements.
Index whole_elements(const Request& request, const char* name) {
  const Index width = size_of(request.tensor().dtype());
  const Index bytes = request.tensor().storage->counted_bytes(request.given().bytes(name));
  if (bytes % width != 0)
    fail(ErrorKind::argument, "`", name, "` must be a multiple of ", width, " bytes.");
  return bytes / width;
}

cpp11::sexp elements_from_offset(const Request& request) {
  const Tensor& x = request.tensor();
  const Index first = whole_elements(request, "offset");
  const Index rest = std::max<Index>(x.elements() - first, 1);
  const Index length =
      request.given().has("n_elements") ? request.given().bytes("n_elements") : rest;
  if (length > rest) fail(ErrorKind::shape, "`n_elements` runs past the end of the tensor.");
  return elements_of(x, first, length, x.dtype() == DType::i32);
}

cpp11::sexp bytes_from_offset(const Request& request) {
  const Tensor& x = request.tensor();
  const Index offset = request.given().bytes("offset");
  const Index size = request.given().bytes("size");
  if (offset + size > x.span_bytes())
    fail(ErrorKind::shape, "`size` runs past the end of the tensor.");
  const std::byte* data = x.storage->current()->host.data();
  cpp11::sexp bytes = cpp11::safe[Rf_allocVector](RAWSXP, size);
  std::memcpy(RAW(bytes), data + x.storage->stored_bytes(x.offset) + offset, size);
  return bytes;
}

cpp11::sexp store_from_offset(const Request& request) {
  const Tensor& x = request.tensor();
  SEXP data = request.sexp("data");
  if (TYPEOF(data) != RAWSXP)
    return store(x, whole_elements(request, "offset"), data, std::nullopt);
  const Index offset = request.given().bytes("offset");
  if (offset + Rf_xlength(data) > x.span_bytes())
    fail(ErrorKind::shape, "`data` runs past the end of the tensor.");
  std::memcpy(x.storage->writable(false) + x.storage->stored_bytes(x.offset) + offset, RAW(data),
              Rf_xlength(data));
  return R_NilValue;
}

void add_element_handlers(Handlers& handlers) {
  KILN_HANDLER("get_f32") {
    return elements_of(request.tensor(), 0, request.tensor().elements(), false);
  };
  KILN_HANDLER("get_i32") {
    return elements_of(request.tensor(), 0, request.tensor().elements(), true);
  };
  KILN_HANDLER("get_f32_nd") {
    return elements_of(request.tensor(), element_named(request), 1, false);
  };
  KILN_HANDLER("get_i32_nd") {
    return elements_of(request.tensor(), element_named(request), 1, true);
  };
  KILN_HANDLER("set_f32") {
    return store(request.tensor(), 0, request.sexp("data"), request.tensor().elements());
  };
  KILN_HANDLER("set_f32_nd") {
    return store(request.tensor(), element_named(request), request.sexp("value"), 1);
  };
  handlers["set_i32"] = handlers["set_f32"];
  handlers["get_f32_1d"] = handlers["get_f32_nd"];
  handlers["set_i32_nd"] = handlers["set_f32_1d"] = handlers["set_f32_nd"];
  KILN_HANDLER("set_zero") {
    context::fill(request.tensor(), 0);
    return R_NilValue;
  };
  KILN_HANDLER("tensor_set_f32_scalar") {
    context::fill(request.tensor(), request.given().number("value"));
    return R_NilValue;
  };
  KILN_HANDLER("tensor_copy") {
    const Tensor& to = request.tensor("dst");
    if (to.elements() != request.tensor("src").elements()) {
      fail(ErrorKind::shape, "`dst` and `src` must have the same number of elements.");
    }
    context::write_elements(to, 0, context::read_all(request.tensor("src")));
    return R_NilValue;
  };
  KILN_HANDLER("backend_tensor_get_f32_first") {
    return elements_of(request.tensor(), 0, 1, false);
  };
  handlers["backend_tensor_get_data"] = elements_from_offset;
  handlers["backend_tensor_set_data"] = store_from_offset;
  handlers["get_bytes"] = bytes_from_offset;
  KILN_HANDLER("fill_bytes") {
    const auto value = static_cast<int>(request.given().whole("value", 0, 255));
    context::Storage& storage = *request.tensor().storage;
    std::memset(storage.writable(true), value, storage.type.bytes());
    return R_NilValue;
  };
}

}  // namespace

void add_tensor_handlers(Handlers& handlers) {
  add_context_handlers(handlers);
  add_maker_handlers(handlers);
  add_property_handlers(handlers);
  add_type_handlers(handlers);
  add_element_handlers(handlers);
}

}  // namespace kiln::r
