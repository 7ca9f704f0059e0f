#include "compile/device.h"

#include <cstddef>

namespace kiln {

std::unique_ptr<Buffer> Device::borrow(const void* host, Index bytes) {
  std::unique_ptr<Buffer> buffer = allocate(bytes);
  write({buffer.get()}, host, bytes);
  return buffer;
}

void Device::write_rows(Address to, const void* table, Index row_bytes,
                        std::span<const Index> rows) {
  std::vector<std::byte> staged;
  staged.reserve(rows.size() * row_bytes);
  for (const Index row : rows) {
    const std::byte* first = static_cast<const std::byte*>(table) + row * row_bytes;
    staged.insert(staged.end(), first, first + row_bytes);
  }
  write(to, staged.data(), static_cast<Index>(staged.size()));
}

}  // namespace kiln
