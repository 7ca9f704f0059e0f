#include "quant/formats.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"

namespace kiln::quant {

const Format* find_format(Index code) {
  const Format* found = std::ranges::find(formats, code, &Format::code);
  return found == std::end(formats) ? nullptr : found;
}

const Format& format_numbered(Index code) {
  const Format* found = find_format(code);
  if (found == nullptr) fail(ErrorKind::type, "There is no tensor type ", code, ".");
  return *found;
}

const Format& format_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Format& format : formats) {
    if (std::ranges::equal(name, std::string_view(format.name), {}, lower, lower)) return format;
  }
  fail(ErrorKind::type, "There is no tensor type \"", name, "\".");
}

void require_whole_blocks(const Format& format, Index row_length) {
  if (row_length % format.block_size != 0) {
    fail(ErrorKind::shape, "A row of ", row_length, " elements does not fit ", format.name,
         ", whose blocks hold ", format.block_size, ".");
  }
}

}  // namespace kiln::quant
