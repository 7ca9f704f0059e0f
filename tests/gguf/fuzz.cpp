// Fuzzes the GGUF reader, the decoders and the tokenisers. A header that is read must also survive
// being written and read again.
#include <cstdlib>
#include <sstream>

#include "core/error.h"
#include "gguf/tokenizer.h"
#include "gguf/writer.h"
#include "quant/codec.h"

using namespace kiln;

namespace {

void exercise(const std::string& bytes) {
  std::istringstream in(bytes);
  gguf::Header header = gguf::read_header(in, std::ssize(bytes), false);
  for (const gguf::TensorInfo& tensor : header.tensors) {
    if (tensor.elements() == 0) continue;
    // A copy of the exact size, so that reading past a block is noticed.
    const auto* first =
        reinterpret_cast<const std::byte*>(&bytes[header.data_offset + tensor.offset]);
    const std::vector<std::byte> stored(first, first + tensor.bytes());
    std::vector<double> numbers(tensor.elements());
    quant::decode(*tensor.format, stored.data(), numbers.data(), tensor.elements());
  }
  if (header.alignment <= 4096) {
    const std::string written = gguf::lay_out(header);
    std::istringstream again(written);
    gguf::Header second = gguf::read_header(again, std::ssize(written), true);
    if (gguf::lay_out(second) != written) std::abort();
  }
  const gguf::Tokenizer tokenizer(header.metadata);
  const auto one_word = [](std::string_view text) { return Shape{std::ssize(text)}; };
  const gguf::Tokens tokens = tokenizer.encode(
      std::string_view(bytes).substr(bytes.size() - std::min<std::size_t>(bytes.size(), 200)),
      {true, true, one_word, false, false});
  tokenizer.decode(tokens, true, true);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    exercise({data, size});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::file) std::abort();
  }
  return 0;
}
