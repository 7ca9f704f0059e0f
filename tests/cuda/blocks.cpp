// Threads are coroutines. swapcontext() would make a system call at each switch, so after their
// start they switch by long jumps, which fortified builds refuse.
#undef _FORTIFY_SOURCE
#include "blocks.h"

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "builtins.h"

alignas(128) char shared_memory[256 << 10];

namespace emulated {

Coordinates block;
Coordinates thread;
Coordinates grid_size;
Coordinates block_size;

namespace {

int threads = 0;
unsigned current = 0;
constexpr int warp_size = 32;

struct Meeting {
  int arrived = 0;
  unsigned round = 0;
};

struct Coroutine {
  std::vector<char> stack = std::vector<char>(128 << 10);
  std::jmp_buf resume;
  // What it waits for, if anything.
  const Meeting* meeting = nullptr;
  unsigned round = 0;
  bool done = false;
};

std::vector<Coroutine> coroutines;
std::jmp_buf scheduler;
Meeting block_meeting;
std::array<Meeting, most_threads / warp_size> warp_meetings;
alignas(8) char slots[2][most_threads][32];
void (*current_kernel)(void**);
void** current_parameters;

[[gnu::noinline]] void pause() {
  if (_setjmp(coroutines[current].resume) == 0) _longjmp(scheduler, 1);
}

void meet(Meeting& meeting, int expected) {
  coroutines[current].meeting = &meeting;
  coroutines[current].round = meeting.round;
  if (++meeting.arrived == expected) meeting = {0, meeting.round + 1};
  pause();
}

void live() {
  while (true) {
    pause();
    current_kernel(current_parameters);
    coroutines[current].done = true;
  }
}

[[gnu::noinline]] void start(Coroutine& coroutine) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {coroutine.stack.data(), 0, coroutine.stack.size()};
  makecontext(&context, live, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

[[gnu::noinline]] void resume(Coroutine& coroutine) {
  coroutine.meeting = nullptr;
  if (_setjmp(scheduler) == 0) _longjmp(coroutine.resume, 1);
}

[[noreturn]] void report(const char* fault) {
  std::fprintf(stderr, "Emulated kernel: %s\n", fault);
  std::abort();
}

Coordinates coordinates_of(unsigned number, Coordinates size) {
  if (number < size.x) return {number, 0, 0};
  return {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

// Alternate blocks take their threads in opposite orders, which shows up a missing barrier.
void run_block(bool backward) {
  for (Coroutine& coroutine : coroutines) coroutine.done = false;
  for (int left = threads; left > 0;) {
    bool moved = false;
    for (int i = 0; i < threads; ++i) {
      Coroutine& coroutine = coroutines[current = backward ? threads - 1 - i : i];
      if (coroutine.done ||
          (coroutine.meeting != nullptr && coroutine.meeting->round == coroutine.round))
        continue;
      thread = coordinates_of(current, block_size);
      resume(coroutine);
      moved = true;
      left -= coroutine.done ? 1 : 0;
    }
    if (!moved) report("some threads never reach a barrier");
  }
}

}  // namespace

void meet_block() { meet(block_meeting, threads); }

const char* meet_warp(const void* mine, int bytes) {
  Meeting& meeting = warp_meetings[current / warp_size];
  auto& side = slots[meeting.round % 2];
  std::memcpy(side[current], mine, bytes);
  meet(meeting, warp_size);
  return side[current / warp_size * warp_size];
}

void run_blocks(void (*kernel)(void**), void** parameters, const unsigned* grid,
                const unsigned* size, unsigned shared_bytes) {
  grid_size = {grid[0], grid[1], grid[2]};
  block_size = {size[0], size[1], size[2]};
  threads = static_cast<int>(size[0] * size[1] * size[2]);
  coroutines.reserve(most_threads);
  for (current = coroutines.size(); current < static_cast<unsigned>(threads); ++current)
    start(coroutines.emplace_back());
  current_kernel = kernel;
  current_parameters = parameters;
  constexpr unsigned guard = 1024;
  static unsigned turn = 0;
  for (unsigned number = grid[0] * grid[1] * grid[2]; number-- > 0;) {
    block = coordinates_of(number, grid_size);
    // These bytes make NaNs.
    std::memset(shared_memory, 0xff, shared_bytes + guard);
    run_block(++turn % 2 == 0);
    for (unsigned i = 0; i < guard; ++i) {
      if (shared_memory[shared_bytes + i] != '\xff') report("a write beyond shared memory");
    }
  }
}

}  // namespace emulated
