#include "kernels/library.h"

#include <algorithm>

#include "core/error.h"
#include "core/types.h"

namespace kiln::kernels {

namespace fs = std::filesystem;

const Names& Shard::tag(std::string_view name) const {
  static const Names none;
  const auto found = tags.find(name);
  return found == tags.end() ? none : found->second;
}

Library::Library(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    const fs::path& path = entry->path();
    const std::string stem = name_from(path.stem());
    std::error_code ignored;
    // Editors and macOS leave hidden files beside the real ones.
    if ((path.extension() != ".cl" && path.extension() != ".CL") || stem.starts_with('.') ||
        entry->is_directory(ignored))
      continue;
    std::string source = read_source(path);
    Tags tags = tags_of(source);
    shards_.push_back({path, stem, std::move(source), std::move(tags)});
  }
  if (error)
    fail(ErrorKind::file, "Can't read the folder '", name_from(folder), "': ", error.message(),
         ".");
  std::ranges::sort(shards_, {}, &Shard::stem);
  link();
  number_passes();
  // The library's header has its name, and leads its pass.
  const std::string header = name_from(fs::weakly_canonical(folder / ".", error).filename());
  std::ranges::stable_sort(shards_, {}, [&](const Shard& shard) {
    return std::tuple(shard.pass == 0, shard.pass, shard.stem != header);
  });
  link();
}

void Library::link() {
  stems_.clear();
  symbols_.clear();
  std::unordered_map<int, Functions> functions;
  for (int i = 0; i < count(shards_); ++i) {
    if (!stems_.emplace(shards_[i].stem, i).second)
      fail(ErrorKind::file, "Two files of the library have the stem `", shards_[i].stem, "`.");
    for (const std::string& symbol : shards_[i].tag("provides")) {
      const auto [entry, is_first] = symbols_.emplace(symbol, i);
      if (is_first) continue;
      // A header may list what it only declares, so the file with the definition wins.
      const auto rank = [&](int file) {
        const Shard& shard = shards_[file];
        if (!functions.contains(file)) functions[file] = functions_in(shard.source);
        return std::tuple(!functions[file].defined.contains(symbol),
                          shard.tag("source_type") == Names{"h"}, shard.stem != symbol,
                          std::string_view(shard.stem));
      };
      int& provider = entry->second;
      if (rank(i) < rank(provider)) provider = i;
    }
  }
  for (Shard& shard : shards_) {
    shard.depends.clear();
    shard.missing.clear();
    for (const std::string& name : shard.tag("depends")) {
      int found = find_stem(name);
      if (found < 0) found = find_symbol(name);
      if (found < 0) shard.missing.push_back(name);
      if (found >= 0 && &shards_[found] != &shard) shard.depends.push_back(found);
    }
  }
}

// Kahn's algorithm.
void Library::number_passes() {
  std::vector<std::vector<int>> users(shards_.size());
  std::vector<int> waiting(shards_.size());
  std::vector<int> ready;
  for (int i = 0; i < count(shards_); ++i) {
    for (const int file : shards_[i].depends) users[file].push_back(i);
    waiting[i] = count(shards_[i].depends) + count(shards_[i].missing);
    if (waiting[i] == 0) ready.push_back(i);
  }
  for (int next = 0; next < count(ready); ++next) {
    Shard& shard = shards_[ready[next]];
    for (const int file : shard.depends) shard.pass = std::max(shard.pass, shards_[file].pass);
    ++shard.pass;
    for (const int user : users[ready[next]]) {
      if (--waiting[user] == 0) ready.push_back(user);
    }
  }
}

// A depth-first search. Cycles that share a file with one already found are left out.
std::vector<std::vector<int>> Library::cycles() const {
  constexpr int unseen = -1;
  constexpr int done = -2;
  std::vector<int> depth(shards_.size(), unseen);
  std::vector<std::vector<int>> found;
  for (int root = 0; root < count(shards_); ++root) {
    if (shards_[root].pass != 0 || depth[root] != unseen) continue;
    std::vector<std::pair<int, int>> path{{root, 0}};
    depth[root] = 0;
    while (!path.empty()) {
      auto& [file, next] = path.back();
      if (next == count(shards_[file].depends)) {
        depth[file] = done;
        path.pop_back();
        continue;
      }
      const int other = shards_[file].depends[next++];
      if (const int start = depth[other]; start >= 0) {
        std::vector<int>& cycle = found.emplace_back();
        for (int i = start; i < count(path); ++i) cycle.push_back(path[i].first);
        for (const int member : cycle) depth[member] = done;
        path.resize(start);
      } else if (start == unseen) {
        depth[other] = count(path);
        path.emplace_back(other, 0);
      }
    }
  }
  return found;
}

std::string Library::problem() const {
  if (shards_.empty() || shards_.back().pass != 0) return "";
  constexpr int most = 10;
  std::string message = "Dependency sort failed: unresolved dependencies remain.";
  int faults = 0;
  for (const Shard& shard : shards_) {
    for (const std::string& name : shard.missing) {
      if (++faults <= most)
        message += text("\n`", shard.stem, "` depends on `", name, "`, which is missing.");
    }
  }
  for (const std::vector<int>& cycle : cycles()) {
    if (++faults > most) continue;
    message += "\nThere is a cycle: ";
    for (int i = 0; i < std::min(count(cycle), 2 * most); ++i)
      message += shards_[cycle[i]].stem + " -> ";
    message += (count(cycle) > 2 * most ? "... -> " : "") + shards_[cycle[0]].stem + ".";
  }
  return faults > most ? text(message, "\nThere are ", faults - most, " more faults.") : message;
}

void Library::require_sorted() const {
  if (const std::string message = problem(); !message.empty()) fail(ErrorKind::file, message);
}

int Library::find_stem(const std::string& stem) const {
  auto found = stems_.find(stem);
  if (found == stems_.end() && stem.ends_with(".cl"))
    found = stems_.find(stem.substr(0, stem.size() - 3));
  return found == stems_.end() ? -1 : found->second;
}

int Library::find_symbol(const std::string& symbol) const {
  const auto found = symbols_.find(symbol);
  return found == symbols_.end() ? -1 : found->second;
}

std::vector<int> Library::closure(std::span<const int> files) const {
  std::vector<bool> seen(shards_.size());
  std::vector<int> found;
  const auto add = [&](std::span<const int> some) {
    for (const int file : some) {
      if (!seen[file]) found.push_back(file);
      seen[file] = true;
    }
  };
  add(files);
  for (int next = 0; next < count(found); ++next) add(shards_[found[next]].depends);
  std::ranges::sort(found);
  return found;
}

std::string Library::joined(std::span<const int> files) const {
  std::string source;
  for (const int file : files)
    source.append(source.empty() ? "" : "\n").append(shards_[file].source);
  return source;
}

}  // namespace kiln::kernels
