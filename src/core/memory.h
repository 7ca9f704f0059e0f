#pragma once

#include <cstddef>
#include <memory>

#include "core/types.h"

namespace kiln {

inline constexpr Index cache_line = 64;
inline constexpr Index huge_page = Index{2} << 20;

// Uninitialised host memory, aligned to a cache line.
class HostMemory {
 public:
  HostMemory() = default;
  explicit HostMemory(Index bytes);

  std::byte* data() const { return data_; }
  Index size() const { return size_; }

 private:
  struct Release {
    Index mapped_bytes;
    Index counted_bytes;
    void operator()(void* block) const;
  };
  std::unique_ptr<void, Release> block_{nullptr, Release{0, 0}};
  std::byte* data_ = nullptr;
  Index size_ = 0;
};

// Throws a memory error naming `what` unless `bytes` more would fit beside what the engine holds.
// Linux grants any request and kills the process on first touch, so asking first is the only test.
void require_memory(Index bytes, const char* what);

// Asks for huge pages behind a large block that has not been touched yet.
void prefer_huge_pages(void* data, Index bytes);

}  // namespace kiln
