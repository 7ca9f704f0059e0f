// A process-wide pool whose threads spin briefly, then sleep. It restarts after fork().
#pragma once

#include <algorithm>

#include "core/types.h"

namespace kiln {

inline constexpr int max_threads = 256;

int thread_count();
void set_thread_count(int threads);
// Joins the workers; the next parallel call starts them again.
void stop_threads();

void run_tasks(int tasks, void (*call)(const void*, int), const void* context);

// Calls body(0) to body(tasks - 1), with tasks <= thread_count(). Any thread may take any task, so
// a result must depend only on the task's number. Tasks run in the caller's floating-point mode.
template <class Body>
void parallel(int tasks, const Body& body) {
  if (tasks <= 1) return body(0);
  run_tasks(
      tasks, [](const void* context, int task) { (*static_cast<const Body*>(context))(task); },
      &body);
}

// How many tasks `work` deserves, when one task should have at least `grain` of it.
inline int tasks_for(Index work, Index grain) {
  return static_cast<int>(std::clamp<Index>(work / grain, 1, thread_count()));
}

struct Range {
  Index begin;
  Index end;
  Index size() const { return end - begin; }
};

// Part `part` of [0, total), cut into `parts` at multiples of `unit`.
inline Range share(Index total, int part, int parts, Index unit = 1) {
  if (parts == 1) return {0, total};
  const Index units = ceil_div(total, unit);
  return {std::min(total, units * part / parts * unit),
          std::min(total, units * (part + 1) / parts * unit)};
}

}  // namespace kiln
