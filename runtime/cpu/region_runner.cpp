#include "cpu/region_runner.hpp"

#include <omp.h>
#include <atomic>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// An output of this size would only push other data out of the cache before anyone reads it.
constexpr std::int64_t least_bypassing_bytes = 4 << 20;

void resize_tensor(BoundTensor& tensor, const Access& access, DType dtype, const Extents& extents, SymbolValues sizes) {
  std::ranges::transform(access.strides, tensor.strides.begin(),
                         [&](const Size& stride) { return stride.value(sizes); });
  tensor.bytes = span_of(extents, tensor.strides) * bytes_of(dtype);
}

}  // namespace

RegionRunner::RegionRunner(const Recipe& recipe, const Tiling& tiling)
    : region_(recipe.region), tiling_(tiling), bound_{recipe, tiling, tiling.box}, tile_counts_(tiling.box) {
  bound_.loads = map_to_vector(region_.terms, [](const Term& term) {
    return BoundTensor{nullptr, Extents(term.access.strides.size())};
  });
  bound_.stores.resize(region_.stores.size(), {nullptr, Extents(tiling.box.size())});
}

void RegionRunner::resize(std::span<std::int64_t> sizes) {
  sizes_ = sizes;
  for (std::size_t axis = 0; axis < tile_counts_.size(); ++axis) {
    bound_.extents[axis] = region_.extents[axis].value(sizes);
    tile_counts_[axis] = divide_up(bound_.extents[axis], tiling_.box[axis]);
  }
  tiles_ = element_count(tile_counts_);
  teams_ = std::min(tiles_, tiling_.teams);
  if (region_.partial_count) sizes[*region_.partial_count] = teams_;
  for (std::size_t index = 0; index < region_.terms.size(); ++index) {
    const Term& term = region_.terms[index];
    if (term.kind == Term::Kind::load)
      resize_tensor(bound_.loads[index], term.access, term.dtype, bound_.extents, sizes);
  }
  for (std::size_t index = 0; index < region_.stores.size(); ++index) {
    const Store& store = region_.stores[index];
    BoundTensor& tensor = bound_.stores[index];
    resize_tensor(tensor, store.access, region_.terms[store.term].dtype, bound_.extents, sizes);
    tensor.bypasses_cache = tensor.bytes >= least_bypassing_bytes && !store.in_place;
  }
}

void RegionRunner::write_given(const Call& call, std::byte* scratch) const {
  for (std::size_t index = 0; index < region_.terms.size(); ++index) {
    const Term& term = region_.terms[index];
    if (!is_given(term)) continue;
    const double value = term.kind == Term::Kind::constant ? term.number
                         : term.kind == Term::Kind::host   ? call.scalars[term.binding]
                                                           : static_cast<double>(term.size.value(sizes_));
    store_element(carrier_of(term.dtype), scratch + tiling_.terms[index].array, 0, value);
  }
}

void RegionRunner::clear_partials(std::int64_t team) const {
  for (std::size_t index = 0; index < region_.stores.size(); ++index) {
    if (region_.stores[index].partial_stride == 0) continue;
    const Term& term = region_.terms[region_.stores[index].term];
    const BoundTensor& partial = bound_.stores[index];
    clear_columns(term.reduction, {partial.memory + team * partial.bytes, nullptr, term.dtype == DType::float64},
                  partial.bytes / bytes_of(term.dtype));
  }
}

AxisSet RegionRunner::enter(Block& block, std::int64_t tile) const {
  for (Extents* list : {&block.origin, &block.offset, &block.extents}) list->resize(tile_counts_.size());
  AxisSet moved = 0;
  block.next_axis = -1;
  block.piece = 0;
  for (int axis = count_of(tile_counts_) - 1; axis >= 0; tile /= tile_counts_[axis--]) {
    const std::int64_t origin = tile % tile_counts_[axis] * tiling_.box[axis];
    if (std::exchange(block.origin[axis], origin) != origin) moved |= AxisSet{1} << axis;
    block.offset[axis] = 0;
    block.extents[axis] = std::min(tiling_.box[axis], bound_.extents[axis] - origin);
    if (block.next_axis < 0 && tile_counts_[axis] > 1 && tiling_.cut_axis < 0) block.next_axis = axis;
  }
  return moved;
}

void RegionRunner::run_pieces(const Sweep& sweep, std::span<Worker> workers) const {
  const int axis = tiling_.cut_axis;
  const Block& tile = workers[0].block();
  const std::int64_t pieces = divide_up(bound_.extents[axis], tiling_.piece_length);
  // A thread keeps its pieces from pass to pass, and turns round each time to begin with those still in its cache.
  const auto threads = static_cast<int>(std::min(std::ssize(workers) - 1, pieces));
#pragma omp parallel for schedule(static) num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) {
    Worker& worker = workers[1 + thread];
    Block& block = worker.block() = tile;
    const std::int64_t first = pieces * thread / threads;
    const std::int64_t end = pieces * (thread + 1) / threads;
    for (std::int64_t turn = first; turn < end; ++turn) {
      block.piece = sweep.level % 2 == 0 ? turn : first + end - 1 - turn;
      block.origin[axis] = block.offset[axis] = block.piece * tiling_.piece_length;
      block.extents[axis] = std::min(tiling_.piece_length, bound_.extents[axis] - block.origin[axis]);
      worker.run(bound_, sweep, workers[0].scratch());
    }
    finish_stores();
  }
}

void RegionRunner::run_tile(Worker& worker, AxisSet moved, bool is_first, std::span<Worker> helpers) const {
  std::int64_t width = 1;
  for (const int axis : region_.nest.columns) width *= worker.block().extents[axis];
  for (const Sweep& sweep : bound_.recipe.sweeps) {
    // Parameters are still in their arrays if the tile has not moved along their axes.
    if (sweep.level == 0 && !is_first && (sweep.axes & moved) == 0) continue;
    for (const int reduction : sweep.reductions) {
      for (std::int64_t piece = 0; piece < (tiling_.terms[reduction].totals_by_piece ? tiling_.pieces : 1); ++piece) {
        clear_totals(region_.terms[reduction].reduction, totals_of(tiling_, reduction, worker.scratch(), piece));
      }
    }
    if (!helpers.empty() && region_.is_full(sweep.axes)) {
      run_pieces(sweep, helpers);
    } else {
      worker.run(bound_, sweep, worker.scratch());
    }
    for (const int reduction : sweep.reductions)
      finish_totals(bound_.recipe, tiling_, reduction, worker.scratch(), width);
  }
}

void RegionRunner::run_bound(const Call& call, std::span<Worker> workers) const {
  std::atomic<std::int64_t> next_team = 0;
  const auto take_teams = [&](Worker& worker) {
    write_given(call, worker.scratch());
    bool is_first = true;
    for (std::int64_t team = 0; (team = next_team++) < teams_;) {
      clear_partials(worker.block().team = team);
      for (std::int64_t tile = tiles_ * team / teams_; tile < tiles_ * (team + 1) / teams_; ++tile) {
        run_tile(worker, enter(worker.block(), tile), std::exchange(is_first, false),
                 tiling_.cut_axis >= 0 ? workers : std::span<Worker>());
      }
    }
    finish_stores();
  };
  const auto threads = static_cast<int>(std::min(std::ssize(workers) - 1, teams_));
  if (threads == 1) return take_teams(workers[0]);
#pragma omp parallel num_threads(threads)
  take_teams(workers[omp_get_thread_num()]);
}

}  // namespace normrun::cpu
