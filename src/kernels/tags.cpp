#include "kernels/tags.h"

#include <algorithm>
#include <fstream>
#include <unordered_set>

#include "core/error.h"
#include "kernels/tokens.h"

namespace kiln::kernels {
namespace {

constexpr std::string_view blanks = " \t\f\v";

struct Line {
  std::string_view text;
  std::string_view ending;
  // Empty unless it is a tag.
  std::string_view name{};
  std::string_view values{};
};

std::string_view without_leading(std::string_view words, std::string_view these = blanks) {
  return words.substr(std::min(words.find_first_not_of(these), words.size()));
}

Line take_line(std::string_view& rest) {
  const auto end = static_cast<std::size_t>(
      std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin());
  Line line{rest.substr(0, end), rest.substr(end, rest.substr(end).starts_with("\r\n") ? 2 : 1)};
  rest.remove_prefix(line.text.size() + line.ending.size());
  std::string_view words = without_leading(line.text);
  if (!words.starts_with("//")) return line;
  words = without_leading(without_leading(words, "/"));
  if (!words.starts_with('@')) return line;
  words.remove_prefix(1);
  line.name = words.substr(0, words.find_first_of(": \t"));
  words = without_leading(words.substr(line.name.size()));
  line.values = words.substr(words.starts_with(':') ? 1 : 0);
  return line;
}

}  // namespace

std::string lower_case(std::string_view name) {
  std::string lower(name);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::filesystem::path path_from(const std::string& name) {
  return std::u8string(name.begin(), name.end());
}

std::string name_from(const std::filesystem::path& path) {
  const std::u8string name = path.generic_u8string();
  return {name.begin(), name.end()};
}

std::string read_bytes(const std::filesystem::path& path) {
  constexpr std::uintmax_t most = 256 << 20;
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail(ErrorKind::file, "Can't read '", name_from(path), "': ", error.message(), ".");
  if (size > most)
    fail(ErrorKind::file, "'", name_from(path),
         "' is larger than the 256 MB that a source may be.");
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
    fail(ErrorKind::file, "Can't read '", name_from(path), "'. It may be protected.");
  if (bytes.find('\0') != std::string::npos)
    fail(ErrorKind::file, "'", name_from(path),
         "' has zero bytes, as UTF-16 does. Save it as UTF-8.");
  return bytes;
}

std::string read_source(const std::filesystem::path& path) {
  const std::string bytes = read_bytes(path);
  std::string source;
  source.reserve(bytes.size() + 1);
  for (std::string_view rest = without_byte_order_mark(bytes); !rest.empty();)
    source.append(take_line(rest).text).push_back('\n');
  return source;
}

Tags tags_of(std::string_view source) {
  Tags tags;
  for (std::string_view rest = without_byte_order_mark(source); !rest.empty();) {
    const Line line = take_line(rest);
    if (line.name.empty()) continue;
    Names& names = tags[lower_case(line.name)];
    for (std::string_view values = line.values; !values.empty();) {
      std::string_view value = values.substr(0, values.find(','));
      values.remove_prefix(std::min(value.size() + 1, values.size()));
      value = without_leading(value.substr(0, value.find_last_not_of(blanks) + 1));
      if (!value.empty() && value != "(none)") names.emplace_back(value);
    }
  }
  for (auto& [name, values] : tags) {
    std::unordered_set<std::string> seen;
    if (values.size() > 1)
      std::erase_if(values, [&](const std::string& value) { return !seen.insert(value).second; });
  }
  return tags;
}

std::string with_tags(std::string_view source,
                      const std::vector<std::pair<std::string, std::string>>& tags) {
  std::string_view rest = without_byte_order_mark(source);
  std::string tagged(source.substr(0, source.size() - rest.size()));
  std::string_view ending;
  std::size_t after_tags = tagged.size();
  bool at_top = true;
  std::vector<bool> placed(tags.size());
  const auto line_for = [&](std::size_t i) {
    return text("// @", tags[i].first, ":", tags[i].second.empty() ? "" : " ", tags[i].second);
  };
  while (!rest.empty()) {
    const Line line = take_line(rest);
    if (ending.empty()) ending = line.ending;
    const auto found = std::ranges::find_if(
        tags, [&](const auto& tag) { return lower_case(tag.first) == lower_case(line.name); });
    const auto i = static_cast<std::size_t>(found - tags.begin());
    if (found != tags.end() && placed[i]) continue;
    if (found != tags.end()) placed[i] = true;
    tagged.append(found == tags.end() ? std::string(line.text) : line_for(i)).append(line.ending);
    const std::string_view words = without_leading(line.text);
    at_top = at_top && (words.empty() || words.starts_with("//"));
    if (at_top && !line.name.empty()) after_tags = tagged.size();
  }
  if (ending.empty()) ending = "\n";
  // A last line may have no ending.
  const bool is_open = after_tags == tagged.size() && !without_byte_order_mark(tagged).empty() &&
                       tagged.back() != '\n' && tagged.back() != '\r';
  std::string added;
  for (std::size_t i = 0; i < tags.size(); ++i) {
    if (!placed[i]) added += is_open ? text(ending, line_for(i)) : text(line_for(i), ending);
  }
  return tagged.insert(after_tags, added);
}

Functions functions_in(std::string_view source) {
  const std::vector<Token> tokens = tokens_of(source);
  Functions found;
  std::set<std::string_view> macros;
  std::vector<std::size_t> open;
  for (std::size_t at = 1; at < tokens.size(); ++at) {
    const Token& before = tokens[at - 1];
    if (tokens[at].directive != 0 && before.text == "define") macros.insert(tokens[at].text);
    if (tokens[at].text == "(") {
      open.push_back(at - 1);
      const bool is_member = at > 1 && tokens[at - 2].text == ".";
      if (before.kind == Token::Kind::word && !is_member) found.called.emplace(before.text);
    } else if (tokens[at].text == ")" && !open.empty()) {
      if (at + 1 < tokens.size() && tokens[at + 1].text == "{")
        found.defined.emplace(tokens[open.back()].text);
      open.pop_back();
    }
  }
  std::erase_if(found.called, [&](const std::string& name) {
    return found.defined.contains(name) || macros.contains(name);
  });
  return found;
}

}  // namespace kiln::kernels
