#include <array>
#include <vector>

#include "quant/formats.h"
#include "quant/grids.h"

namespace kiln::quant {
namespace {

using Book = std::vector<std::uint32_t>;

// Each point has `length` fields of `bits`, from the lowest, which choose among the levels.
Book expanded(std::span<const std::uint16_t> points, int length, int bits,
              const std::vector<std::uint32_t>& levels) {
  Book book(points.size() * length / 4);
  for (int i = 0; i < count(points) * length; ++i)
    book[i / 4] |= levels[points[i / length] >> i % length * bits & ((1 << bits) - 1)] << i % 4 * 8;
  return book;
}

Book sixteen_levels(const std::array<int, 16>& levels) {
  Book book(4);
  for (int i = 0; i < 16; ++i) book[i / 4] |= (levels[i] & 255U) << i % 4 * 8;
  return book;
}

std::array<Book, format_codes> make_books() {
  std::array<Book, format_codes> books;
  const auto book = [&](const char* name) -> Book& { return books[format_named(name).code]; };
  book("iq2_xxs") = expanded(grids::iq2_xxs, 8, 2, {8, 25, 43});
  book("iq2_xs") = expanded(grids::iq2_xs, 8, 2, {8, 25, 43});
  book("iq2_s") = expanded(grids::iq2_s, 8, 2, {8, 25, 43});
  book("iq3_xxs") = expanded(grids::iq3_xxs, 4, 3, {4, 12, 20, 28, 36, 44, 52, 62});
  book("iq3_s") = expanded(grids::iq3_s, 4, 3, {1, 3, 5, 7, 9, 11, 13, 15});
  book("iq1_s") = book("iq1_m") = expanded(grids::iq1, 8, 2, {0, 8, 16});
  book("iq4_nl") = book("iq4_xs") =
      sixteen_levels({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  book("mxfp4") = book("nvfp4") =
      sixteen_levels({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
  return books;
}

}  // namespace

std::span<const std::uint32_t> book_of(const Format& format) {
  static const std::array<Book, format_codes> books = make_books();
  return books[format.code];
}

}  // namespace kiln::quant
