// Entry points for GGUF files' tokenisers.
#include "core/interrupt.h"
#include "gguf/tokenizer.h"
#include "r/gguf_values.h"

using namespace kiln;

namespace {

// Made at first use, and kept by the file's handle. It is reached only while the file is open.
const gguf::Tokenizer& tokenizer_of(SEXP handle) {
  const gguf::Metadata& metadata = r::gguf_file(handle).header().metadata;
  if (R_ExternalPtrProtected(handle) == R_NilValue) {
    R_SetExternalPtrProtected(
        handle, r::make_handle(std::make_shared<gguf::Tokenizer>(metadata), "tokeniser"));
  }
  return *static_cast<gguf::Tokenizer*>(r::own_handle_contents(R_ExternalPtrProtected(handle)));
}

cpp11::sexp one_string(std::string_view bytes) {
  if (bytes.size() > INT_MAX / 2) fail(ErrorKind::memory, "The text is too long for one string.");
  return cpp11::unwind_protect([&] { return Rf_ScalarString(r::file_text(bytes)); });
}

}  // namespace

[[cpp11::register]] SEXP cpp_gguf_word_rule(SEXP handle) {
  return r::guarded([&]() -> SEXP { return one_string(tokenizer_of(handle).word_rule()); });
}

[[cpp11::register]] SEXP cpp_gguf_tokenize(SEXP handle, SEXP text, bool add_special,
                                           bool parse_special, SEXP words, bool is_llama3) {
  return r::guarded([&]() -> SEXP {
    const ScopedInterrupts interrupts([] { cpp11::check_user_interrupt(); });
    const std::string bytes = r::text_bytes(STRING_ELT(text, 0));
    if (!gguf::is_utf8(bytes)) fail(ErrorKind::value, "`text` is not valid UTF-8.");
    const auto lengths = [&](std::string_view part) {
      if (!gguf::is_utf8(part)) fail(ErrorKind::file, "A special token is not valid UTF-8.");
      return r::shape(cpp11::function(words)(one_string(part)));
    };
    return cpp11::as_sexp(tokenizer_of(handle).encode(
        bytes, {add_special, parse_special, lengths, is_llama3, is_llama3}));
  });
}

[[cpp11::register]] SEXP cpp_gguf_detokenize(SEXP handle, std::vector<int> tokens, bool special,
                                             bool trim) {
  return r::guarded([&]() -> SEXP {
    const gguf::Tokenizer& tokenizer = tokenizer_of(handle);
    for (const int token : tokens) {
      if (token >= tokenizer.size())
        fail(ErrorKind::value, "Tokens run from 0 to ", tokenizer.size() - 1, ", not to ", token,
             ".");
    }
    return one_string(tokenizer.decode(tokens, special, trim));
  });
}
