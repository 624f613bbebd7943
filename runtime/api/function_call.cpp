// The runs of a function's call, on a pool of executors.
#include <mutex>
#include <thread>

#include "api/host_workspaces.hpp"
#include "api/internals.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {

class Function::Call::State {
 public:
  State(Plan given_plan, const std::map<std::string, std::int64_t>& sizes_by_name, std::span<const ArrayView> given,
        std::shared_ptr<HostWorkspaces> workspaces)
      : plan(std::move(given_plan)),
        sizes(map_to_vector(Internals::state_of(plan).program().symbols,
                            [&](const Symbol& symbol) { return sizes_by_name.at(symbol.name); })),
        host_workspaces_(is_gpu(plan.device()) ? nullptr : std::move(workspaces)) {
    for (const ArrayView& array : given) add_argument(plan.slot(array.name));
    for (const Slot slot : plan.outputs()) {
      if (tensor(slot).updates || std::ranges::count(arguments_, slot, &Argument::slot) != 0) continue;
      add_argument(slot);
      results.push_back(tensor(slot));
    }
    // The first run may be inside a capture, where an executor's streams and handles could not be made.
    idle_.push_back(make_runner({}));
  }

  TensorInfo tensor(Slot slot) const { return Internals::state_of(plan).tensor(slot, sizes); }

  void run(std::span<const void* const> memory, void* stream, void* workspace) {
    if (memory.size() != arguments_.size())
      refuse("memory", "it has {} addresses, and the call takes {}", memory.size(), arguments_.size());
    if (workspace != nullptr || plan.workspace_bytes() == 0) return run_on(Queue{}, memory, stream, workspace);
    if (!host_workspaces_) return run_on(Queue{std::this_thread::get_id(), stream}, memory, stream, nullptr);
    HostWorkspaces::Block block =
        host_workspaces_->take(*Internals::state_of(plan).prepared->device, plan.workspace_bytes());
    run_on(Queue{}, memory, stream, block.memory.get());
    host_workspaces_->give_back(std::move(block));
  }

  const Plan plan;
  const Extents sizes;
  std::vector<TensorInfo> results;

 private:
  struct Argument {
    enum class Kind { array, real, integer };
    Slot slot;
    Kind kind;
  };
  /// Runs that follow each other on the device, and so may share a workspace. The per-thread stream of CUDA has one
  /// handle for all threads, so the stream alone would not tell.
  using Queue = std::pair<std::thread::id, void*>;
  struct Runner {
    Executor executor;
    /// The queue that its own workspace serves. Empty if it has none.
    Queue queue;
  };

  void run_on(const Queue& queue, std::span<const void* const> memory, void* stream, void* workspace) {
    Runner runner = take_runner(queue);
    for (std::size_t index = 0; index < memory.size(); ++index) pass(runner.executor, arguments_[index], memory[index]);
    runner.executor.execute(stream, workspace);
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(runner));
  }

  void add_argument(Slot slot) {
    using enum Argument::Kind;
    const TensorInfo info = tensor(slot);
    arguments_.push_back({slot, !info.host ? array : is_integer(info.dtype) ? integer : real});
  }

  void pass(Executor& executor, const Argument& argument, const void* data) const {
    if (argument.kind == Argument::Kind::array) return executor.bind(argument.slot, data);
    if (data == nullptr) refuse("input " + quote(tensor(argument.slot).name), "its value's address is null");
    const Number value = load_number(argument.kind == Argument::Kind::real ? DType::float64 : DType::int64, data, 0);
    value.is_real() ? executor.set(argument.slot, value.real()) : executor.set(argument.slot, value.integer());
  }

  Runner make_runner(const Queue& queue) const {
    Executor executor(plan, queue == Queue{} ? Workspace::given_by_caller : Workspace::owned);
    for (int symbol = 0; symbol < count_of(sizes); ++symbol) executor.resize(SymbolSlot{symbol}, sizes[symbol]);
    return {std::move(executor), queue};
  }

  Runner take_runner(const Queue& queue) {
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(idle_, queue, &Runner::queue);
    if (found == idle_.end()) {
      lock.unlock();
      return make_runner(queue);
    }
    Runner runner = std::move(*found);
    idle_.erase(found);
    return runner;
  }

  /// Null for a GPU, whose runs go on after they return.
  const std::shared_ptr<HostWorkspaces> host_workspaces_;
  std::vector<Argument> arguments_;
  std::mutex mutex_;
  std::vector<Runner> idle_;
};

Function::Call Internals::call_of(const Plan& plan, const std::map<std::string, std::int64_t>& sizes,
                                  std::span<const ArrayView> given, std::shared_ptr<HostWorkspaces> workspaces) {
  return Function::Call(std::make_shared<Function::Call::State>(plan, sizes, given, std::move(workspaces)));
}

const Plan& Function::Call::plan() const { return state_->plan; }
TensorInfo Function::Call::tensor(std::string_view name) const { return state_->tensor(state_->plan.slot(name)); }
const std::vector<TensorInfo>& Function::Call::results() const { return state_->results; }

void Function::Call::run(std::span<const void* const> memory, void* stream, void* workspace) const {
  state_->run(memory, stream, workspace);
}

}  // namespace normrun
