#include <fstream>
#include <random>

#include "core/random.h"
#include "gpu/kernel_cache.h"
#include "harness.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

struct Folder {
  fs::path path = fs::temp_directory_path() / text("kiln-cache-", std::random_device()());
  ~Folder() { fs::remove_all(path); }
};

TEST_CASE("the kernel cache drops what was used longest ago") {
  const Folder folder;
  const gpu::KernelCache cache(folder.path, 2500);
  for (const char* key : {"a", "b", "c"}) cache.store(key, std::string(1000, key[0]));
  for (const auto& file : fs::directory_iterator(folder.path))
    fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::hours(1));
  CHECK(cache.find("a"));
  CHECK(cache.find("c"));
  cache.trim();
  CHECK(cache.find("a") == std::string(1000, 'a'));
  CHECK(!cache.find("b"));
  CHECK(cache.find("c") == std::string(1000, 'c'));
}

TEST_CASE("the kernel cache gives nothing from a file that is cut or changed") {
  const Folder folder;
  const gpu::KernelCache cache(folder.path);
  cache.store("source", std::string("bin\0ary\n", 8));
  const fs::path path = *fs::directory_iterator(folder.path);
  const std::string whole = text(std::ifstream(path, std::ios::binary).rdbuf());
  REQUIRE(cache.find("source") == std::string("bin\0ary\n", 8));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] = static_cast<char>(changed[at] ^ (1 + derive_key(7, at) % 255));
    for (const std::string& damaged : {changed, whole.substr(0, at), whole + changed[at]}) {
      std::ofstream(path, std::ios::binary) << damaged;
      CHECK(!cache.find("source"));
    }
  }
}

}  // namespace
}  // namespace kiln::test
