#include "core/system.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#ifdef _WIN32
#include <windows.h>
#else
#include <unistd.h>
#endif
#ifdef __linux__
#include <sched.h>
#endif

namespace kiln {
namespace {

constexpr Index unlimited = std::numeric_limits<Index>::max();

Index positive_or_unlimited(const char* digits) {
  const Index value = digits == nullptr ? 0 : std::strtoll(digits, nullptr, 10);
  return value > 0 ? value : unlimited;
}

// cgroups write "max" or -1 where there is no limit.
Index cgroup_number(const char* file, int field = 0) {
  std::ifstream in(std::string("/sys/fs/cgroup/") + file);
  std::string word;
  for (int i = 0; i <= field; ++i) in >> word;
  return positive_or_unlimited(word.c_str());
}

Index whole_processors(Index quota, Index period) {
  return quota == unlimited || period == unlimited ? unlimited : ceil_div(quota, period);
}

Index physical_memory() {
#ifdef _WIN32
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  return GlobalMemoryStatusEx(&status) ? static_cast<Index>(status.ullTotalPhys) : unlimited;
#else
  return Index{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
#endif
}

}  // namespace

int usable_processors() {
  Index processors = std::max(1U, std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) processors = CPU_COUNT(&mask);
#endif
  return static_cast<int>(
      std::min({processors, whole_processors(cgroup_number("cpu.max"), cgroup_number("cpu.max", 1)),
                whole_processors(cgroup_number("cpu/cpu.cfs_quota_us"),
                                 cgroup_number("cpu/cpu.cfs_period_us"))}));
}

int default_thread_count() {
  const char* check = std::getenv("_R_CHECK_LIMIT_CORES_");
  const std::string limited = check == nullptr ? "" : check;
  const bool on_cran = !limited.empty() && limited != "false" && limited != "FALSE";
  return static_cast<int>(
      std::min({Index{usable_processors()}, positive_or_unlimited(std::getenv("OMP_NUM_THREADS")),
                positive_or_unlimited(std::getenv("OMP_THREAD_LIMIT")), on_cran ? 2 : unlimited}));
}

Index usable_memory() {
  static const Index bytes = std::min({physical_memory(), cgroup_number("memory.max"),
                                       cgroup_number("memory/memory.limit_in_bytes")});
  return bytes;
}

Index level2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const Index reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return reported;
#endif
  return Index{512} << 10;
}

}  // namespace kiln
