// A file is a line with a checksum, the key, then the binary.
#include "gpu/kernel_cache.h"

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <random>

#include "core/error.h"

namespace kiln::gpu {
namespace {

namespace fs = std::filesystem;

// FNV-1a.
std::string checksum(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3ULL;
  return text(std::hex, std::setw(16), std::setfill('0'), hash);
}

std::string header_for(const std::string& key, std::string_view binary) {
  return text("kiln kernel ", checksum(binary), " ", key.size(), "\n", key);
}

}  // namespace

fs::path KernelCache::path_for(const std::string& key) const {
  return folder_ / (checksum(key) + ".kernel");
}

std::optional<std::string> KernelCache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = path_for(key);
  const std::string contents = text(std::ifstream(path, std::ios::binary).rdbuf());
  const std::size_t start = header_for(key, "").size();
  if (contents.size() <= start) return std::nullopt;
  std::string binary = contents.substr(start);
  if (!contents.starts_with(header_for(key, binary))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return binary;
}

void KernelCache::store(const std::string& key, const std::string& binary) const {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  const fs::path partial = path_for(key).replace_extension(text(std::random_device()(), ".kernel"));
  std::ofstream file(partial, std::ios::binary);
  file << header_for(key, binary) << binary;
  file.close();
  if (file) fs::rename(partial, path_for(key), error);
  fs::remove(partial, error);
}

void KernelCache::trim() const {
  struct File {
    fs::file_time_type used;
    fs::path path;
    Index bytes;
  };
  std::vector<File> files;
  Index total = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    // Another process may remove a file at any moment.
    std::error_code gone;
    const auto bytes = static_cast<Index>(entry->file_size(gone));
    if (gone || entry->path().extension() != ".kernel") continue;
    files.push_back({entry->last_write_time(gone), entry->path(), bytes});
    total += bytes;
  }
  std::ranges::sort(files, {}, &File::used);
  for (auto file = files.begin(); file != files.end() && total > most_bytes_; ++file) {
    fs::remove(file->path, error);
    total -= file->bytes;
  }
}

KernelCache& kernel_cache() {
  static KernelCache cache;
  return cache;
}

}  // namespace kiln::gpu
