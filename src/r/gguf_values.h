// GGUF's metadata as R values, and back.
#pragma once

#include "gguf/reader.h"
#include "r/bridge.h"

namespace kiln::r {

// R's strings can't hold a zero byte, so one becomes the two bytes C0 80, as in Java's UTF-8. Text
// that is not UTF-8 is marked as bytes. It may signal an R error, so call it under unwind_protect.
SEXP file_text(std::string_view bytes);
std::string text_bytes(SEXP letters);

// With `typed`, each value has the attributes that gguf_value() gives.
cpp11::sexp metadata_list(const gguf::Metadata& metadata, bool typed);
// Each value must have those attributes.
gguf::Metadata metadata_from(SEXP list);

const gguf::File& gguf_file(SEXP handle);
const gguf::TensorInfo& gguf_tensor(SEXP handle, SEXP name);

// Throws a type error unless x is numeric.
cpp11::sexp as_doubles(SEXP x, const char* name);

}  // namespace kiln::r
