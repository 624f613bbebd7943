// What moving a kernel's bytes costs beyond a copy.
#include <numeric>

#include "base/algorithms.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

/// A second pass finds in L2 what the first one read last. Bytes are binned by how much was read after them.
void add_rereads(CostSheet& sheet) {
  double again = 0;
  for (const LoopInput& input : sheet.workload.inputs) {
    const Storage storage = storage_of(sheet.schedule, input);
    if (!input.full || storage == Storage::slab_registers) continue;
    again +=
        input.bytes * (storage == Storage::shared ? (sheet.workload.passes - 1) * (1 - sheet.held) : input.reads - 1);
  }
  const double waves = std::max(sheet.waves, 1.0);
  const double per_wave = again * sheet.vectors / waves;
  const double held_per_wave = sheet.held * sheet.workload.loaded_bytes() * sheet.vectors / waves;
  // A queue holds the slab's end, which L2 holds too.
  const double nearest = sheet.schedule.kind() == StagingKind::queue ? held_per_wave : 0;
  const auto between = [&](double from, double to) {
    const double bytes =
        std::min(nearest + per_wave, to * sheet.target.l2_bytes) - std::max(nearest, from * sheet.target.l2_bytes);
    return sheet.target.microseconds_to_move(bytes * waves);
  };
  sheet.add("memory.reread_within_quarter_of_l2", between(0, 0.25));
  sheet.add("memory.reread_within_half_of_l2", between(0.25, 0.5));
  sheet.add("memory.reread_within_l2", between(0.5, 1));
  sheet.add("memory.reread_from_dram", between(1, HUGE_VAL));
  const bool has_short_runs = sheet.workload.nest.has_columns() && sheet.schedule.block.column_threads <= 2 &&
                              sheet.grid.columns > std::int64_t{2} * sheet.workload.nest.vector;
  sheet.add("memory.reread_in_runs_of_32_bytes", if_so(has_short_runs) * between(1, HUGE_VAL));
}

/// DRAM likes long runs of whole sectors and lines.
void add_column_runs(CostSheet& sheet) {
  const int threads = sheet.schedule.block.column_threads;
  const double run = threads * real(sheet.workload.nest.vector);
  if (!sheet.workload.nest.has_columns() || run >= real(sheet.grid.columns)) return;
  const bool splits_lines = sheet.grid.columns / sheet.workload.nest.vector % vectors_per_cache_line != 0;
  sheet.add_stretch("memory.runs_of_32_bytes", if_so(threads <= 2) * 2 / threads);
  sheet.add_stretch("memory.runs_of_64_bytes", if_so(threads > 2 && threads < 8) * 4 / threads);
  sheet.add_stretch(
      "memory.runs_split_lines",
      if_so(splits_lines || vectors_per_cache_line % threads * (threads % vectors_per_cache_line) != 0) * 2 / threads);
  const bool splits_sectors = sheet.grid.splits_sectors;
  sheet.add_stretch("memory.runs_split_sectors", if_so(splits_sectors) / threads);
  // Teams that drift apart write the halves of a sector far apart in time, so DRAM must read the sector to update it.
  // In a long open loop, even the teams of one cooperative wave drift.
  const bool exceeds_l2 = sheet.workload.stored_bytes * sheet.vectors > sheet.target.l2_bytes;
  const bool drifts = sheet.waves > 1 || (sheet.schedule.team() != Team::grid && exceeds_l2);
  const double stores =
      if_so(splits_sectors) * sheet.target.microseconds_to_move(sheet.workload.stored_bytes * sheet.vectors);
  sheet.add("memory.stores_split_sectors", if_so(drifts) * stores * 4 / std::sqrt(threads));
  sheet.add("memory.stores_split_sectors_in_long_loop", if_so(sheet.loop.steps == 0 && exceeds_l2) * stores);
  const double idle_columns = std::ceil(real(sheet.grid.columns) / run) * run / real(sheet.grid.columns) - 1;
  sheet.add_stretch("memory.idle_columns", idle_columns);
  sheet.add_stretch("memory.short_runs_drift_apart", if_so(sheet.waves > 1) * 4 / (threads * threads));
}

/// An SM requests a cache line from L2 in about 6 cycles, however much of the line it needs.
void add_line_requests(CostSheet& sheet) {
  const Workload& workload = sheet.workload;
  const BlockShape& block = sheet.schedule.block;
  const bool has_columns = workload.nest.has_columns();
  const std::int64_t pitch = divide_up(has_columns ? sheet.grid.columns : sheet.grid.length, workload.nest.vector);
  const int threads = has_columns ? block.column_threads : block.reduce_threads;
  const int run = threads >= pitch ? warp_size : std::min(threads, warp_size);
  const auto lines_of = [&](int vector_size) {
    constexpr std::int64_t line = 128;
    const std::int64_t run_bytes = std::int64_t{run} * vector_size;
    const std::int64_t alignment =
        std::gcd(line, threads >= pitch ? run_bytes : std::gcd(run_bytes, pitch * vector_size));
    return sheet.vectors / run * real(run_bytes + line - alignment) / line;
  };
  double loads = 0;
  for (const LoopInput& input : workload.inputs) {
    const bool is_held = sheet.loop.steps != 0 || storage_of(sheet.schedule, input) == Storage::shared;
    if (input.full) loads += lines_of(input.bytes) * (1 + (input.reads - 1) * (is_held ? 1 - sheet.held : 1));
  }
  const double stores = workload.full_stores * lines_of(workload.stored_bytes / std::max(workload.full_stores, 1));
  const double microseconds_per_line = 6 / sheet.busy_sms / sheet.target.megahertz;
  sheet.add("requests.loads", loads * microseconds_per_line);
  sheet.add("requests.stores", stores * microseconds_per_line);
}

void add_parameter_loads(CostSheet& sheet) {
  // An interleaved loop gathers its parameters, and has features of its own for that.
  if (sheet.schedule.kind() == StagingKind::interleaved) return;
  double reloaded = 0;
  for (const LoopInput& input : sheet.workload.inputs) {
    const Storage storage = storage_of(sheet.schedule, input);
    reloaded += if_so(!input.full && (storage == Storage::none || storage == Storage::ahead));
  }
  sheet.add_stretch(
      sheet.schedule.persistent ? "memory.parameters_reloaded_when_persistent" : "memory.parameters_reloaded",
      if_so(reloaded != 0 && sheet.loop.steps != 0));
  sheet.add("serial.parameters_reloaded", if_so(reloaded != 0));
  sheet.add_instructions(sheet.loop.steps == 0 ? "issue.parameters_reloaded_in_open_loop" : "issue.parameters_reloaded",
                         reloaded * real(sheet.grid.steps));
}

/// A warp's request costs by the sectors and the lines that it touches.
void add_scattered(CostSheet& sheet, const ScatteredAccess& access) {
  const BlockShape& block = sheet.schedule.block;
  const int width = access.width(sheet.schedule);
  const int access_bytes = access.element_bytes * width;
  const double accesses = sheet.vectors * sheet.workload.nest.vector * access.passes / width;
  const double useful = sheet.target.microseconds_to_move(accesses * access_bytes);
  if (access.neighbour == ScatteredAccess::Neighbour::along) {
    sheet.add(access.is_store ? "memory.unaligned_stores" : "memory.unaligned_loads", useful);
    return;
  }
  const bool has_columns = sheet.workload.nest.has_columns();
  const int in_block = access.neighbour == ScatteredAccess::Neighbour::none ? 1
                       : has_columns                                        ? block.reduce_threads
                                                                            : block.rows;
  const int in_warp = std::clamp(warp_size / (has_columns ? block.column_threads : block.reduce_threads), 1, in_block);
  if (!access.is_store) {
    sheet.add("memory.scattered_loads", useful / width);
    sheet.add("memory.partial_sectors_loaded_by_warp", useful * (32.0 / (in_warp * access_bytes) - 1));
  } else if (sheet.loop.steps == 0 && accesses * access_bytes > sheet.target.l2_bytes / 2.0) {
    // Threads that loop for long drift apart, and L2 evicts a sector before its other parts arrive.
    sheet.add("memory.scattered_stores_beyond_l2", useful / width);
  }
  sheet.add(access.is_store ? "issue.lines_stored" : "issue.lines_loaded",
            accesses / in_warp / sheet.busy_sms / sheet.target.megahertz);
}

}  // namespace

void add_memory_costs(CostSheet& sheet) {
  const Workload& workload = sheet.workload;
  const Target& target = sheet.target;
  sheet.add("memory.read", target.microseconds_to_move(workload.loaded_bytes() * sheet.vectors));
  sheet.add("memory.written", target.microseconds_to_move(workload.stored_bytes * sheet.vectors));
  sheet.add("memory.partial_sums", target.microseconds_to_move(4.0 * workload.batch_sum_words *
                                                               real(sheet.grid.length) * real(sheet.grid.teams)));
  add_rereads(sheet);
  add_column_runs(sheet);
  add_line_requests(sheet);
  add_parameter_loads(sheet);
  // One SM can draw only about twice its share of the bandwidth.
  const double idle_share = target.sm_count / sheet.busy_sms - 1;
  sheet.add_stretch("memory.idle_sms", idle_share);
  sheet.add_stretch("memory.over_half_of_sms_idle", idle_share - 1);
  // Under programmatic dependent launch, a small grid's blocks may crowd onto few SMs.
  sheet.add_stretch("memory.crowding", (sheet.schedule.blocks_per_sm - 1) * target.sm_count / sheet.resident_blocks *
                                           if_so(sheet.waves <= 1));
  for (const ScatteredAccess& access : workload.scattered) add_scattered(sheet, access);
}

}  // namespace normrun::cuda
