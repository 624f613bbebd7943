#include <chrono>

#include "backend/stage_plan.hpp"
#include "base/algorithms.hpp"
#include "compiler/fusion/fuse.hpp"
#include "cpu/blas.hpp"
#include "cpu/cpu.hpp"
#include "cpu/region_runner.hpp"

namespace normrun::cpu {
namespace {

struct TiledRegion {
  TiledRegion(const Region& region, SymbolValues largest) : recipe(region, largest), tiling(recipe, largest) {}

  Recipe recipe;
  Tiling tiling;
};

/// A program as stages that run one after another.
struct Script {
  std::shared_ptr<const Processor> processor;
  std::vector<std::variant<TiledRegion, LibraryCall>> stages{};
  StagePlan stage_plan{};
  std::vector<Allocation> constants{};
  WorkerRoom room{};
  int symbol_count = 0;
  /// The most that any region can keep busy.
  int threads = 1;
};

class ScriptRunner final : public Runner {
 public:
  explicit ScriptRunner(const Script& script)
      : script_(script),
        sizes_(script.symbol_count, -1),
        regions_(script.stages.size()),
        gemm_runners_(regions_.size()) {
    // One more than the threads: it holds a tile that the others share.
    while (count_of(workers_) <= script.threads) workers_.emplace_back(script.room, *script.processor);
    for (std::size_t index = 0; index < regions_.size(); ++index) {
      if (const auto* tiled = std::get_if<TiledRegion>(&script.stages[index])) {
        regions_[index].emplace(tiled->recipe, tiled->tiling);
      } else if (const auto* product = std::get_if<Gemm>(&std::get<LibraryCall>(script.stages[index]).work)) {
        gemm_runners_[index] = make_blas_gemm(*product, script.processor->threads());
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
  }

  void run_stage(int index, const Call& call) {
    const auto address_of = [&](int buffer) { return script_.stage_plan.address_of(buffer, call, script_.constants); };
    if (regions_[index]) return regions_[index]->run(call, workers_, address_of);
    run_call(std::get<LibraryCall>(script_.stages[index]), gemm_runners_[index].get(), call, nullptr, address_of);
  }

  const Script& script_;
  /// The call's sizes, then the partial counts that follow from them.
  Extents sizes_;
  bool is_sized_ = false;
  std::vector<Worker> workers_;
  /// By stage.
  std::vector<std::optional<RegionRunner>> regions_;
  std::vector<std::unique_ptr<GemmRunner>> gemm_runners_;
};

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(Script script) : script_(std::move(script)) {}

  const PlanSummary& summary() const override { return script_.stage_plan.summary; }
  std::int64_t scratch_bytes() const override { return script_.room.scratch_bytes * (script_.threads + 1); }
  std::unique_ptr<Runner> make_runner() const override { return std::make_unique<ScriptRunner>(script_); }

 private:
  Script script_;
};

std::shared_ptr<const Executable> prepare(const Program& program, const std::vector<std::string>& op_names,
                                          std::shared_ptr<const Processor> processor, bool fuses, bool reuse) {
  const Fusion fusion = fuse(program, fuses, {GemmSupport::plain, SegmentSupport::any});
  Extents largest = program.largest_sizes();
  largest.resize(fusion.symbol_count);
  Script script{std::move(processor)};
  StagePlanner planner(fusion, op_names);
  for (const Stage& stage : fusion.stages) {
    PlanSummary::Kernel kernel = planner.describe(stage);
    if (const auto* region = std::get_if<Region>(&stage)) {
      const auto& [recipe, tiling] = std::get<TiledRegion>(script.stages.emplace_back(TiledRegion(*region, largest)));
      if (region->partial_count) largest[*region->partial_count] = tiling.teams;
      script.room.cover(recipe, tiling);
      kernel.threads =
          static_cast<int>(std::min<std::int64_t>(std::max(tiling.teams, tiling.pieces), script.processor->threads()));
      kernel.schedules = {tiling.describe(recipe)};
      script.threads = std::max(script.threads, kernel.threads);
    } else {
      script.stages.emplace_back(std::get<LibraryCall>(stage));
      kernel.schedules = {kernel.is_collective ? "by MPI" : "by CBLAS"};
    }
    planner.add(stage, std::move(kernel), largest);
  }
  script.stage_plan = std::move(planner).finish(1, reuse);
  script.constants = upload_constants(program, *script.processor);
  script.symbol_count = fusion.symbol_count;
  return std::make_shared<CpuExecutable>(std::move(script));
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
