// Tags are the comments of the form `// @name: a, b` in a kernel library's files.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace kiln::kernels {

using Names = std::vector<std::string>;
// Repeats of a tag are merged. A tag that lists nothing is still there.
using Tags = std::map<std::string, Names, std::less<>>;

// Paths are UTF-8.
std::filesystem::path path_from(const std::string& name);
std::string name_from(const std::filesystem::path& path);
// As it is stored. Throws a file error for what is missing or is not text.
std::string read_bytes(const std::filesystem::path& path);
// With no byte-order mark, and with "\n" after each line.
std::string read_source(const std::filesystem::path& path);

// Tag names are in lower case.
std::string lower_case(std::string_view name);
Tags tags_of(std::string_view source);

// The same bytes but for these tags. Each takes the place of its first line, if it has one, and
// otherwise follows the tags at the top.
std::string with_tags(std::string_view source,
                      const std::vector<std::pair<std::string, std::string>>& tags);

struct Functions {
  std::set<std::string> defined;
  // The other names that stand before a parenthesis, but for the source's own macros.
  std::set<std::string> called;
};
Functions functions_in(std::string_view source);

}  // namespace kiln::kernels
