// The hot path. Once a launcher is made, a run allocates nothing and waits for nothing.
#include <bit>
#include <cstring>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/launcher.hpp"
#include "cuda/schedule/launch_grid.hpp"

namespace normrun::cuda {
namespace {

constexpr std::size_t params_words = sizeof(LaunchParams) / sizeof(std::uint64_t);
constexpr std::size_t tensor_map_words = tensor_map_bytes / sizeof(std::uint64_t);

class Launcher final : public Runner {
 public:
  explicit Launcher(const LoadedPlan& loaded)
      : loaded_(loaded),
        plan_(loaded.plan),
        gpu_(*loaded.gpu),
        sizes_(plan_.symbol_count, -1),
        states_(plan_.operations.size()),
        streams_(plan_.assignment.streams) {
    const std::vector<Step>& steps = plan_.assignment.steps;
    std::vector<int> tails(streams_.size(), -1);
    for (int index = 0; index < count_of(steps); ++index) {
      prepare(plan_.operations[index], states_[index]);
      states_[index].opens_stream = steps[index].stream != 0 && tails[steps[index].stream] < 0;
      tails[steps[index].stream] = index;
      for (const int awaited : steps[index].waits) announce(awaited);
    }
    for (std::size_t stream = 1; stream < streams_.size(); ++stream) {
      streams_[stream] = gpu_.create_stream();
      announce(joins_.emplace_back(tails[stream]));
    }
    if (!joins_.empty()) fork_ = gpu_.create_event(false);
    minds_green_contexts_ = fork_ || std::ranges::any_of(plan_.operations, [](const Operation& operation) {
                              return std::ranges::any_of(variants_of(operation), [](const Variant& variant) {
                                return variant.shape.cooperative;
                              });
                            });
  }

  void prepare_for_unaligned() override {
    if (unaligned_kernels_ == nullptr) unaligned_kernels_ = &loaded_.unaligned_kernels();
  }

  void run(const Call& call) override {
    run_with(call, [](int /*launch*/, bool /*finished*/, void* /*stream*/) {});
  }

  std::vector<Interval> trace(const Call& call) override {
    const GpuScope scope(gpu_);
    const auto marks =
        map_to_vector(indices(0, 2 * count_of(states_) + 1), [&](int) { return gpu_.create_event(true); });
    gpu_.record(marks.back().get(), call.stream);
    run_with(call, [&](int launch, bool finished, void* stream) {
      gpu_.record(marks[2 * launch + (finished ? 1 : 0)].get(), stream);
    });
    const auto time_of = [&](int mark) { return gpu_.microseconds_between(marks.back().get(), marks[mark].get()); };
    return map_to_vector(indices(0, count_of(states_)), [&](int launch) {
      return Interval{time_of(2 * launch), time_of(2 * launch + 1)};
    });
  }

 private:
  struct State {
    /// One for each region of the launch.
    std::vector<LaunchParams> params;
    /// The kernel's arguments.
    std::vector<std::uint64_t> words;
    int variant = 0;
    std::int64_t blocks = 0;
    std::unique_ptr<GemmRunner> gemm_runner;
    bool opens_stream = false;
    /// Recorded after it, if another stream waits for it.
    Handle done;
  };

  void prepare(const Operation& operation, State& state) const {
    for (const Variant& variant : variants_of(operation)) {
      state.params.resize(variant.schedules.size());
      const auto maps =
          std::ranges::count(variant.source.arguments, KernelArgument::Kind::tensor_map, &KernelArgument::kind);
      // A tensor map's alignment also pads the end of the arguments, by less than its own size.
      const std::size_t map_words = maps == 0 ? 0 : (maps + 1) * tensor_map_words;
      state.words.resize(std::max(state.words.size(),
                                  state.params.size() * params_words + map_words + variant.source.arguments.size()));
    }
    if (const Gemm* gemm = gemm_of(operation))
      state.gemm_runner = gpu_.make_gemm_runner(*gemm, loaded_.largest_sizes, plan_.target.sm_limit());
  }

  void announce(int launch) {
    if (!states_[launch].done) states_[launch].done = gpu_.create_event(false);
  }

  template <class Mark>
  void run_with(const Call& call, Mark mark) {
    const GpuScope scope(gpu_, "normrun execute", Context::callers);
    const int sms = minds_green_contexts_ ? gpu_.green_context_sms(call.stream) : 0;
    if (!is_sized_ || sms != green_sms_ || !std::equal(call.sizes.begin(), call.sizes.end(), sizes_.begin()))
      resize(call.sizes, sms);
    // Side streams would leave a green context.
    sms != 0 || is_forked_into_capture(call.stream) ? start_in_order(call, mark) : start_on_streams(call, mark);
  }

  /// Side streams that a capture has taken in stay in it until it ends. A run on another stream must not use them.
  bool is_forked_into_capture(void* stream) const {
    return fork_ && stream != forked_stream_ && gpu_.is_capturing(streams_[1].get());
  }

  template <class Mark>
  void start_in_order(const Call& call, Mark mark) {
    for (int index = 0; index < count_of(states_); ++index) {
      mark(index, false, call.stream);
      start(index, call, call.stream, true);
      mark(index, true, call.stream);
    }
  }

  template <class Mark>
  void start_on_streams(const Call& call, Mark mark) {
    if (fork_) gpu_.record(fork_.get(), forked_stream_ = call.stream);
    for (int index = 0; index < count_of(states_); ++index) {
      const Step& step = plan_.assignment.steps[index];
      State& state = states_[index];
      void* const stream = step.stream == 0 ? call.stream : streams_[step.stream].get();
      if (state.opens_stream) gpu_.wait(stream, fork_.get());
      for (const int awaited : step.waits) gpu_.wait(stream, states_[awaited].done.get());
      mark(index, false, stream);
      start(index, call, stream, !state.opens_stream && step.waits.empty());
      mark(index, true, stream);
      if (state.done) gpu_.record(state.done.get(), stream);
    }
    for (const int tail : joins_) gpu_.wait(call.stream, states_[tail].done.get());
  }

  void start(int index, const Call& call, void* stream, bool overlaps) {
    const Operation& operation = plan_.operations[index];
    State& state = states_[index];
    if (const auto* work = std::get_if<LibraryCall>(&operation.work)) {
      const auto address = [&](int buffer) { return plan_.address_of(buffer, call, loaded_.constants); };
      return run_call(*work, state.gemm_runner.get(), call, stream, address, operation.scratch);
    }
    if (std::holds_alternative<KernelChain>(operation.work)) return start_chain(index, call, stream, overlaps);
    if (operation.scratch >= 0)
      state.params[0].mailboxes = plan_.address_of(operation.scratch, call, loaded_.constants);
    for (LaunchParams& params : state.params) params.overlap = states_.size() == 1 ? call.overlap : Overlap::none;
    std::memcpy(state.words.data(), state.params.data(), sizeof(LaunchParams));
    const bool is_aligned = fill_arguments(variants_of(operation)[state.variant].source, state, params_words, call);
    const Kernel& kernel = *(is_aligned ? loaded_.kernels : *unaligned_kernels_)[index][state.variant];
    kernel.launch(state.blocks, state.words, stream, overlaps);
  }

  void start_chain(int index, const Call& call, void* stream, bool overlaps) {
    const auto& chain = std::get<KernelChain>(plan_.operations[index].work);
    for (int link = 0; link < count_of(chain.kernels); ++link) {
      const bool is_aligned = fill_arguments(chain.kernels[link].source, states_[index], 0, call);
      const std::int64_t blocks = divide_up(chain.threads[link].value(sizes_), chain.kernels[link].shape.threads);
      (is_aligned ? loaded_.kernels : *unaligned_kernels_)[index][link]->launch(blocks, states_[index].words, stream,
                                                                                overlaps || link > 0);
    }
  }

  /// All blocks of a cooperative launch must be resident at once, on the SMs of its green context.
  std::int64_t cooperative_capacity(const Schedule& schedule) const {
    const std::int64_t capacity = std::int64_t{green_sms_} * schedule.blocks_per_sm;
    if (capacity < schedule.cooperation.size) {
      fail("green context", "its {0} SMs cannot hold a team of {1} blocks; compile the plan in it, or with sms = {0}",
           green_sms_, schedule.cooperation.size);
    }
    return capacity;
  }

  void resize(SymbolValues sizes, int green_sms) {
    is_sized_ = false;
    green_sms_ = green_sms;
    std::ranges::copy(sizes, sizes_.begin());
    for (int index = 0; index < count_of(states_); ++index) {
      if (!std::holds_alternative<Launch>(plan_.operations[index].work)) continue;
      const auto& launch = std::get<Launch>(plan_.operations[index].work);
      State& state = states_[index];
      state.variant = launch.variant_for(sizes_);
      const Variant& variant = launch.variants[state.variant];
      state.blocks = 0;
      // The leader comes first, so that its blocks spread evenly over the SMs if they are persistent.
      for (int part = 0; part < count_of(state.params); ++part) {
        const Schedule& schedule = variant.schedules[part];
        // Launch bounds give the unaligned build the same occupancy, so both builds get the same grid.
        std::int64_t capacity = std::min(capacity_of(schedule, launch.workloads[part], plan_.target),
                                         loaded_.kernels[index][state.variant]->capacity());
        if (green_sms != 0 && variant.shape.cooperative) capacity = std::min(capacity, cooperative_capacity(schedule));
        const LaunchGrid grid = grid_for(schedule, launch.workloads[part], sizes_, capacity, launch.max_teams);
        if (launch.partial_count) sizes_[*launch.partial_count] = grid.teams;
        state.params[part] = {grid.batches,        grid.length, grid.columns,
                              grid.team_size,      grid.teams,  gpu_.target().cycles_to_move(grid.stagger_bytes),
                              grid.resident_teams, nullptr,     static_cast<int>(state.blocks),
                              Overlap::none};
        state.blocks += grid.blocks;
      }
    }
    is_sized_ = true;
  }

  std::uint64_t address_of(int buffer, const Call& call) const {
    return std::bit_cast<std::uint64_t>(plan_.address_of(buffer, call, loaded_.constants));
  }

  /// Writes the arguments from the word `first` on. Returns whether all pointers suit the aligned build.
  bool fill_arguments(const KernelSource& source, State& state, std::size_t first, const Call& call) const {
    std::uint64_t misaligned = 0;
    std::uint64_t* word = state.words.data() + first;
    for (const KernelArgument& argument : source.arguments) {
      switch (argument.kind) {
        case KernelArgument::Kind::buffer: *word = address_of(argument.index, call); break;
        case KernelArgument::Kind::host_real:
          *word = std::bit_cast<std::uint64_t>(call.scalars[argument.index].real());
          break;
        case KernelArgument::Kind::host_integer: *word = call.scalars[argument.index].integer(); break;
        case KernelArgument::Kind::size: *word = argument.size.value(sizes_); break;
        case KernelArgument::Kind::launch_params:
          std::memcpy(word, &state.params[argument.index], sizeof(LaunchParams));
          word += params_words - 1;
          break;
        case KernelArgument::Kind::tensor_map:
          // The unaligned build does without the map.
          if (address_of(argument.index, call) % vector_alignment == 0)
            gpu_.encode(argument.boxes, plan_.address_of(argument.index, call, loaded_.constants), sizes_, word);
          word += tensor_map_words - 1;
          break;
      }
      misaligned |= *word++ & (argument.alignment - 1);
    }
    return misaligned == 0;
  }

  const LoadedPlan& loaded_;
  const LaunchPlan& plan_;
  const Gpu& gpu_;
  const Kernels* unaligned_kernels_ = nullptr;
  /// The call's sizes, then the partial counts that follow from them.
  Extents sizes_;
  bool is_sized_ = false;
  /// Only side streams and cooperative launches need care in a green context, so other plans do not ask.
  bool minds_green_contexts_ = false;
  /// The SMs of the green context that the grids are sized for; 0 for none.
  int green_sms_ = 0;
  std::vector<State> states_;
  /// The first entry stands for the caller's stream, and is null.
  std::vector<Handle> streams_;
  Handle fork_;
  /// The caller's stream in the last run that used the side streams.
  void* forked_stream_ = nullptr;
  /// The last launch of each side stream.
  std::vector<int> joins_;
};

}  // namespace

std::unique_ptr<Runner> make_launcher(const LoadedPlan& loaded) { return std::make_unique<Launcher>(loaded); }

}  // namespace normrun::cuda
