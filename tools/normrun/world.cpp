#include "world.hpp"

#include <charconv>
#include <cstring>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "cuda/driver/gpu.hpp"
#include "ops/lower.hpp"
#include "ranks/mpi.hpp"
#include "ranks/nccl.hpp"

namespace normrun::tool {
namespace {

constexpr std::string_view rank_mark = "{rank}";

int from_environment(std::initializer_list<const char*> names, int fallback) {
  for (const char* name : names) {
    const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    if (text != nullptr && std::from_chars(text, text + std::strlen(text), fallback).ec == std::errc()) break;
  }
  return fallback;
}

std::string with_rank(const std::string& text, int rank) { return replace_all(text, rank_mark, std::to_string(rank)); }

bool is_set(const char* name) { return std::getenv(name) != nullptr; }  // NOLINT(concurrency-mt-unsafe)

int ranks_of_mpi_launcher() { return from_environment({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}, 0); }
int tasks_of_slurm_step() { return from_environment({"SLURM_STEP_NUM_TASKS"}, 0); }

/// Whether the run has anything to do with other ranks. srun also starts tasks that do not, and those need no MPI.
bool involves_ranks(const Arguments& arguments) {
  std::vector<std::string> words = arguments.inputs.specs;
  append_all(words,
             std::initializer_list<std::string>{arguments.paths[0], arguments.output, arguments.expect, arguments.trace,
                                                arguments.inputs.resume, arguments.inputs.batches,
                                                arguments.inputs.checkpoint, arguments.options.device});
  if (std::ranges::any_of(words, [](const std::string& word) { return with_rank(word, 0) != word; })) return true;
  // A pipe can be read only once.
  if (!std::filesystem::is_regular_file(arguments.paths[0])) return true;
  const Source source = open_graph(arguments);
  return !lower_in_general(*Internals::model_of(source.graph)).collectives.empty();
}

/// PMIx tells a process its rank but not the number of ranks, which only MPI can find out.
bool must_start_mpi(const Arguments& arguments) {
  if (ranks_of_mpi_launcher() != 0) return ranks_of_mpi_launcher() > 1;
  const bool has_pmix = is_set("PMIX_RANK");
  if ((!has_pmix && tasks_of_slurm_step() <= 1) || tasks_of_slurm_step() == 1 || !involves_ranks(arguments))
    return false;
  if (!has_pmix && !is_set("PMI_RANK")) {
    fail("MPI", "srun has started {} tasks with no way to reach each other; use srun --mpi=pmix, or mpirun",
         tasks_of_slurm_step());
  }
  return true;
}

}  // namespace

int launched_ranks() {
  return std::max(ranks_of_mpi_launcher() != 0 ? ranks_of_mpi_launcher() : tasks_of_slurm_step(), 1);
}

World::World(const Arguments& arguments) {
  if (!must_start_mpi(arguments)) return;
  communicator_.mpi = mpi::start();
  rank_ = mpi::rank_in(communicator_.mpi);
  count_ = mpi::ranks_of(communicator_.mpi)->count();
  const int launched = std::max(launched_ranks(), from_environment({"PMIX_RANK"}, 0) + 1);
  if (count_ < launched || (launched_ranks() > 1 && count_ != launched))
    fail("MPI", "{} ranks were launched, but {} joined; the launcher and the library must be of one MPI", launched,
         count_);
}

std::string World::local_device(const std::string& asked) const {
  if (asked != "auto" && asked != "cuda") return asked;
  try {
    const int local_rank = from_environment({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}, rank_);
    return cuda::open_gpu(local_rank % std::max(cuda::count_gpus(), 1))->name();
  } catch (const Error& error) {
    if (asked == "cuda") fail("device cuda", "{}", error.what());
    return "cpu";
  }
}

Arguments World::join(Arguments arguments) {
  for (const Path& file : {arguments.output, arguments.trace, arguments.inputs.checkpoint}) {
    if (count_ > 1 && !file.empty() && file.string().find(rank_mark) == std::string::npos)
      refuse(printable(file.string()), "all {} ranks would write this file; put {} into its name", count_, rank_mark);
  }
  for (std::string& spec : arguments.inputs.specs) spec = with_rank(spec, rank_);
  for (Path* file : {arguments.paths.data(), &arguments.output, &arguments.expect, &arguments.trace,
                     &arguments.inputs.resume, &arguments.inputs.batches, &arguments.inputs.checkpoint})
    *file = with_rank(file->string(), rank_);
  if (count_ == 1) return arguments;

  const std::string device = arguments.options.device =
      local_device(lowercase(with_rank(arguments.options.device, rank_)));
  agree_on("kind of device", device.substr(0, device.find(':')));
  if (device.starts_with("cuda:")) {
    int ordinal = 0;
    std::from_chars(&device[device.find(':') + 1], device.data() + device.size(), ordinal);
    const cuda::GpuScope scope(*cuda::open_gpu(ordinal));
    const std::string id =
        mpi::gather(communicator_.mpi, rank_ == 0 ? nccl::new_id() : std::string(nccl::id_bytes, '\0')).front();
    communicator_.nccl = nccl::join(id, count_, rank_);
  }
  arguments.options.communicator = communicator_;
  return arguments;
}

void World::agree_on(const char* what, const std::string& own) const {
  const std::vector<std::string> all = mpi::gather(communicator_.mpi, hash_of(own));
  const auto other = std::ranges::find_if(all, [&](const std::string& hash) { return hash != all[rank_]; });
  if (other != all.end()) refuse("", "rank {} has a different {}", other - all.begin(), what);
}

void World::agree_on(const Job& job, const Arguments& arguments) const {
  if (count_ == 1) return;
  const Internals::PlanState& state = Internals::state_of(job.plan());
  const Program& program = state.program();
  agree_on("graph", state.hash);
  agree_on("choice of --steps, --expect, --verify, --paranoid, --check-finite or --no-fuse",
           fmt::format("{} {} {} {} {} {}", arguments.steps, arguments.expect.empty(), arguments.verify,
                       arguments.paranoid, arguments.check_finite, state.options.fuse));
  agree_on("step in its checkpoint", std::to_string(job.inputs().start().steps));
  const Extents sizes =
      map_to_vector(program.symbols, [&](const Symbol& symbol) { return job.sizes().at(symbol.name); });
  agree_on("size of a tensor that the ranks exchange; only the batch may differ",
           format_list(map_to_vector(program.collectives,
                                     [&](ValueId value) { return element_count(program[value].shape).value(sizes); })));
}

void World::abort(const char* message, ExitStatus status) const {
  fmt::print(stderr, "error: rank {}: {}\n", rank_, message);
  mpi::abort(communicator_.mpi, status);
}

void World::leave() const {
  if (communicator_.nccl != nullptr) nccl::leave(communicator_.nccl);
  if (communicator_.mpi != 0) mpi::finish();
}

}  // namespace normrun::tool
