// From a graph and options to a plan: the choice of device, and the two caches.
#include <charconv>

#include "api/internals.hpp"
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cache/recent.hpp"
#include "cpu/cpu.hpp"
#include "cuda/executable.hpp"
#include "graph/canonical.hpp"
#include "ops/lower.hpp"
#include "ranks/mpi.hpp"
#include "ranks/nccl.hpp"
#include "reference/reference.hpp"

namespace normrun {
namespace {

constexpr int most_streams = 32;
constexpr int most_threads = 4096;
constexpr std::size_t plans_in_memory = 128;

Recent<Prepared>& recent_plans() {
  // Never destroyed: by then the driver may be gone.
  static auto* const plans = new Recent<Prepared>(plans_in_memory);
  return *plans;
}

/// The GPU that `device` names, or null for a device on the host.
std::shared_ptr<const cuda::Card> find_card(const std::string& device) {
  const std::string name = lowercase(device);
  if (name == "cpu" || name == "reference") return nullptr;
  int ordinal = name == "cuda" || name == "auto" ? 0 : -1;
  if (name.starts_with("cuda:") && *std::from_chars(name.data() + 5, name.data() + name.size(), ordinal).ptr != '\0')
    ordinal = -1;

  if (ordinal < 0) refuse("", "{}", unknown("device", device, {"auto", "cuda", "cuda:N", "cpu", "reference"}));
  try {
    return cuda::open_card(ordinal);
  } catch (const Error& error) {
    if (name != "auto") fail("device " + name, "{}", error.what());
    log(LogLevel::info, std::string("using the cpu, since ") + error.what());
    return nullptr;
  }
}

std::string plan_key(const Internals::PlanState& state, const cuda::Target& target, int ranks) {
  const Options& options = state.options;
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", NORMRUN_VERSION, state.hash, ranks, target.arch,
                  target.multiprocessors, target.shared_bytes_per_multiprocessor, target.threads_per_multiprocessor,
                  target.l2_bytes, target.gigabytes_a_second, options.fuse, options.reuse, options.streams);
  for (const auto& [name, size] : state.model->symbols) {
    const Range range = options.dims.contains(name) ? options.dims.at(name) : size;
    text += fmt::format(" {}..{}", range.least, range.most);
  }
  return hash_of(text);
}

/// A plan file's kernels were chosen for its own card, and run on any other of the same architecture.
cuda::Target choose_target(const Options& options, const Provisions& provisions) {
  const cuda::Target wanted = provisions.card ? provisions.card->target() : cuda::typical_target(options.arch);
  const bool keeps_kernels = provisions.target && provisions.target->arch == wanted.arch && !provisions.images.empty();
  if (!keeps_kernels) return wanted;
  cuda::Target target = wanted;
  target.multiprocessors = provisions.target->multiprocessors;
  target.l2_bytes = provisions.target->l2_bytes;
  if (provisions.target->gigabytes_a_second != 0) target.gigabytes_a_second = provisions.target->gigabytes_a_second;
  return target;
}

std::vector<std::string> op_names(const Model& model) {
  return map_to_vector(model.nodes, [](const Node& node) { return node.op->name; });
}

/// Null for one process.
std::shared_ptr<const Ranks> find_ranks(const Communicator& communicator, bool on_gpu) {
  if (communicator.nccl == nullptr && communicator.mpi == 0) return nullptr;
  if (on_gpu && communicator.nccl == nullptr) refuse("communicator", "the cuda device needs an NCCL communicator");
  if (!on_gpu && communicator.mpi == 0)
    refuse("communicator", "the cpu and reference devices need an MPI communicator");
  return on_gpu ? nccl::ranks_of(communicator.nccl) : mpi::ranks_of(communicator.mpi);
}

void prepare_host(Internals::PlanState& state, Prepared prepared) {
  const Options& options = state.options;
  if (lowercase(options.device) == "reference") {
    prepared.device = std::make_shared<Host>("reference");
    prepared.executable = reference::prepare(prepared.program);
  } else {
    const auto processor = std::make_shared<cpu::Processor>(options.threads);
    prepared.device = processor;
    prepared.executable =
        cpu::prepare(*prepared.program, op_names(*state.model), processor, options.fuse, options.reuse);
  }
  state.prepared = std::make_shared<Prepared>(std::move(prepared));
}

void prepare_cuda(Internals::PlanState& state, Prepared prepared, Provisions provisions) {
  const Options& options = state.options;
  const cuda::Target target = choose_target(options, provisions);
  // A forced tiling shares kernels with other plans, but is not the plan that its key stands for.
  const bool caches_plan = options.cache && provisions.candidate == 0 && !provisions.swept_kernel;
  const std::string key = plan_key(state, target, prepared.program->ranks);
  const std::string memory_key =
      fmt::format("{} {} {}", key, provisions.card ? provisions.card->name() : "", options.cache_dir.string());
  state.prepared = caches_plan ? recent_plans().find(memory_key) : nullptr;
  state.cache_hit = state.prepared != nullptr;
  if (state.cache_hit) return;

  const DiskCache disk = options.cache ? DiskCache(options.cache_dir) : DiskCache();
  const std::optional<std::string> entry = caches_plan ? disk.get(EntryKind::plan, key) : std::nullopt;
  prepared.images = unseal(entry.value_or("")).value_or(Records{});
  const std::vector<std::string> cached_keys = keys_of(prepared.images);
  prepared.images.merge(provisions.images);

  cuda::Blueprint blueprint = cuda::draw_blueprint(
      *prepared.program, op_names(*state.model), target,
      {options.fuse, options.reuse, options.streams, provisions.candidate, provisions.swept_kernel});
  state.compiled = cuda::complete_images(prepared.images, blueprint, *provisions.toolchain, disk);
  state.cache_hit = entry && cached_keys == keys_of(prepared.images);
  if (caches_plan && !state.cache_hit) {
    if (entry) log(LogLevel::info, "cache miss: the plan's kernels are from another build of normrun");
    disk.put(EntryKind::plan, key, fmt::format("{} for {}", state.model->source, target.name()), seal(prepared.images));
    disk.trim();
  }
  prepared.target = target;
  prepared.device = provisions.card;
  prepared.executable = cuda::load(std::move(blueprint), *prepared.program, prepared.images, provisions.card);
  state.prepared = std::make_shared<Prepared>(std::move(prepared));
  if (caches_plan) recent_plans().insert(memory_key, state.prepared);
}

}  // namespace

Program lower(const Model& model, const Options& options, int ranks) {
  SymbolRanges ranges;
  for (const auto& [name, range] : options.dims) ranges[name] = {range.least, range.most};
  return lower(model, ranges, options.fuse, ranks);
}

void check_options(const Options& options) {
  if (options.streams < 1 || options.streams > most_streams)
    refuse("streams", "{} is not between 1 and {}", options.streams, most_streams);
  if (options.threads < 0 || options.threads > most_threads)
    refuse("threads", "{} is not between 0 and {}", options.threads, most_threads);
}

Plan Internals::compile(const Graph& graph, const Options& options, Provisions provisions) {
  check_options(options);
  const auto model = model_of(graph);
  auto state = std::make_shared<PlanState>(PlanState{graph, model, graph_hash(*model), options});
  // Bad input is refused before a GPU is woken for it.
  Prepared prepared{std::make_shared<Program>(lower(*model, options)), nullptr, nullptr};
  if (!provisions.card && options.arch.empty()) provisions.card = find_card(options.device);
  const bool on_gpu = provisions.card || !options.arch.empty();
  state->ranks = find_ranks(options.communicator, on_gpu);
  const int ranks = state->ranks ? state->ranks->count() : provisions.ranks;
  if (ranks > 1) prepared.program = std::make_shared<Program>(lower(*model, options, ranks));
  if (on_gpu) {
    prepare_cuda(*state, std::move(prepared), std::move(provisions));
  } else {
    prepare_host(*state, std::move(prepared));
  }
  return Plan(std::move(state));
}

Plan Plan::compile(const Graph& graph, const Options& options) { return Internals::compile(graph, options, {}); }

}  // namespace normrun
