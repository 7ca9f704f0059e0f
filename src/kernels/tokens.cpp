#include "kernels/tokens.h"

#include <algorithm>

namespace kiln::kernels {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_word(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         (c & 0x80) != 0;
}

// The length of a backslash and a line's end at the start of `rest`, or 0.
std::size_t splice_length(std::string_view rest) {
  return rest.starts_with("\\\n") ? 2 : (rest.starts_with("\\\r\n") ? 3 : 0);
}

// Up to the end of the line or, if there is one before that, a `closer`.
std::size_t length_to(std::string_view rest, char closer) {
  std::size_t at = 1;
  while (at < rest.size() && rest[at] != '\n') {
    if (rest[at] == closer) return at + 1;
    const std::size_t escape = closer != '\n' && rest[at] == '\\' ? 2 : 1;
    at += std::max(escape, splice_length(rest.substr(at)));
  }
  return std::min(at, rest.size());
}

}  // namespace

std::vector<Token> tokens_of(std::string_view source) {
  std::vector<Token> tokens;
  int directives = 0;
  bool in_directive = false;
  bool line_is_blank = true;
  for (std::string_view rest = without_byte_order_mark(source); !rest.empty();) {
    const char first = rest[0];
    std::size_t length = 1;
    if (first == '\n') {
      in_directive = false;
      line_is_blank = true;
    } else if (splice_length(rest) > 0) {
      length = splice_length(rest);
    } else if (rest.starts_with("//")) {
      length = length_to(rest, '\n');
    } else if (rest.starts_with("/*")) {
      length = std::min(rest.find("*/", 2), rest.size() - 2) + 2;
    } else if (static_cast<unsigned char>(first) > ' ') {
      Token::Kind kind = Token::Kind::mark;
      if (first == '"' || first == '\'') {
        kind = Token::Kind::literal;
        length = length_to(rest, first);
      } else if (is_in_word(first)) {
        kind = is_digit(first) ? Token::Kind::literal : Token::Kind::word;
        while (length < rest.size() &&
               (is_in_word(rest[length]) || (is_digit(first) && rest[length] == '\'')))
          ++length;
      } else if (first == '#' && line_is_blank) {
        in_directive = true;
        ++directives;
      }
      line_is_blank = false;
      tokens.push_back({rest.substr(0, length), kind, in_directive ? directives : 0});
    }
    rest.remove_prefix(length);
  }
  return tokens;
}

}  // namespace kiln::kernels
