#include "gpu/source.h"

#include <cmath>
#include <iomanip>

namespace kiln::gpu {

std::string fill(std::string_view pattern, const Blanks& blanks) {
  std::string out;
  while (true) {
    const std::size_t mark = pattern.find('$');
    out += pattern.substr(0, mark);
    if (mark == std::string_view::npos) return out;
    pattern.remove_prefix(mark + 1);
    const std::string_view name =
        pattern.substr(0, pattern.find_first_not_of("abcdefghijklmnopqrstuvwxyz_T"));
    const auto found = blanks.find(name);
    if (found == blanks.end()) fail(ErrorKind::internal, "A kernel lacks its ", name, ".");
    out += found->second;
    pattern.remove_prefix(name.size());
  }
}

const char* type_name(DType dtype) {
  if (dtype == DType::f32) return "float";
  return dtype == DType::f64 ? "double" : name_of(dtype);
}

std::string literal(double number, DType dtype) {
  const bool single = dtype == DType::f32;
  if (single) number = static_cast<float>(number);
  std::string digits = text(std::scientific, std::setprecision(single ? 8 : 16), number);
  if (single) digits += 'f';
  if (std::isinf(number)) digits = number > 0 ? "INFINITY" : "-INFINITY";
  return text("AS(", type_name(dtype), ", ", std::isnan(number) ? "NAN" : digits, ")");
}

std::string unrolled(const std::string& variable, Index count, const std::string& body) {
  return fill("UNROLL for (u32 $i = 0u; $i < $count; ++$i) {\n$body}\n",
              {{"i", variable}, {"count", count}, {"body", body}});
}

}  // namespace kiln::gpu
