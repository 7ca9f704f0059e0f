// R's collector sees neither a device's memory nor ours. This counts what R's objects hold of it,
// and asks for a collection when that has grown.
#pragma once

#include "core/types.h"

namespace kiln::r {

class HiddenMemory {
 public:
  // Growth by less than `slack` bytes, plus half of what is in use, is let be.
  explicit constexpr HiddenMemory(Index slack) : slack_(slack), allowance_(slack) {}

  // Counts some bytes for as long as it lives. Making one may collect garbage.
  class Claim {
   public:
    Claim(HiddenMemory& memory, Index bytes) : memory_(memory), bytes_(bytes) { memory.add(bytes); }
    ~Claim() { memory_.held_ -= bytes_; }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    Index bytes() const { return bytes_; }

   private:
    HiddenMemory& memory_;
    Index bytes_;
  };

  // For memory that keeps its own count, which a collection may lower.
  void make_room(const Index& held, Index bytes = 0);

 private:
  void add(Index bytes);
  Index slack_;
  Index allowance_;
  Index held_ = 0;
};

}  // namespace kiln::r
