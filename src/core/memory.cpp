#include "core/memory.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "core/error.h"
#include "core/system.h"

namespace kiln {
namespace {

std::atomic<Index> bytes_held{0};

double gigabytes(Index bytes) { return static_cast<double>(ceil_div(bytes, 100000000)) / 10; }

std::byte* align_up(void* pointer, Index alignment) {
  const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(pointer));
  return static_cast<std::byte*>(pointer) + (round_up(address, alignment) - address);
}

}  // namespace

void require_memory(Index bytes, const char* what) {
  if (bytes <= usable_memory() - bytes_held) return;
  fail(ErrorKind::memory, what, " needs ", gigabytes(bytes), " GB of memory, but this machine has ",
       gigabytes(usable_memory()), " GB in all.");
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#ifdef __linux__
  std::byte* first = align_up(data, huge_page);
  const Index length = (static_cast<std::byte*>(data) + bytes - first) / huge_page * huge_page;
  if (length > 0) madvise(first, length, MADV_HUGEPAGE);
#endif
}

HostMemory::HostMemory(Index bytes) : size_(bytes) {
  require_memory(bytes, "A buffer");
  // Arrays read in step (a weight and its moments) start in different cache sets.
  static std::atomic<Index> allocations{0};
  const Index stagger = bytes < 4096 ? 0 : allocations++ % 7 * 9 * cache_line;
  Index alignment = cache_line;
  Index mapped = 0;
  void* block = nullptr;
#ifdef __linux__
  if (bytes >= huge_page / 4) {
    alignment = huge_page;
    mapped = round_up(bytes + stagger, huge_page) + huge_page;
    block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) block = nullptr;
    if (block != nullptr) prefer_huge_pages(block, mapped);
  }
#endif
  if (mapped == 0) block = std::malloc(bytes + stagger + alignment);
  if (block == nullptr) {
    fail(ErrorKind::memory, "The system refused ", gigabytes(bytes), " GB of memory.");
  }
  bytes_held += bytes;
  block_ = {block, Release{mapped, bytes}};
  data_ = align_up(block, alignment) + stagger;
}

void HostMemory::Release::operator()(void* block) const {
  bytes_held -= counted_bytes;
#ifdef __linux__
  if (mapped_bytes > 0) {
    munmap(block, mapped_bytes);
    return;
  }
#endif
  std::free(block);
}

}  // namespace kiln
