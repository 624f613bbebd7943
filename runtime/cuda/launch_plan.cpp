#include "cuda/launch_plan.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "compiler/fusion/fuse.hpp"
#include "cuda/best_cuts.hpp"
#include "cuda/driver/cublaslt.hpp"
#include "cuda/products/grouping.hpp"
#include "cuda/products/launch.hpp"
#include "cuda/repeats.hpp"
#include "cuda/schedule/cost/cost_model.hpp"
#include "cuda/schedule/launch_grid.hpp"
#include "cuda/shared_launch.hpp"

namespace normrun::cuda {
namespace {

constexpr int max_variants = 4;

/// The sizes for which schedules are chosen: the largest, and for ranges a few more down to the smallest.
std::vector<Extents> sample_sizes(const Program& program, int symbol_count) {
  std::vector<Extents> samples;
  for (int index = 0; index < max_variants; ++index) {
    Extents sizes = map_to_vector(program.symbols, [&](const Symbol& symbol) {
      const double ratio = symbol.most == 0 ? 1 : static_cast<double>(symbol.least) / static_cast<double>(symbol.most);
      return std::max<std::int64_t>(
          symbol.least, std::llround(static_cast<double>(symbol.most) * std::pow(ratio, index / (max_variants - 1.0))));
    });
    sizes.resize(symbol_count, 1);
    append_once(samples, sizes);
  }
  return samples;
}

/// A rough estimate, good enough only to decide whether the call gets a stream of its own.
double expected_microseconds(const LibraryCall& call, SymbolValues sizes) {
  constexpr double collective_latency = 20;
  constexpr double product_latency = 3;
  constexpr double multiplications_a_microsecond = 3e8;
  const auto* gemm = std::get_if<Gemm>(&call.work);
  if (gemm == nullptr) return collective_latency;
  const auto results = static_cast<double>((gemm->batches * gemm->rows * gemm->columns).value(sizes));
  return product_latency + results * static_cast<double>(gemm->depth.value(sizes)) / multiplications_a_microsecond;
}

/// A grid of many waves would fill the whole GPU, whatever the limit on SMs. Some regions have no other schedules.
void keep_single_waves(std::vector<Schedule>& schedules, const Workload& workload, const Target& target,
                       SymbolValues sizes) {
  const auto overflows = [&](const Schedule& schedule) {
    const std::int64_t capacity = capacity_of(schedule, workload, target);
    // A batch-invariant region's choice may not depend on the batch size.
    return !schedule.persistent &&
           (workload.batch_invariant || grid_for(schedule, workload, sizes, capacity).blocks > capacity);
  };
  if (!std::ranges::all_of(schedules, overflows)) std::erase_if(schedules, overflows);
}

class Planner {
 public:
  Planner(const CompileRequest& request, const Target& target, Cuts cuts)
      : request_(request),
        target_(target),
        cuts_(std::move(cuts)),
        op_names_(request.op_names()),
        fusion_(fuse(*request.program, request.options.fuse, capabilities, cuts_)),
        products_(request.options.fuse ? group_products(fusion_, *request.program, target, capabilities)
                                       : ProductKernels()),
        samples_(sample_sizes(*request.program, fusion_.symbol_count)),
        planner_(fusion_, op_names_) {}

  LaunchPlan plan() && {
    for (int first = 0; first < count_of(fusion_.stages);) first += plan_operation(first);
    LaunchPlan plan{std::move(planner_).finish(request_.options.streams, request_.options.reuse), target_,
                    std::move(operations_), fusion_.symbol_count, std::move(schedules_)};
    plan.summary.cuts = cuts_;
    for (PlanSummary::Kernel& kernel : plan.summary.kernels)
      kernel.roofline_microseconds = target_.microseconds_to_move(static_cast<double>(kernel.bytes));
    return plan;
  }

 private:
  /// Plans the operation that begins with this stage, and returns the number of its stages.
  int plan_operation(int first) {
    schedules_.emplace_back();
    if (const auto found = products_.find(first); found != products_.end()) {
      const bool follows_own_kernel = !operations_.empty() && !std::holds_alternative<LibraryCall>(operations_[0].work);
      operations_.push_back(plan_products(found->second, std::span(fusion_.stages).subspan(first, found->second.stages),
                                          fusion_, *request_.program, samples_.front(), follows_own_kernel, planner_));
      return found->second.stages;
    }
    const std::vector<Stage> stages = request_.options.fuse
                                          ? next_launch(fusion_, first, *request_.program, target_, samples_.front())
                                          : std::vector{fusion_.stages[first]};
    operations_.push_back(std::holds_alternative<Region>(stages[0]) ? plan_launch(stages) : plan_call(stages[0]));
    return count_of(stages);
  }

  Operation plan_call(const Stage& stage) {
    const auto& call = std::get<LibraryCall>(stage);
    if (std::holds_alternative<RepeatsCall>(call.work)) return plan_repeats(stage);
    const auto* gemm = std::get_if<Gemm>(&call.work);
    PlanSummary::Kernel summary = planner_.describe({&stage, 1});
    if (gemm != nullptr) summary.multiplier = PlanSummary::Multiplier::library;
    summary.schedules = {gemm != nullptr ? "by cuBLASLt" : "by NCCL"};
    summary.expected_microseconds = expected_microseconds(call, samples_.front());
    return {call, planner_.add({&stage, 1}, summary, samples_.front(),
                               gemm != nullptr ? gemm_scratch_bytes(*gemm, samples_.front()) : 0)};
  }

  Operation plan_repeats(const Stage& stage) {
    const auto& call = std::get<LibraryCall>(stage);
    const auto& work = std::get<RepeatsCall>(call.work);
    const Extents& largest = samples_.front();
    PlanSummary::Kernel summary = planner_.describe({&stage, 1});
    const std::int64_t scratch_bytes = repeats_scratch_bytes(work, largest);
    summary.schedules = {scratch_bytes != 0 ? "by sorting" : "by windows of rows"};
    summary.expected_microseconds = expected_microseconds(work, target_, largest);
    const int scratch = planner_.add({&stage, 1}, summary, largest, scratch_bytes);
    return {repeats_kernels(call, largest, scratch), scratch};
  }

  Operation plan_launch(const std::vector<Stage>& stages) {
    const auto& region = std::get<Region>(stages[0]);
    Launch launch{workloads_of(stages), map_to_vector(stages, [](const Stage& stage) {
                    return element_count(std::get<Region>(stage).extents);
                  })};
    const Workload& workload = launch.workloads[0];
    PlanSummary::Kernel summary = planner_.describe(stages);
    launch.partial_count = region.partial_count;
    // A batch-invariant region, such as a forward row norm, is never cut: the choice would depend on the batch size.
    if (!workload.batch_invariant || workload.sums_over_batch()) summary.possible_cuts = region.joined_roots;
    for (Extents& sizes : samples_)
      add_variant(stages, choose_schedules(launch, sizes, summary), sizes, launch, summary);
    launch.variants.back().min_elements = 0;
    if (region.partial_count) {
      launch.max_teams =
          std::ranges::max(map_to_vector(samples_, [&](const Extents& sizes) { return sizes[*region.partial_count]; }));
      samples_.front()[*region.partial_count] = launch.max_teams;
    }
    std::int64_t mailboxes = 0;
    for (const Variant& variant : launch.variants)
      mailboxes = std::max(mailboxes, mailbox_bytes(variant.schedules[0], workload, target_));
    return {std::move(launch), planner_.add(stages, std::move(summary), samples_.front(), mailboxes)};
  }

  /// The caller's choice, or the plan file's if this release still offers it, or else the fastest expected.
  Schedule choose(const std::vector<Schedule>& ranked) const {
    const CompileOverrides& overrides = request_.overrides;
    const std::size_t kernel = operations_.size();
    const std::size_t sample = schedules_.back().size();
    if (overrides.choose_schedule) {
      const std::string text = overrides.choose_schedule(count_of(operations_), map_to_vector(ranked, to_string));
      const Schedule chosen = parse_schedule(text);
      if (!contains(ranked, chosen)) {
        refuse("schedule " + quote(text), "it is none of the {} that suit kernel {}, such as {}", ranked.size(), kernel,
               quote(to_string(ranked.front())));
      }
      return chosen;
    }
    const auto& saved = overrides.saved.schedules;
    if (kernel >= saved.size() || sample >= saved[kernel].size()) return ranked.front();
    const auto found = std::ranges::find(ranked, saved[kernel][sample], to_string);
    return found != ranked.end() ? *found : ranked.front();
  }

  std::vector<Schedule> choose_schedules(const Launch& launch, SymbolValues sizes, PlanSummary::Kernel& summary) {
    const Workload& workload = launch.workloads[0];
    std::optional<SharedLaunch> shared;
    if (launch.workloads.size() > 1) shared.emplace(launch.workloads, target_, sizes);
    std::vector<Schedule> ranked = shared ? shared->ranked() : rank_schedules(workload, target_, sizes);
    if (target_.is_limited) keep_single_waves(ranked, workload, target_, sizes);
    if (ranked.empty() && workload.sums_over_batch()) {
      fail("kernel " + summary.name, "its sums over rows of {} elements need more than {} SMs",
           workload.length.value(sizes), target_.sm_count);
    }
    ensure(!ranked.empty(), "no schedule fits a region");
    if (launch.variants.empty()) summary.candidates = count_of(ranked);
    const Schedule schedule = choose(ranked);
    schedules_.back().push_back(to_string(schedule));
    return shared ? shared->following(schedule) : std::vector{schedule};
  }

  void add_variant(const std::vector<Stage>& stages, const std::vector<Schedule>& schedules, Extents& sizes,
                   Launch& launch, PlanSummary::Kernel& summary) {
    const Schedule& schedule = schedules[0];
    KernelShape shape{schedule.threads(), 0, schedule.team() == Team::cluster ? schedule.cooperation.size : 1,
                      is_cooperative(schedule, launch.workloads[0])};
    std::vector<ScheduledRegion> regions;
    for (int part = 0; part < count_of(stages); ++part) {
      const Workload& workload = launch.workloads[part];
      const LaunchGrid grid =
          grid_for(schedules[part], workload, sizes, capacity_of(schedules[part], workload, target_));
      regions.push_back({std::get<Region>(stages[part]), schedules[part], std::nullopt, grid.merges_directly});
      if (launch.partial_count) sizes[*launch.partial_count] = grid.teams;
      shape.shared_bytes = std::max(shape.shared_bytes, launch_shared_bytes(schedules[part], workload, target_));
      if (!launch.variants.empty()) continue;
      summary.expected_microseconds += expected_microseconds(schedules[part], workload, target_, sizes);
      summary.blocks += grid.blocks;
      summary.threads = shape.threads;
      summary.shared_bytes = shape.shared_bytes;
    }
    const double elements = launch.elements_at(sizes);
    if (launch.variants.empty() || launch.variants.back().schedules != schedules) {
      // The launch switches variants at the geometric mean of two samples' sizes.
      if (!launch.variants.empty())
        launch.variants.back().min_elements = std::sqrt(launch.variants.back().min_elements * elements);
      launch.variants.push_back(
          {schedules, generate_source(regions, summary.name, samples_.front(), Naming::by_role), shape});
      summary.schedules.push_back(to_string(schedule));
      summary.sources.push_back(generate_source(regions, summary.name, samples_.front(), Naming::by_tensor).text);
    }
    launch.variants.back().min_elements = elements;
  }

  const CompileRequest& request_;
  const Target target_;
  const Cuts cuts_;
  const std::vector<std::string> op_names_;
  Fusion fusion_;
  const ProductKernels products_;
  std::vector<Extents> samples_;
  StagePlanner planner_;
  std::vector<Operation> operations_;
  std::vector<std::vector<std::string>> schedules_;
};

}  // namespace

double Launch::elements_at(SymbolValues sizes) const {
  double count = 0;
  for (const Size& part : elements) count += static_cast<double>(part.value(sizes));
  return count;
}

int Launch::variant_for(SymbolValues sizes) const {
  const double count = elements_at(sizes);
  return static_cast<int>(
      std::ranges::find_if(variants, [&](const Variant& variant) { return count >= variant.min_elements; }) -
      variants.begin());
}

std::span<const Variant> variants_of(const Operation& operation) {
  if (const auto* chain = std::get_if<KernelChain>(&operation.work)) return chain->kernels;
  const auto* launch = std::get_if<Launch>(&operation.work);
  return launch != nullptr ? launch->variants : std::span<const Variant>();
}

const Gemm* gemm_of(const Operation& operation) {
  const auto* call = std::get_if<LibraryCall>(&operation.work);
  return call != nullptr ? std::get_if<Gemm>(&call->work) : nullptr;
}

LaunchPlan plan_launches(const CompileRequest& request, const Target& target) {
  const CompileOverrides& overrides = request.overrides;
  if (overrides.cuts) return Planner(request, target, *overrides.cuts).plan();
  if (!overrides.saved.schedules.empty()) return Planner(request, target, overrides.saved.cuts).plan();
  const CompileOverrides none;
  const CompileRequest unforced{request.model, request.graph_hash, request.program, request.options, none};
  LaunchPlan plan = plan_with_best_cuts([&](const Cuts& cuts) { return Planner(unforced, target, cuts).plan(); });
  return overrides.choose_schedule ? Planner(request, target, plan.summary.cuts).plan() : plan;
}

}  // namespace normrun::cuda
