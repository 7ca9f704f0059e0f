// Compiled kernels on disk, which any number of processes may share. The cache only saves time:
// what can't be read is compiled again, and what can't be written is let go.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/types.h"

namespace kiln::gpu {

class KernelCache {
 public:
  // An empty path turns the cache off.
  explicit KernelCache(std::filesystem::path folder = {}, Index most_bytes = Index{256} << 20)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, const std::string& binary) const;
  // Removes the least recently used files while there are too many bytes.
  void trim() const;

 private:
  std::filesystem::path path_for(const std::string& key) const;
  std::filesystem::path folder_;
  Index most_bytes_;
};

// The process's own, which starts turned off.
KernelCache& kernel_cache();

}  // namespace kiln::gpu
