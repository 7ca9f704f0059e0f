#include "onnx/files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/error.h"
#include "core/memory.h"

namespace kiln::onnx {
namespace {

namespace fs = std::filesystem;

fs::path path_of(const std::string& text) { return std::u8string(text.begin(), text.end()); }

std::string text_of(const fs::path& path) {
  const std::u8string letters = path.generic_u8string();
  return {letters.begin(), letters.end()};
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
}

[[noreturn]] void refuse(const std::string& location) {
  fail(ErrorKind::file, "Its data file '", location, "' is outside the model's folder.");
}

}  // namespace

void read_file(const std::string& path, const std::function<char*(Index)>& allocate) {
  std::error_code problem;
  const auto size = static_cast<Index>(fs::file_size(path_of(path), problem));
  if (problem) fail(ErrorKind::file, "There is no file '", path, "'.");
  require_memory(size, "The file");
  char* const bytes = allocate(size);
  prefer_huge_pages(bytes, size);
  if (!std::ifstream(path_of(path), std::ios::binary).read(bytes, size))
    fail(ErrorKind::file, "The file '", path, "' can't be read.");
}

std::string plain_location(const std::string& location) {
  const bool odd = location.find_first_of(std::string_view("\\:\0", 3)) != std::string::npos;
  const fs::path path = path_of(location).lexically_normal();
  if (odd || path.empty() || path.has_root_path() || *path.begin() == "..") refuse(location);
  return text_of(path);
}

std::string external_path(const std::string& model, const std::string& location) {
  std::error_code problem;
  const fs::path folder = fs::canonical(fs::absolute(path_of(model)).parent_path(), problem);
  const fs::path file = fs::canonical(folder / path_of(location), problem);
  if (problem) fail(ErrorKind::file, "Its data file '", location, "' is missing.");
  if (!is_inside(file, folder) &&
      !is_inside(file, fs::canonical(path_of(model), problem).parent_path()))
    refuse(location);
  return text_of(file);
}

}  // namespace kiln::onnx
