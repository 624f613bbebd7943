// The hot path. Once a launcher is made, a run allocates nothing and waits for nothing.
#include <bit>

#include "base/algorithms.hpp"
#include "cuda/loaded.hpp"

namespace normrun::cuda {
namespace {

/// The fields of the kernel headers' `Geometry`, which opens every kernel's arguments.
enum GeometryWord { batches, length, columns, team_size, teams, stagger, staggered_teams, mailboxes, geometry_words };

class Launcher final : public Runner {
 public:
  explicit Launcher(const Loaded& loaded)
      : loaded_(loaded),
        blueprint_(loaded.blueprint),
        card_(*loaded.card),
        sizes_(blueprint_.symbol_count, -1),
        states_(blueprint_.operations.size()),
        streams_(blueprint_.timeline.streams) {
    const std::vector<Step>& steps = blueprint_.timeline.steps;
    std::vector<int> tails(streams_.size(), -1);
    for (int index = 0; index < count_of(steps); ++index) {
      prepare(blueprint_.operations[index], states_[index]);
      states_[index].opens_stream = steps[index].stream != 0 && tails[steps[index].stream] < 0;
      tails[steps[index].stream] = index;
      for (const int awaited : steps[index].waits) announce(awaited);
    }
    for (std::size_t stream = 1; stream < streams_.size(); ++stream) {
      streams_[stream] = card_.create_stream();
      announce(joins_.emplace_back(tails[stream]));
    }
    if (!joins_.empty()) fork_ = card_.create_event(false);
  }

  void run(const Call& call) override {
    run_with(call, [](int /*launch*/, bool /*finished*/, void* /*stream*/) {});
  }

  std::vector<Interval> trace(const Call& call) override {
    const CardScope scope(card_);
    const auto marks =
        map_to_vector(indices(0, 2 * count_of(states_) + 1), [&](int) { return card_.create_event(true); });
    card_.record(marks.back().get(), call.stream);
    run_with(call, [&](int launch, bool finished, void* stream) {
      card_.record(marks[2 * launch + (finished ? 1 : 0)].get(), stream);
    });
    const auto time_of = [&](int mark) { return card_.microseconds_between(marks.back().get(), marks[mark].get()); };
    return map_to_vector(indices(0, count_of(states_)), [&](int launch) {
      return Interval{time_of(2 * launch), time_of(2 * launch + 1)};
    });
  }

 private:
  struct State {
    std::vector<std::uint64_t> words;
    int variant = 0;
    std::int64_t blocks = 0;
    std::unique_ptr<Multiplier> multiplier;
    bool opens_stream = false;
    /// Recorded after it, if another stream waits for it.
    Handle done;
  };

  void prepare(const Operation& operation, State& state) const {
    for (const Variant& variant : variants_of(operation))
      state.words.resize(std::max(state.words.size(), geometry_words + variant.source.arguments.size()));
    if (const Product* product = product_of(operation))
      state.multiplier = card_.make_multiplier(*product, loaded_.largest_sizes);
  }

  void announce(int launch) {
    if (!states_[launch].done) states_[launch].done = card_.create_event(false);
  }

  template <class Mark>
  void run_with(const Call& call, Mark mark) {
    const CardScope scope(card_, "normrun execute");
    if (!is_sized_ || !std::equal(call.sizes.begin(), call.sizes.end(), sizes_.begin())) resize(call.sizes);
    if (fork_) card_.record(fork_.get(), call.stream);
    for (int index = 0; index < count_of(states_); ++index) {
      const Step& step = blueprint_.timeline.steps[index];
      State& state = states_[index];
      void* const stream = step.stream == 0 ? call.stream : streams_[step.stream].get();
      if (state.opens_stream) card_.wait(stream, fork_.get());
      for (const int awaited : step.waits) card_.wait(stream, states_[awaited].done.get());
      mark(index, false, stream);
      start(index, call, stream, !state.opens_stream && step.waits.empty());
      mark(index, true, stream);
      if (state.done) card_.record(state.done.get(), stream);
    }
    for (const int tail : joins_) card_.wait(call.stream, states_[tail].done.get());
  }

  void start(int index, const Call& call, void* stream, bool overlaps) {
    const Operation& operation = blueprint_.operations[index];
    State& state = states_[index];
    if (const auto* work = std::get_if<LibraryCall>(&operation.work)) {
      const auto address = [&](int buffer) { return blueprint_.address_of(buffer, call, loaded_.constants); };
      return run_call(*work, state.multiplier.get(), call, stream, address, operation.scratch);
    }
    const LoadedVariant& builds = loaded_.kernels[index][state.variant];
    const Kernel& kernel = fill_arguments(operation, state, call) ? *builds.wide : *builds.narrow;
    kernel.launch(state.blocks, state.words, stream, overlaps);
  }

  void resize(SymbolValues sizes) {
    std::ranges::copy(sizes, sizes_.begin());
    for (int index = 0; index < count_of(states_); ++index) {
      if (!std::holds_alternative<Launch>(blueprint_.operations[index].work)) continue;
      const auto& launch = std::get<Launch>(blueprint_.operations[index].work);
      State& state = states_[index];
      state.variant = launch.variant_for(sizes_);
      const Grid grid = grid_for(launch.variants[state.variant].tiling, launch.load, sizes_,
                                 loaded_.kernels[index][state.variant].capacity, launch.most_teams);
      if (launch.partial_count) sizes_[*launch.partial_count] = grid.teams;
      state.blocks = grid.blocks;
      state.words[batches] = grid.batches;
      state.words[length] = grid.length;
      state.words[columns] = grid.columns;
      state.words[team_size] = grid.team_size;
      state.words[teams] = grid.teams;
      state.words[stagger] = card_.target().cycles_to_move(grid.stagger_bytes);
      state.words[staggered_teams] = grid.resident_teams;
    }
    is_sized_ = true;
  }

  std::uint64_t address_of(int buffer, const Call& call) const {
    return std::bit_cast<std::uint64_t>(blueprint_.address_of(buffer, call, loaded_.constants));
  }

  /// Returns whether all pointers suit the wide build.
  bool fill_arguments(const Operation& operation, State& state, const Call& call) const {
    if (operation.scratch >= 0) state.words[mailboxes] = address_of(operation.scratch, call);
    std::uint64_t misaligned = 0;
    auto word = state.words.begin() + geometry_words;
    for (const KernelArgument& argument : variants_of(operation)[state.variant].source.arguments) {
      switch (argument.kind) {
        case KernelArgument::Kind::buffer: *word = address_of(argument.index, call); break;
        case KernelArgument::Kind::host_scalar:
          *word = std::bit_cast<std::uint64_t>(call.scalars[argument.index]);
          break;
        case KernelArgument::Kind::size: *word = argument.size.value(sizes_); break;
      }
      misaligned |= *word++ & (argument.alignment - 1);
    }
    return misaligned == 0;
  }

  const Loaded& loaded_;
  const Blueprint& blueprint_;
  const Card& card_;
  /// The call's sizes, then the partial counts that follow from them.
  Extents sizes_;
  bool is_sized_ = false;
  std::vector<State> states_;
  /// The first stands for the caller's, and is empty.
  std::vector<Handle> streams_;
  Handle fork_;
  /// The last launch of each side stream.
  std::vector<int> joins_;
};

}  // namespace

std::unique_ptr<Runner> make_launcher(const Loaded& loaded) { return std::make_unique<Launcher>(loaded); }

}  // namespace normrun::cuda
