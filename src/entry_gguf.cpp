// Entry points for block formats and GGUF files.
#include "core/interrupt.h"
#include "core/memory.h"
#include "gguf/writer.h"
#include "quant/codec.h"
#include "r/gguf_values.h"

using namespace kiln;
using namespace cpp11::literals;

namespace {

// Tensors pass between a file and R this many elements at a time.
constexpr Index gguf_chunk = Index{1} << 21;

void check_gguf_interrupt() { cpp11::check_user_interrupt(); }

const quant::Format& format_given(SEXP type) {
  return TYPEOF(type) == STRSXP ? quant::format_named(r::word(type))
                                : quant::format_numbered(r::shape(type).at(0));
}

gguf::Writer& gguf_writer(SEXP handle) {
  return *static_cast<gguf::Writer*>(r::handle_contents(handle, "GGUF writer").get());
}

cpp11::sexp untouched_vector(SEXPTYPE type, Index length) {
  const Index bytes = length * (type == REALSXP ? 8 : 1);
  require_memory(bytes, "The result");
  cpp11::sexp out = cpp11::safe[Rf_allocVector](type, length);
  prefer_huge_pages(type == REALSXP ? static_cast<void*>(REAL(out)) : RAW(out), bytes);
  return out;
}

std::byte* raw_bytes(SEXP x) { return reinterpret_cast<std::byte*>(RAW(x)); }

std::vector<float> importance_from(SEXP imatrix) {
  const std::vector<double> weights = r::numbers(imatrix);
  return {weights.begin(), weights.end()};
}

}  // namespace

[[cpp11::register]] SEXP cpp_quant_format(SEXP type) {
  return r::guarded([&]() -> SEXP {
    const quant::Format& format = format_given(type);
    return cpp11::writable::list({"type_name"_nm = format.name,
                                  "type_size"_nm = static_cast<int>(format.block_bytes),
                                  "block_size"_nm = static_cast<int>(format.block_size),
                                  "is_quantized"_nm = format.is_quantized()});
  });
}

// R has checked the lengths that this and the next are given.
[[cpp11::register]] SEXP cpp_quant_encode(SEXP type, SEXP x, SEXP imatrix) {
  return r::guarded([&]() -> SEXP {
    const ScopedInterrupts interrupts(check_gguf_interrupt);
    const quant::Format& format = format_given(type);
    const cpp11::sexp numbers = r::as_doubles(x, "src_data");
    cpp11::sexp out = untouched_vector(RAWSXP, format.bytes(Rf_xlength(x)));
    quant::encode(format, cpp11::safe[REAL_RO](numbers), raw_bytes(out), Rf_xlength(x),
                  importance_from(imatrix));
    return out;
  });
}

[[cpp11::register]] SEXP cpp_quant_decode(SEXP type, SEXP bytes, double length) {
  return r::guarded([&]() -> SEXP {
    cpp11::sexp out = untouched_vector(REALSXP, static_cast<Index>(length));
    quant::decode(format_given(type), raw_bytes(bytes), REAL(out), Rf_xlength(out));
    return out;
  });
}

[[cpp11::register]] SEXP cpp_gguf_open(SEXP path, bool meta_only) {
  return r::guarded([&]() -> SEXP {
    const auto file = std::make_shared<gguf::File>(r::text_bytes(STRING_ELT(path, 0)), meta_only);
    const cpp11::sexp handle = r::make_handle(file, "GGUF file");
    return cpp11::writable::list({"ptr"_nm = handle, "version"_nm = file->header().version,
                                  "n_tensors"_nm = count(file->header().tensors),
                                  "n_kv"_nm = count(file->header().metadata)});
  });
}

// For a file or a writer.
[[cpp11::register]] void cpp_gguf_close(SEXP handle) {
  if (TYPEOF(handle) != EXTPTRSXP) return;
  for (const char* tag : {"GGUF file", "GGUF writer"}) {
    if (R_ExternalPtrTag(handle) == Rf_install(tag)) r::release_handle(handle);
  }
}

[[cpp11::register]] SEXP cpp_gguf_metadata(SEXP handle, bool typed) {
  return r::guarded(
      [&]() -> SEXP { return r::metadata_list(r::gguf_file(handle).header().metadata, typed); });
}

[[cpp11::register]] SEXP cpp_gguf_names(SEXP handle) {
  return r::guarded([&]() -> SEXP {
    const std::vector<gguf::TensorInfo>& tensors = r::gguf_file(handle).header().tensors;
    cpp11::sexp names = cpp11::safe[Rf_allocVector](STRSXP, count(tensors));
    cpp11::unwind_protect([&] {
      for (int i = 0; i < count(tensors); ++i)
        SET_STRING_ELT(names, i, r::file_text(tensors[i].name));
    });
    return names;
  });
}

[[cpp11::register]] SEXP cpp_gguf_info(SEXP handle, SEXP name) {
  return r::guarded([&]() -> SEXP {
    const gguf::TensorInfo& tensor = r::gguf_tensor(handle, name);
    return cpp11::writable::list(
        {"name"_nm = name, "shape"_nm = std::vector<double>(tensor.ne.begin(), tensor.ne.end()),
         "type"_nm = tensor.format->name, "size_bytes"_nm = static_cast<double>(tensor.bytes())});
  });
}

[[cpp11::register]] SEXP cpp_gguf_data(SEXP handle, SEXP name, bool raw) {
  return r::guarded([&]() -> SEXP {
    const gguf::TensorInfo& tensor = r::gguf_tensor(handle, name);
    const quant::Format& format = *tensor.format;
    const Index elements = tensor.elements();
    // Refuses a file that was opened only for its metadata, before anything is allocated.
    r::gguf_file(handle).read(tensor, 0, 0, nullptr);
    cpp11::sexp out =
        raw ? untouched_vector(RAWSXP, tensor.bytes()) : untouched_vector(REALSXP, elements);
    std::vector<std::byte> stored(raw ? 0 : format.bytes(std::min(gguf_chunk, elements)));
    for (Index first = 0; first < elements; first += gguf_chunk) {
      check_gguf_interrupt();
      const Index length = std::min(gguf_chunk, elements - first);
      r::gguf_file(handle).read(tensor, format.bytes(first), format.bytes(length),
                                raw ? raw_bytes(out) + format.bytes(first) : stored.data());
      if (!raw) quant::decode(format, stored.data(), REAL(out) + first, length);
    }
    if (!raw) cpp11::safe[Rf_setAttrib](out, R_DimSymbol, r::integers(tensor.ne));
    return out;
  });
}

[[cpp11::register]] SEXP cpp_gguf_begin(SEXP path, SEXP metadata, SEXP tensors) {
  return r::guarded([&]() -> SEXP {
    gguf::Header header;
    header.metadata = r::metadata_from(metadata);
    for (SEXP tensor : r::elements(tensors)) {
      header.tensors.push_back({r::text_bytes(STRING_ELT(r::field(tensor, "name"), 0)),
                                &format_given(r::field(tensor, "type")),
                                r::shape(r::field(tensor, "shape"))});
    }
    return r::make_handle(
        std::make_shared<gguf::Writer>(r::text_bytes(STRING_ELT(path, 0)), std::move(header)),
        "GGUF writer");
  });
}

// `data` is all of tensor `number`: its bytes, or numbers to encode.
[[cpp11::register]] void cpp_gguf_append(SEXP handle, int number, SEXP data, SEXP imatrix) {
  r::guarded([&] {
    gguf::Writer& writer = gguf_writer(handle);
    if (TYPEOF(data) == RAWSXP) return writer.append(raw_bytes(data), Rf_xlength(data));
    const ScopedInterrupts interrupts(check_gguf_interrupt);
    const gguf::TensorInfo& tensor = writer.header().tensors[number];
    const cpp11::sexp numbers = r::as_doubles(data, "tensors");
    const std::vector<float> importance = importance_from(imatrix);
    const Index elements = Rf_xlength(data);
    const Index chunk = round_up(gguf_chunk, std::max<Index>(std::ssize(importance), 1));
    std::vector<std::byte> stored(tensor.format->bytes(std::min(chunk, elements)));
    for (Index first = 0; first < elements; first += chunk) {
      const Index length = std::min(chunk, elements - first);
      quant::encode(*tensor.format, cpp11::safe[REAL_RO](numbers) + first, stored.data(), length,
                    importance);
      writer.append(stored.data(), tensor.format->bytes(length));
    }
  });
}

[[cpp11::register]] void cpp_gguf_finish(SEXP handle) {
  r::guarded([&] { gguf_writer(handle).finish(); });
}
