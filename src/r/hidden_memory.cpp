#include "r/hidden_memory.h"

#include "r/bridge.h"

namespace kiln::r {

void HiddenMemory::add(Index bytes) {
  if (held_ + bytes > allowance_) {
    // Most garbage is young, and a collection of that is quick.
    cpp11::package("base")["gc"](false, false, false);
    if (held_ + bytes > allowance_ - slack_ / 4) {
      cpp11::package("base")["gc"](false, false, true);
      allowance_ = slack_ + (held_ + bytes) * 3 / 2;
    }
  }
  held_ += bytes;
}

}  // namespace kiln::r
