// A folder of `.cl` files, in an order in which each follows those that it depends on.
#pragma once

#include <span>
#include <unordered_map>

#include "kernels/tags.h"

namespace kiln::kernels {

struct Shard {
  std::filesystem::path path;
  std::string stem;
  std::string source;
  Tags tags;
  // The places of the files that `@depends` names, by stem or by a symbol that they provide.
  std::vector<int> depends{};
  Names missing{};
  // One more than that of any file that it depends on; 0 if it can't be sorted.
  int pass = 0;

  const Names& tag(std::string_view name) const;
};

class Library {
 public:
  explicit Library(const std::filesystem::path& folder);

  // In load order, followed by those that can't be sorted.
  const std::vector<Shard>& shards() const { return shards_; }
  // Each has files that depend on the next, and the last on the first.
  std::vector<std::vector<int>> cycles() const;
  // Names each missing file and cycle; empty if there is none.
  std::string problem() const;
  // Throws a file error with that problem.
  void require_sorted() const;

  // -1 if no file has this stem, or provides this symbol.
  int find_stem(const std::string& stem) const;
  int find_symbol(const std::string& symbol) const;
  // These files and all that they depend on, in load order.
  std::vector<int> closure(std::span<const int> files) const;
  // With a blank line between files.
  std::string joined(std::span<const int> files) const;

 private:
  void link();
  void number_passes();

  std::vector<Shard> shards_;
  std::unordered_map<std::string, int> stems_;
  std::unordered_map<std::string, int> symbols_;
};

}  // namespace kiln::kernels
