#include "r/hidden_memory.h"

#include "r/bridge.h"

namespace kiln::r {

void HiddenMemory::make_room(const Index& held, Index bytes) {
  if (held + bytes <= allowance_) return;
  // Most garbage is young, and a collection of that is quick.
  cpp11::package("base")["gc"](false, false, false);
  if (held + bytes <= allowance_ - slack_ / 4) return;
  cpp11::package("base")["gc"](false, false, true);
  allowance_ = slack_ + (held + bytes) * 3 / 2;
}

void HiddenMemory::add(Index bytes) {
  make_room(held_, bytes);
  held_ += bytes;
}

}  // namespace kiln::r
