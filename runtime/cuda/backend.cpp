#include "cuda/backend.hpp"

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "cache/recent.hpp"
#include "cuda/executable.hpp"
#include "cuda/make_backend.hpp"
#include "cuda/saved_target.hpp"
#include "ranks/nccl.hpp"

namespace normrun::cuda {
namespace {

Recent<Prepared>& recent_plans() {
  constexpr std::size_t plans_in_memory = 128;
  // Never destroyed: by then the driver may be gone.
  static auto* const plans = new Recent<Prepared>(plans_in_memory);
  return *plans;
}

/// A plan with forced schedules or cuts still uses cached kernels, but must not be cached as the default plan.
bool caches_plan(const CompileRequest& request) {
  const CompileOverrides& overrides = request.overrides;
  return request.options.cache && !overrides.choose_schedule && !overrides.cuts && !overrides.is_dry_run;
}

std::string plan_key(const CompileRequest& request, const Target& target, const std::string& compiler) {
  const Options& options = request.options;
  std::string text = fmt::format("{} {} {} {} {} {} {}", NORMRUN_VERSION, compiler, request.graph_hash,
                                 request.program->ranks, options.fuse, options.reuse, options.streams);
  for (const int number :
       {target.arch, target.sm_count, target.shared_bytes_per_sm, target.threads_per_sm, target.l2_bytes,
        target.gigabytes_per_second, target.megahertz, target.cluster_limit, target.sm_limit(), target.spared_sms})
    text += fmt::format(" {}", number);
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

/// Nothing where there is no compiler, which only a plan that lacks a kernel will miss.
std::optional<std::string> CudaBackend::compiler_identity() const {
  try {
    return toolchain_.identity(target_);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Drops what a plan file offers in vain, and returns the GPU to plan for. Planning for the one that saved the file
/// lets its kernels run on any GPU of that architecture with at least as many SMs.
Target CudaBackend::reconcile(SavedKernels& saved, const Options& options) const {
  const bool meets_collectives = options.beside_collectives || options.communicator.nccl != nullptr;
  const Target target =
      meets_collectives && options.sms == 0 ? target_.beside_collectives() : target_.limited_to(options.sms);
  if (saved.target.empty()) return target;
  if (target.driver_major != 0 && saved_cuda_major(saved) > target.driver_major) {
    log(LogLevel::info, fmt::format("the plan file's kernels need a driver for CUDA {}, so they are compiled again",
                                    saved_cuda_major(saved)));
    saved.images.clear();
  }
  if (was_planned_for(saved, target.arch, gpu_ || target.is_limited ? target.sm_count : INT32_MAX))
    return saved.images.empty() ? target : restore_target(saved, target);
  // Without a compiler, the only hope is that the saved schedules suit this GPU too.
  if (compiler_identity()) {
    log(LogLevel::info, "the plan file is for another architecture or for more SMs, so it is planned again");
    saved = {};
  }
  return target;
}

CompileResult CudaBackend::compile(const CompileRequest& request) const {
  CompileOverrides overrides = request.overrides;
  Target target = reconcile(overrides.saved, request.options);
  const CompileRequest own{request.model, request.graph_hash, request.program, request.options, overrides};
  // A plan file's images are used whatever compiler is here, so none is loaded to ask for its version.
  const bool names_compiler = caches_plan(own) && overrides.saved.images.empty();
  const std::string compiler = names_compiler ? compiler_identity().value_or("no compiler") : "plan file";
  const std::string memory_key =
      fmt::format("{} {} {}", plan_key(own, target, compiler), name(), own.options.cache_dir.string());
  if (const auto recent = caches_plan(own) ? recent_plans().find(memory_key) : nullptr) return {recent, true};

  CompileResult result;
  while (!result.prepared) {
    try {
      prepare(own, target, names_compiler ? plan_key(own, target, compiler) : "", result);
    } catch (const ClusterDoesNotFit& refusal) {
      log(LogLevel::debug,
          fmt::format("a cluster of {} blocks does not fit, so the graph is planned again", refusal.size));
      target.cluster_limit = refusal.size / 2;
    }
  }
  if (caches_plan(own)) recent_plans().insert(memory_key, result.prepared);
  return result;
}

/// Plans, compiles and loads. `key` names the plan's entry on the disk, and is empty if it is to have none.
void CudaBackend::prepare(const CompileRequest& request, const Target& target, const std::string& key,
                          CompileResult& result) const {
  const CompileOverrides& overrides = request.overrides;
  const DiskCache disk = request.options.cache ? DiskCache(request.options.cache_dir) : DiskCache();
  const std::optional<std::string> entry = key.empty() ? std::nullopt : disk.get(EntryKind::plan, key);
  const Records cached = unseal(entry.value_or("")).value_or(Records{});
  LaunchPlan launch_plan = plan_launches(request, target);
  ImageStore images(toolchain_, disk, target);
  if (!cached.empty()) images.offer(cached, toolchain_.cuda_major(target));
  if (!overrides.saved.images.empty()) images.offer(overrides.saved.images, saved_cuda_major(overrides.saved));
  if (!overrides.is_dry_run) result.compiled += images.build(launch_plan, Alignment::vector);
  const Records needed = images.built(launch_plan);
  const bool was_stored =
      key.empty() ? caches_plan(request) : entry && std::ranges::includes(keys_of(needed), keys_of(cached));
  result.cache_hit = was_stored && result.compiled == 0;
  if (!key.empty() && !result.cache_hit) {
    if (entry) log(LogLevel::info, "cache miss: the plan's kernels are from another build of normrun");
    disk.put(EntryKind::plan, key, fmt::format("{} for {}", request.model.source, target.name()), seal(needed));
    disk.trim();
  }
  const std::shared_ptr<const Gpu> gpu = overrides.is_dry_run ? nullptr : gpu_;
  result.prepared = std::make_shared<Prepared>(
      Prepared{request.program, gpu, load(std::move(launch_plan), *request.program, std::move(images), gpu)});
}

}  // namespace normrun::cuda
