#include "kernels/elements.h"

#include <algorithm>
#include <array>

namespace kiln::kernels {
namespace {

constexpr std::array element_names{"double", "float", "long",   "ulong", "int",
                                   "uint",   "short", "ushort", "char",  "uchar"};

}  // namespace

Index size_of(Element element) {
  constexpr std::array sizes{8, 4, 8, 8, 4, 4, 2, 2, 1, 1};
  return sizes.at(static_cast<int>(element));
}

const char* name_of(Element element) { return element_names.at(static_cast<int>(element)); }

std::optional<Element> element_named(std::string_view name) {
  const auto found = std::ranges::find(element_names, name);
  if (found == element_names.end()) return std::nullopt;
  return static_cast<Element>(found - element_names.begin());
}

std::optional<Element> element_with(Index bytes, bool floating, bool is_signed) {
  for (int i = 0; i < count(element_names); ++i) {
    const auto each = static_cast<Element>(i);
    if (size_of(each) == bytes && is_float(each) == floating &&
        (floating || (element_names.at(i)[0] != 'u') == is_signed))
      return each;
  }
  return std::nullopt;
}

}  // namespace kiln::kernels
