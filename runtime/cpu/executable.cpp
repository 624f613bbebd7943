#include <spdlog/fmt/fmt.h>

#include <chrono>
#include <set>

#include "backend/stage_plan.hpp"
#include "base/algorithms.hpp"
#include "compiler/fusion/fuse.hpp"
#include "cpu/converted_weights.hpp"
#include "cpu/cpu.hpp"
#include "cpu/matmul.hpp"
#include "cpu/region_runner.hpp"
#include "cpu/repeats.hpp"

namespace normrun::cpu {
namespace {

struct TiledRegion {
  TiledRegion(const Region& region, SymbolValues largest) : program(region, largest), tiling(program, largest) {}

  TileProgram program;
  Tiling tiling;
};

/// A program as stages that run one after another.
struct CpuProgram {
  std::shared_ptr<const Processor> processor;
  std::vector<std::variant<TiledRegion, TiledPanels, LibraryCall>> stages{};
  /// By stage: its buffer of scratch memory in the workspace, or -1.
  std::vector<int> scratch{};
  StagePlan stage_plan{};
  std::vector<Allocation> constants{};
  WorkerCapacity capacity{};
  int symbol_count = 0;
  /// The most threads that any region can keep busy.
  int threads = 1;
};

class CpuRunner final : public Runner {
 public:
  explicit CpuRunner(const CpuProgram& compiled)
      : compiled_(compiled),
        sizes_(compiled.symbol_count, -1),
        regions_(compiled.stages.size()),
        panels_(regions_.size()),
        gemm_runners_(regions_.size()) {
    // The extra worker holds the scratch memory of a tile that all threads share.
    while (count_of(workers_) <= compiled.threads) workers_.emplace_back(compiled.capacity, *compiled.processor);
    for (std::size_t index = 0; index < regions_.size(); ++index) {
      if (const auto* tiled = std::get_if<TiledRegion>(&compiled.stages[index])) {
        regions_[index].emplace(tiled->program, tiled->tiling);
      } else if (const auto* panels = std::get_if<TiledPanels>(&compiled.stages[index])) {
        panels_[index].emplace(*panels);
      } else if (const auto* product = std::get_if<Gemm>(&std::get<LibraryCall>(compiled.stages[index]).work)) {
        gemm_runners_[index] = make_matmul(*product, compiled.processor->threads());
      }
    }
  }

  void run(const Call& call) override {
    resize(call.sizes);
    for (int index = 0; index < count_of(regions_); ++index) run_stage(index, call);
  }

  std::vector<Interval> trace(const Call& call) override {
    resize(call.sizes);
    const auto now = [start = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    };
    return map_to_vector(indices(0, count_of(regions_)), [&](int index) {
      const double start = now();
      run_stage(index, call);
      return Interval{start, now()};
    });
  }

 private:
  void resize(SymbolValues sizes) {
    if (std::exchange(is_sized_, true) && std::equal(sizes.begin(), sizes.end(), sizes_.begin())) return;
    std::ranges::copy(sizes, sizes_.begin());
    for (std::optional<RegionRunner>& region : regions_) {
      if (region) region->resize(sizes_);
    }
    for (std::optional<PanelRunner>& panels : panels_) {
      if (panels) panels->resize(sizes_);
    }
  }

  void run_stage(int index, const Call& call) {
    const auto address_of = [&](int buffer) {
      return compiled_.stage_plan.address_of(buffer, call, compiled_.constants);
    };
    if (regions_[index]) return regions_[index]->run(call, workers_, address_of);
    if (panels_[index]) return panels_[index]->run(call, workers_, address_of(compiled_.scratch[index]), address_of);
    const auto& work = std::get<LibraryCall>(compiled_.stages[index]);
    const auto* repeats = std::get_if<RepeatsCall>(&work.work);
    if (repeats == nullptr)
      return run_call(work, gemm_runners_[index].get(), call, nullptr, address_of, compiled_.scratch[index]);
    run_repeats(*repeats, call.sizes,
                {address_of(work.reads[0]), repeats->sums ? address_of(work.reads[1]) : nullptr, address_of(work.write),
                 address_of(compiled_.scratch[index])},
                compiled_.processor->threads());
  }

  const CpuProgram& compiled_;
  /// The call's sizes, then the partial counts that follow from them.
  Extents sizes_;
  bool is_sized_ = false;
  std::vector<Worker> workers_;
  /// By stage.
  std::vector<std::optional<RegionRunner>> regions_;
  std::vector<std::optional<PanelRunner>> panels_;
  std::vector<std::unique_ptr<GemmRunner>> gemm_runners_;
};

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(CpuProgram compiled) : compiled_(std::move(compiled)) {}

  const PlanSummary& summary() const override { return compiled_.stage_plan.summary; }
  std::int64_t scratch_bytes() const override { return compiled_.capacity.scratch_bytes * (compiled_.threads + 1); }
  std::unique_ptr<Runner> make_runner() const override { return std::make_unique<CpuRunner>(compiled_); }

 private:
  CpuProgram compiled_;
};

void add_panels(const WeightPanels& panels, const std::array<Stage, 2>& stages, SymbolValues largest,
                StagePlanner& planner, CpuProgram& compiled) {
  const auto& tiled =
      std::get<TiledPanels>(compiled.stages.emplace_back(TiledPanels(panels, largest, compiled.processor->threads())));
  compiled.capacity.grow_for(tiled.program, tiled.tiling);
  compiled.threads = std::max(compiled.threads, tiled.threads);
  PlanSummary::Kernel kernel = planner.describe(stages);
  kernel.threads = tiled.threads;
  kernel.schedules = {
      fmt::format("{}, computed in panels of {} columns", describe_matmul(panels.product(), largest), panels.width())};
  compiled.scratch.push_back(
      planner.add(stages, std::move(kernel), largest, tiled.threads * tiled.thread_bytes, {panels.call.reads[1]}));
}

std::shared_ptr<const Executable> prepare(const Program& program, const std::vector<std::string>& op_names,
                                          std::shared_ptr<const Processor> processor, bool fuses, bool reuse) {
  const Fusion fusion = fuse(program, fuses,
                             {.gemms = GemmSupport::plain,
                              .segments = SegmentSupport::any,
                              .swaps = SwapSupport::within_lines,
                              .integers_widen_loops = true});
  Extents largest = program.largest_sizes();
  largest.resize(fusion.symbol_count);
  CpuProgram compiled{std::move(processor)};
  StagePlanner planner(fusion, op_names);
  const auto panels = fuses ? find_weight_panels(fusion, program, largest) : std::map<int, WeightPanels>();
  std::set<int> conversions;
  for (const auto& entry : panels) conversions.insert(entry.second.conversion_stage);
  for (int index = 0; index < count_of(fusion.stages); ++index) {
    const Stage& stage = fusion.stages[index];
    const auto own = panels.find(index);
    if (own != panels.end())
      add_panels(own->second, {stage, fusion.stages[own->second.conversion_stage]}, largest, planner, compiled);
    if (own != panels.end() || conversions.contains(index)) continue;
    PlanSummary::Kernel kernel = planner.describe({&stage, 1});
    std::int64_t scratch_bytes = 0;
    if (const auto* region = std::get_if<Region>(&stage)) {
      const auto& [tile_program, tiling] =
          std::get<TiledRegion>(compiled.stages.emplace_back(TiledRegion(*region, largest)));
      if (region->partial_count) largest[*region->partial_count] = tiling.tasks;
      compiled.capacity.grow_for(tile_program, tiling);
      kernel.threads = static_cast<int>(
          std::min<std::int64_t>(std::max(tiling.tasks, tiling.chunks), compiled.processor->threads()));
      kernel.schedules = {tiling.describe(tile_program)};
      compiled.threads = std::max(compiled.threads, kernel.threads);
    } else {
      compiled.stages.emplace_back(std::get<LibraryCall>(stage));
      const auto& work = std::get<LibraryCall>(stage).work;
      kernel.schedules = {"by MPI"};
      if (const auto* repeats = std::get_if<RepeatsCall>(&work)) {
        scratch_bytes = repeats_scratch_bytes(*repeats, largest);
        kernel.schedules = {"by sorting"};
      } else if (const auto* product = std::get_if<Gemm>(&work)) {
        scratch_bytes = matmul_scratch_bytes(*product, largest, compiled.processor->threads());
        kernel.schedules = {describe_matmul(*product, largest)};
      }
    }
    compiled.scratch.push_back(planner.add({&stage, 1}, std::move(kernel), largest, scratch_bytes));
  }
  compiled.stage_plan = std::move(planner).finish(1, reuse);
  compiled.constants = upload_constants(program, *compiled.processor);
  compiled.symbol_count = fusion.symbol_count;
  return std::make_shared<CpuExecutable>(std::move(compiled));
}

class CpuBackend final : public HostBackend {
 public:
  std::string name() const override { return "cpu"; }

  CompileResult compile(const CompileRequest& request) const override {
    const Options& options = request.options;
    const auto processor = std::make_shared<Processor>(options.threads);
    return {std::make_shared<Prepared>(
        Prepared{request.program, processor,
                 prepare(*request.program, request.op_names(), processor, options.fuse, options.reuse)})};
  }
};

}  // namespace

std::shared_ptr<const Backend> make_backend() { return std::make_shared<CpuBackend>(); }

}  // namespace normrun::cpu
