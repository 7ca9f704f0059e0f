// Decides where each storage of a fused graph lives while it runs.
#pragma once

#include "compile/device.h"

namespace kiln {

// Part of an argument, or of one of the program's scratch buffers.
struct Place {
  bool in_argument = false;
  int index = -1;
  Index offset = 0;
  Index bytes = 0;

  bool operator==(const Place&) const = default;
};

struct MemoryPlan {
  // By value; views have none of their own.
  std::vector<Place> places;
  // By value: the last node that needs its storage; past the end for what an argument receives.
  std::vector<int> last_readers;
  std::vector<Index> scratch_bytes;
  // Writes that wait for the last reader of the old version: from scratch, to an argument.
  std::vector<std::pair<Place, Place>> late_writes;
};

// With `reuse`, dead storages are recycled, and a new version goes straight into its argument
// when nothing reads the old one afterwards.
MemoryPlan plan_memory(const Graph& graph, const Limits& limits, bool reuse);

}  // namespace kiln
