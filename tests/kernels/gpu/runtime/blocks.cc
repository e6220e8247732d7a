// Each thread of a block is a fiber. A wave runs alone until all its threads are at a barrier or
// done, which is the most unfair order that hardware may take. Waves of 64, and their blocks, go
// backwards, so a missing barrier shows with one width or the other.
#include "tests/kernels/gpu/runtime/blocks.h"

#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "kernels/gpu/vendor/kernel.h"

namespace tensormill::gpu {
namespace emulated {

int thread_index = 0;

void Abort(const char* why) {
  std::fprintf(stderr, "testgpu: %s in thread %d\n", why, thread_index);
  std::abort();
}

namespace {

enum class State : uint8_t { kReady, kAtShuffle, kAtBarrier, kDone };

using Context = std::array<void*, 5>;

struct Fiber {
  Context context;
  State state;
  int mask;  // of the shuffle that it waits at
  uint32_t offered;
  uint32_t received;
};

Context scheduler;
std::array<Fiber, kBlockThreads> fibers;
const std::function<void(int64_t)>* current_body = nullptr;
int64_t current_block = 0;

// swapcontext makes a system call each time, so it only starts the fibers.
__attribute__((noinline)) void Jump(Context& to) { __builtin_longjmp(to.data(), 1); }

// Functions that switch are called through volatile pointers. A caller that could see into one
// would trust it to leave registers and globals alone.
void (*volatile switch_fibers)(Context&, Context&) = [](Context& from, Context& to) {
  if (__builtin_setjmp(from.data()) == 0) Jump(to);
};

void Pause(State state) {
  fibers[thread_index].state = state;
  switch_fibers(fibers[thread_index].context, scheduler);
}

[[noreturn]] void FiberMain() {
  for (;;) {
    Pause(State::kDone);
    (*current_body)(current_block);
  }
}

void (*volatile start_fiber)(char*, size_t) = [](char* stack, size_t bytes) {
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = stack, .ss_size = bytes};
  start.uc_link = nullptr;
  makecontext(&start, FiberMain, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&start);
};

bool StartFibers() {
  // The odd size keeps the stacks' tops from sharing a few sets of the cache.
  alignas(64) static char stacks[kBlockThreads][(32 << 10) + 320];
  for (thread_index = 0; thread_index < kBlockThreads; ++thread_index) {
    start_fiber(stacks[thread_index], sizeof(stacks[0]));
  }
  return true;
}

// Says whether the group was at a shuffle.
bool CompleteShuffle(Fiber* group) {
  const auto waiting = std::count_if(group, group + kGroupLanes, [](const Fiber& fiber) {
    return fiber.state == State::kAtShuffle;
  });
  if (waiting == 0) return false;
  if (waiting < kGroupLanes) Abort("only part of a group reached a shuffle");
  for (int lane = 0; lane < kGroupLanes; ++lane) {
    if (group[lane].mask != group[0].mask || group[0].mask >= kGroupLanes) Abort("a bad shuffle");
    group[lane].received = group[lane ^ group[0].mask].offered;
    group[lane].state = State::kReady;
  }
  return true;
}

void RunWave(int first, int wave) {
  for (bool shuffled = true; shuffled;) {
    for (thread_index = first; thread_index < first + wave; ++thread_index) {
      Fiber& fiber = fibers[thread_index];
      if (fiber.state == State::kReady) switch_fibers(scheduler, fiber.context);
    }
    shuffled = false;
    for (int group = first; group < first + wave; group += kGroupLanes) {
      shuffled |= CompleteShuffle(&fibers[group]);
    }
  }
}

void RunBlock(int wave) {
  for (;;) {
    for (Fiber& fiber : fibers) fiber.state = State::kReady;
    for (int first = 0; first < kBlockThreads; first += wave) {
      RunWave(wave == kGroupLanes ? first : kBlockThreads - wave - first, wave);
    }
    for (const Fiber& fiber : fibers) {
      if (fiber.state != fibers[0].state) Abort("only part of a block reached a barrier");
    }
    if (fibers[0].state == State::kDone) return;
  }
}

}  // namespace

void RunBlocks(int64_t first_block, int blocks, int wave,
               const std::function<void(int64_t)>& body) {
  [[maybe_unused]] static const bool started = StartFibers();
  current_body = &body;
  for (int i = 0; i < blocks; ++i) {
    current_block = first_block + (wave == kGroupLanes ? i : blocks - 1 - i);
    RunBlock(wave);
  }
}

}  // namespace emulated

void SyncBlock() { emulated::Pause(emulated::State::kAtBarrier); }

uint32_t ShuffleXor(uint32_t value, int mask) {
  emulated::Fiber& fiber = emulated::fibers[ThreadIndex()];
  fiber.offered = value;
  fiber.mask = mask;
  emulated::Pause(emulated::State::kAtShuffle);
  return fiber.received;
}

}  // namespace tensormill::gpu
