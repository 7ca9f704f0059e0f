// libFuzzer's entry for the readers of kernel sources. See tools/fuzz-kernels.
#include <cstdlib>

#include "kernels/signature.h"
#include "kernels/tags.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace kiln::kernels;
  const std::string_view source(bytes, size);
  language_of(source);
  functions_in(source);
  ptx_parameter_bytes(source, "k");
  for (const Language language : {Language::opencl, Language::cuda}) {
    for (const Signature& kernel : outline_of(source, language).kernels) {
      if (kernel.start > size) std::abort();
    }
  }
  const std::string tagged = with_tags(source, {{"order", "7"}});
  Tags expected = tags_of(source);
  expected["order"] = {"7"};
  if (tags_of(tagged) != expected || with_tags(tagged, {{"order", "7"}}) != tagged) std::abort();
  return 0;
}
