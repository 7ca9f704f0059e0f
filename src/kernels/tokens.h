// C-like source as words and marks, without its comments.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kiln::kernels {

struct Token {
  enum class Kind : std::uint8_t { word, literal, mark };
  // A part of the source.
  std::string_view text;
  Kind kind;
  // Counts the preprocessor's lines from 1, and is 0 outside them.
  int directive;
};

std::vector<Token> tokens_of(std::string_view source);

inline std::string_view without_byte_order_mark(std::string_view source) {
  return source.substr(source.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace kiln::kernels
