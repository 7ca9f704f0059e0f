#include "core/thread_pool.h"

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#include <csignal>
#endif

#include "core/error.h"
#include "core/float_mode.h"
#include "core/system.h"

namespace kiln {
namespace {

// Longer than the serial gaps inside a training step; too short to notice when R is idle.
constexpr std::chrono::microseconds spin_time{300};

void relax(int spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  // With more threads than processors, the thread we wait for needs this one's processor.
  if (spins % 512 == 511) std::this_thread::yield();
}

class Pool {
 public:
  explicit Pool(int threads) {
    try {
      for (int task = 1; task < threads; ++task)
        workers_.emplace_back([this, task] { work(task); });
    } catch (const std::system_error&) {
      // The caller runs the tasks of any worker that the system refused.
    }
  }

  ~Pool() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(int tasks, void (*call)(const void*, int), const void* context) {
    const std::uint64_t mode = float_mode();
    for (int task = 1; task < tasks; ++task) {
      Slot& slot = slots_[task];
      slot.call = call;
      slot.context = context;
      slot.mode = mode;
      slot.state = offered;
    }
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    slots_[0].call = call;
    slots_[0].context = context;
    execute(0);
    // A worker that is asleep or descheduled must not hold up the caller.
    for (int task = 1; task < tasks; ++task) {
      if (claim(task)) execute(task);
    }
    std::exception_ptr error;
    for (int task = 0; task < tasks; ++task) {
      Slot& slot = slots_[task];
      for (int spins = 0; slot.state.load(std::memory_order_acquire) != idle; ++spins) relax(spins);
      if (slot.error) std::swap(error = nullptr, slot.error);
    }
    if (error) std::rethrow_exception(error);
  }

 private:
  enum State { idle, offered, running };
  struct alignas(128) Slot {
    std::atomic<State> state{idle};
    void (*call)(const void*, int) = nullptr;
    const void* context = nullptr;
    std::uint64_t mode = 0;
    std::exception_ptr error;
  };

  bool claim(int task) {
    State expected = offered;
    std::atomic<State>& state = slots_[task].state;
    return state == offered && state.compare_exchange_strong(expected, running);
  }

  void execute(int task) {
    Slot& slot = slots_[task];
    try {
      slot.call(slot.context, task);
    } catch (...) {
      slot.error = std::current_exception();
    }
    slot.state.store(idle, std::memory_order_release);
  }

  void work(int task) {
#ifndef _WIN32
    // R's signal handlers must run on R's thread.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
#endif
    while (await(task)) {
      if (float_mode() != slots_[task].mode) set_float_mode(slots_[task].mode);
      execute(task);
    }
  }

  // Returns true with the task claimed, or false when the pool is stopping.
  bool await(int task) {
    using Clock = std::chrono::steady_clock;
    Clock::time_point deadline;
    for (int spins = 0; !claim(task); ++spins) {
      if (stopping_) return false;
      relax(spins);
      if (spins == 63) deadline = Clock::now() + spin_time;
      if (spins % 64 != 63 || Clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      // Any wake-up resumes spinning: the caller may have taken this task, but more will follow.
      if (!stopping_ && slots_[task].state != offered) wake_.wait(lock);
      --sleepers_;
      spins = 0;
    }
    return true;
  }

  std::array<Slot, max_threads> slots_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
};

Pool* pool = nullptr;
int chosen_threads = 0;
std::atomic<bool> busy{false};

Pool& started_pool() {
#ifndef _WIN32
  // A child has none of the parent's threads, so it abandons their pool without joining them.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    pool = nullptr;
    busy = false;
  });
#endif
  if (pool == nullptr) pool = new Pool(thread_count());
  return *pool;
}

}  // namespace

int thread_count() {
  if (chosen_threads == 0) chosen_threads = std::min(default_thread_count(), max_threads);
  return chosen_threads;
}

void set_thread_count(int threads) {
  if (threads < 1 || threads > max_threads) {
    fail(ErrorKind::argument, "`n_threads` must be from 1 to ", max_threads, ".");
  }
  if (threads != chosen_threads) stop_threads();
  chosen_threads = threads;
}

void stop_threads() {
  delete pool;
  pool = nullptr;
}

void run_tasks(int tasks, void (*call)(const void*, int), const void* context) {
  // A nested or concurrent call does its own work.
  if (busy.exchange(true, std::memory_order_acquire)) {
    for (int task = 0; task < tasks; ++task) call(context, task);
    return;
  }
  struct Release {
    ~Release() { busy.store(false, std::memory_order_release); }
  } const release;
  started_pool().run(tasks, call, context);
}

}  // namespace kiln
