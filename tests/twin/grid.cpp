#include "twin/grid.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <mutex>
#include <random>
#include <utility>

#include "base/dtype.hpp"

namespace twin {
namespace {

constexpr std::size_t stack_bytes = 96 << 10;
/// Rounds in which every running fiber only spun, before that counts as a deadlock.
constexpr int most_idle_rounds = 200;

struct Barrier {
  int arrived = 0;
  int generation = 0;
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

struct Warp {
  Barrier barrier;
  /// Two exchanges in a row use different halves, so that one barrier serves each.
  std::array<std::array<unsigned, std::size_t{6} * 32>, 2> values{};
};

struct Block {
  int index;
  std::vector<char> shared;
  std::vector<Warp> warps;
  Barrier barrier{};
  std::array<Barrier, 2> warpgroups{};
};

struct Fiber {
  ucontext_t context{};
  Block* block = nullptr;
  int thread = 0;
  bool finished = false;
  const Barrier* blocked_on = nullptr;
  int generation = 0;
  std::vector<Copy> open_copies;
  std::deque<std::vector<Copy>> committed;
};

/// The blocks that are resident together.
struct Wave {
  Entry entry;
  const void* arguments;
  int threads;
  std::vector<Block> blocks{};
  std::vector<Fiber> fibers{};
  ucontext_t scheduler{};
  Fiber* current = nullptr;
  std::size_t arrivals = 0;
  bool progressed = false;
  const char* fault = nullptr;
};

Wave* wave =
    nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): kernels call back without a context.

Fiber& self() { return *wave->current; }
void yield() { swapcontext(&self().context, &wave->scheduler); }

void fault(const char* message) {
  wave->fault = message;
  yield();
}

void meet(Barrier& barrier, int count) {
  wave->progressed = true;
  self().blocked_on = &barrier;
  self().generation = barrier.generation;
  if (++barrier.arrived == count) barrier = {0, barrier.generation + 1};
  yield();
}

const unsigned* exchange(const unsigned* words, int count) {
  Warp& warp = self().block->warps[self().thread / 32];
  auto& values = warp.values.at(warp.barrier.generation % 2);
  std::copy_n(words, count, &values.at(static_cast<std::size_t>(self().thread % 32) * count));
  meet(warp.barrier, 32);
  return values.data();
}

void copy_async(void* to, const void* from, int bytes) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % bytes != 0)
    fault("a misaligned copy");
  std::memset(to, 0xff, bytes);
  self().open_copies.push_back({to, from, bytes});
}

void wait_copies(int pending) {
  for (auto& groups = self().committed; std::ssize(groups) > pending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) std::memcpy(copy.to, copy.from, copy.bytes);
  }
}

void await_arrivals(bool grid) {
  while (wave->arrivals < (grid ? wave->blocks.size() : wave->fibers.size())) yield();
}

constexpr Machine machine{
    [] { return self().thread; },
    [] { return self().block->index; },
    [](int rank) { return (rank < 0 ? *self().block : wave->blocks.at(rank)).shared.data(); },
    [] { meet(self().block->barrier, wave->threads); },
    [] { meet(self().block->warpgroups.at(self().thread / 128), 128); },
    exchange,
    yield,
    [] { wave->progressed = true; },
    copy_async,
    [] { self().committed.push_back(std::exchange(self().open_copies, {})); },
    wait_copies,
    [](bool /*grid*/) { ++wave->arrivals; },
    await_arrivals,
    fault,
};

void fiber_main() {
  wave->entry(&machine, wave->arguments);
  self().finished = wave->progressed = true;
  yield();
}

void* stack_for(std::size_t fiber) {
  static std::vector<void*> stacks;
  while (stacks.size() <= fiber)
    stacks.push_back(
        mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  return stacks[fiber];
}

void start(Fiber& fiber, void* stack) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {stack, 0, stack_bytes};
  makecontext(&fiber.context, fiber_main, 0);
  // AddressSanitizer would otherwise wipe its record of the whole stack at every switch.
  fiber.context.uc_stack = {};
}

void run_wave(std::mt19937& random) {
  std::vector<Fiber*> order;
  for (Fiber& fiber : wave->fibers) {
    fiber.block = &wave->blocks[order.size() / wave->threads];
    fiber.thread = static_cast<int>(order.size()) % wave->threads;
    start(fiber, stack_for(order.size()));
    order.push_back(&fiber);
  }
  std::ranges::shuffle(order, random);
  for (int idle_rounds = 0; !order.empty(); idle_rounds = wave->progressed ? 0 : idle_rounds + 1) {
    if (idle_rounds == most_idle_rounds) throw std::runtime_error("the kernel deadlocks");
    wave->progressed = false;
    // Letting some warps sit a round out lets the others run ahead, as a missing barrier would.
    const std::uint32_t resting = random() & random();
    for (Fiber* fiber : order) {
      const bool is_blocked = fiber->blocked_on != nullptr && fiber->blocked_on->generation == fiber->generation;
      if (is_blocked || (resting >> (fiber - wave->fibers.data()) / 32 % 32 & 1) != 0) continue;
      wave->current = fiber;
      fiber->blocked_on = nullptr;
      swapcontext(&wave->scheduler, &fiber->context);
      if (wave->fault != nullptr) throw std::runtime_error(wave->fault);
    }
    std::erase_if(order, [](const Fiber* fiber) { return fiber->finished; });
  }
}

}  // namespace

void run_grid(Entry entry, const void* arguments, std::int64_t blocks, const normrun::cuda::KernelShape& shape,
              unsigned seed) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::mt19937 random(seed);
  const int resident = shape.cooperative ? static_cast<int>(blocks) : shape.cluster_size;
  for (int first = 0; first < blocks; first += resident) {
    Wave current{entry, arguments, shape.threads};
    for (int index = first; index < first + resident; ++index) {
      current.blocks.push_back(
          {index, std::vector<char>(shape.shared_bytes, '\xff'), std::vector<Warp>(shape.threads / 32)});
    }
    current.fibers.resize(current.blocks.size() * shape.threads);
    wave = &current;
    run_wave(random);
    wave = nullptr;
  }
}

}  // namespace twin

extern "C" __attribute__((visibility("default"))) float twin_widen_float16(unsigned short code) {
  return static_cast<float>(normrun::load_element(normrun::DType::float16, &code, 0));
}

extern "C" __attribute__((visibility("default"))) unsigned short twin_narrow(float value, bool brain) {
  unsigned short code = 0;
  normrun::store_element(brain ? normrun::DType::bfloat16 : normrun::DType::float16, &code, 0, value);
  return code;
}
