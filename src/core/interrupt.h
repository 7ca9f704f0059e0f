// Lets long work on the calling thread be stopped.
#pragma once

#include <chrono>
#include <utility>

namespace kiln {

// While one lives, poll_interrupt() on its thread calls `check`, which may throw.
class ScopedInterrupts {
 public:
  explicit ScopedInterrupts(void (*check)()) : check_(check), outer_(std::exchange(active, this)) {}
  ~ScopedInterrupts() { active = outer_; }
  ScopedInterrupts(const ScopedInterrupts&) = delete;
  ScopedInterrupts& operator=(const ScopedInterrupts&) = delete;

  friend void poll_interrupt();

 private:
  using Clock = std::chrono::steady_clock;
  static inline thread_local ScopedInterrupts* active = nullptr;
  void (*check_)();
  ScopedInterrupts* outer_;
  Clock::time_point last_ = Clock::now();
};

// Checks at most ten times a second. Never call it inside a parallel task.
inline void poll_interrupt() {
  ScopedInterrupts* const scope = ScopedInterrupts::active;
  if (scope == nullptr) return;
  const auto now = ScopedInterrupts::Clock::now();
  if (now - scope->last_ < std::chrono::milliseconds(100)) return;
  scope->last_ = now;
  scope->check_();
}

}  // namespace kiln
