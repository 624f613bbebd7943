#include "cuda/backend.hpp"

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "cache/recent.hpp"
#include "cuda/executable.hpp"
#include "cuda/make_backend.hpp"
#include "ranks/nccl.hpp"

namespace normrun::cuda {
namespace {

Recent<Prepared>& recent_plans() {
  constexpr std::size_t plans_in_memory = 128;
  // Never destroyed: by then the driver may be gone.
  static auto* const plans = new Recent<Prepared>(plans_in_memory);
  return *plans;
}

std::string plan_key(const CompileRequest& request, const Target& target) {
  const Options& options = request.options;
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", NORMRUN_VERSION, request.graph_hash, request.program->ranks,
                  target.arch, target.sm_count, target.shared_bytes_per_sm, target.threads_per_sm, target.l2_bytes,
                  target.gigabytes_per_second, options.fuse, options.reuse, options.streams);
  for (const Symbol& symbol : request.program->symbols) text += fmt::format(" {}..{}", symbol.least, symbol.most);
  for (const auto& schedules : request.overrides.saved.schedules)
    text += fmt::format(" {};", fmt::join(schedules, ","));
  return hash_of(fmt::format("{} {}", text, fmt::join(request.overrides.saved.cuts, ",")));
}

}  // namespace

std::shared_ptr<const Backend> make_backend(int ordinal) { return std::make_shared<CudaBackend>(open_gpu(ordinal)); }

std::shared_ptr<const Backend> make_backend(const std::string& arch) {
  return std::make_shared<CudaBackend>(typical_target(arch));
}

std::shared_ptr<const Ranks> CudaBackend::join(const Communicator& communicator) const {
  if (communicator.nccl == nullptr) refuse("communicator", "the cuda device needs an NCCL communicator");
  return nccl::ranks_of(communicator.nccl);
}

/// The GPU to plan for. A plan file's kernels were scheduled for the GPU that saved it. Planning for that one again
/// lets them run on any GPU of its architecture that has at least as many SMs.
Target CudaBackend::target_for(const SavedKernels& saved) const {
  const auto number = [&](const char* key, int fallback) {
    return saved.target.contains(key) ? static_cast<int>(saved.target.at(key)) : fallback;
  };
  Target target = target_;
  if (saved.images.empty() || number("arch", 0) != target.arch ||
      (gpu_ && number("multiprocessors", 0) > target.sm_count))
    return target;
  target.sm_count = number("multiprocessors", target.sm_count);
  target.l2_bytes = number("l2_bytes", target.l2_bytes);
  target.gigabytes_per_second = number("gigabytes_a_second", target.gigabytes_per_second);
  return target;
}

CompileResult CudaBackend::compile(const CompileRequest& request) const {
  const Options& options = request.options;
  const CompileOverrides& overrides = request.overrides;
  const Target target = target_for(overrides.saved);
  // A plan with forced schedules or cuts still uses cached kernels, but must not be cached as the default plan.
  const bool caches_plan = options.cache && !overrides.choose_schedule && !overrides.cuts && !overrides.is_dry_run;
  const std::string key = plan_key(request, target);
  const std::string memory_key = fmt::format("{} {} {}", key, name(), options.cache_dir.string());
  if (const auto recent = caches_plan ? recent_plans().find(memory_key) : nullptr) return {recent, true};

  const DiskCache disk = options.cache ? DiskCache(options.cache_dir) : DiskCache();
  const std::optional<std::string> entry = caches_plan ? disk.get(EntryKind::plan, key) : std::nullopt;
  const Records cached = unseal(entry.value_or("")).value_or(Records{});
  LaunchPlan launch_plan = plan_launches(request, target);
  ImageStore images(toolchain_, disk, target);
  images.offer(cached);
  images.offer(overrides.saved.images);
  CompileResult result;
  if (!overrides.is_dry_run) result.compiled = images.build(launch_plan, Alignment::vector);
  const Records needed = images.built(launch_plan);
  result.cache_hit = entry && std::ranges::includes(keys_of(needed), keys_of(cached)) && result.compiled == 0;
  if (caches_plan && !result.cache_hit) {
    if (entry) log(LogLevel::info, "cache miss: the plan's kernels are from another build of normrun");
    disk.put(EntryKind::plan, key, fmt::format("{} for {}", request.model.source, target.name()), seal(needed));
    disk.trim();
  }
  const std::shared_ptr<const Gpu> gpu = overrides.is_dry_run ? nullptr : gpu_;
  result.prepared = std::make_shared<Prepared>(
      Prepared{request.program, gpu, load(std::move(launch_plan), *request.program, std::move(images), gpu)});
  if (caches_plan) recent_plans().insert(memory_key, result.prepared);
  return result;
}

}  // namespace normrun::cuda
