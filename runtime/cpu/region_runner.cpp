#include "cpu/region_runner.hpp"

#include <omp.h>
#include <atomic>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// Outputs this large get non-temporal stores: they would be evicted before anyone reads them.
constexpr std::int64_t min_non_temporal_bytes = 4 << 20;

BoundTensor unbound(const Access& access) {
  const Extents strides(access.strides.size());
  return {&access, nullptr, strides, 0, std::vector(access.guards.size(), BoundGuard{strides})};
}

void resize_tensor(BoundTensor& tensor, DType dtype, const Extents& extents, SymbolValues sizes) {
  const auto resize = [&](auto& bound, const auto& affine) {
    std::ranges::transform(affine.strides, bound.strides.begin(),
                           [&](const Size& stride) { return stride.value(sizes); });
    bound.offset = sum_of(affine.offsets, sizes);
  };
  resize(tensor, *tensor.access);
  for (std::size_t index = 0; index < tensor.guards.size(); ++index) {
    const Guard& guard = tensor.access->guards[index];
    resize(tensor.guards[index], guard);
    tensor.guards[index].extent = guard.extent.value(sizes);
    tensor.guards[index].stride = guard.stride.value(sizes);
    tensor.guards[index].unit = guard.unit.value(sizes);
    tensor.guards[index].period = guard.period.value(sizes);
  }
  tensor.bytes = span_of(extents, tensor.strides) * bytes_of(dtype);
}

}  // namespace

RegionRunner::RegionRunner(const TileProgram& program, const Tiling& tiling)
    : region_(program.region), tiling_(tiling), bound_{program, tiling, tiling.shape}, tile_counts_(tiling.shape) {
  bound_.loads = map_to_vector(region_.terms, [](const Term& term) {
    std::vector<BoundTensor> tensors;
    for_each_access(term, [&](const Access& access) { tensors.push_back(unbound(access)); });
    return tensors;
  });
  bound_.stores = map_to_vector(region_.stores, [](const Store& store) { return unbound(store.access); });
}

void RegionRunner::resize(std::span<std::int64_t> sizes) {
  sizes_ = sizes;
  for (std::size_t axis = 0; axis < tile_counts_.size(); ++axis) {
    bound_.extents[axis] = region_.extents[axis].value(sizes);
    tile_counts_[axis] = divide_up(bound_.extents[axis], tiling_.shape[axis]);
  }
  tiles_ = element_count(tile_counts_);
  tasks_ = std::min(tiles_, tiling_.tasks);
  if (region_.partial_count) sizes[*region_.partial_count] = tasks_;
  for (std::size_t index = 0; index < region_.terms.size(); ++index) {
    for (BoundTensor& tensor : bound_.loads[index])
      resize_tensor(tensor, region_.terms[index].dtype, bound_.extents, sizes);
  }
  for (std::size_t index = 0; index < region_.stores.size(); ++index) {
    const Store& store = region_.stores[index];
    BoundTensor& tensor = bound_.stores[index];
    resize_tensor(tensor, region_.terms[store.term].dtype, bound_.extents, sizes);
    tensor.non_temporal = tensor.bytes >= min_non_temporal_bytes && !store.in_place;
  }
}

void RegionRunner::write_known_scalars(const Call& call, std::byte* scratch) const {
  for (std::size_t index = 0; index < region_.terms.size(); ++index) {
    const Term& term = region_.terms[index];
    if (!is_known_scalar(term)) continue;
    const Number value = term.kind == Term::Kind::constant ? term.number
                         : term.kind == Term::Kind::host   ? call.scalars[term.binding]
                                                           : Number::of_integer(term.size.value(sizes_));
    store_number(carrier_of(term.dtype), scratch + tiling_.terms[index].array, 0, value);
  }
}

void RegionRunner::clear_partials(std::int64_t task) const {
  for (std::size_t index = 0; index < region_.stores.size(); ++index) {
    if (region_.stores[index].partial_stride == 0) continue;
    const Term& term = region_.terms[region_.stores[index].term];
    const BoundTensor& partial = bound_.stores[index];
    clear_columns(term, {partial.memory + task * partial.bytes, nullptr, term.dtype != DType::float32},
                  partial.bytes / bytes_of(term.dtype));
  }
}

AxisSet RegionRunner::enter(TileView& view, std::int64_t tile) const {
  for (Extents* list : {&view.origin, &view.offset, &view.extents}) list->resize(tile_counts_.size());
  AxisSet moved = 0;
  view.next_axis = -1;
  view.chunk = 0;
  for (int axis = count_of(tile_counts_) - 1; axis >= 0; tile /= tile_counts_[axis--]) {
    const std::int64_t origin = tile % tile_counts_[axis] * tiling_.shape[axis];
    if (std::exchange(view.origin[axis], origin) != origin) moved |= AxisSet{1} << axis;
    view.offset[axis] = 0;
    view.extents[axis] = std::min(tiling_.shape[axis], bound_.extents[axis] - origin);
    if (view.next_axis < 0 && tile_counts_[axis] > 1 && tiling_.chunk_axis < 0) view.next_axis = axis;
  }
  return moved;
}

void RegionRunner::run_chunks(const TileLoop& loop, std::span<Worker> workers) const {
  const int axis = tiling_.chunk_axis;
  const TileView& tile = workers[0].view();
  const std::int64_t chunks = divide_up(bound_.extents[axis], tiling_.chunk_length);
  // A thread keeps its chunks from pass to pass, and reverses their order to begin with those still in its cache.
  const auto threads = static_cast<int>(std::min(std::ssize(workers) - 1, chunks));
#pragma omp parallel for schedule(static) num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) {
    Worker& worker = workers[1 + thread];
    TileView& view = worker.view() = tile;
    const std::int64_t first = chunks * thread / threads;
    const std::int64_t end = chunks * (thread + 1) / threads;
    for (std::int64_t turn = first; turn < end; ++turn) {
      view.chunk = loop.pass % 2 == 0 ? turn : first + end - 1 - turn;
      view.origin[axis] = view.offset[axis] = view.chunk * tiling_.chunk_length;
      view.extents[axis] = std::min(tiling_.chunk_length, bound_.extents[axis] - view.origin[axis]);
      worker.run(bound_, loop, workers[0].scratch());
    }
    store_fence();
  }
}

void RegionRunner::run_tile(Worker& worker, AxisSet moved, bool is_first, std::span<Worker> helpers) const {
  std::int64_t width = 1;
  for (const int axis : region_.nest.columns) width *= worker.view().extents[axis];
  for (const TileLoop& loop : bound_.program.loops) {
    // Parameters are still in their arrays if the tile has not moved along their axes.
    if (loop.pass == 0 && !is_first && (loop.axes & moved) == 0) continue;
    for (const int reduction : loop.reductions) {
      for (std::int64_t chunk = 0; chunk < (tiling_.terms[reduction].accumulates_by_chunk ? tiling_.chunks : 1);
           ++chunk) {
        clear_accumulators(region_.terms[reduction], accumulators_of(tiling_, reduction, worker.scratch(), chunk));
      }
    }
    if (!helpers.empty() && region_.is_full(loop.axes)) {
      run_chunks(loop, helpers);
    } else {
      worker.run(bound_, loop, worker.scratch());
    }
    for (const int reduction : loop.reductions)
      finish_accumulators(bound_.program, tiling_, reduction, worker.scratch(), width);
  }
}

void RegionRunner::run_bound(const Call& call, std::span<Worker> workers) const {
  std::atomic<std::int64_t> next_task = 0;
  const auto take_tasks = [&](Worker& worker) {
    write_known_scalars(call, worker.scratch());
    bool is_first = true;
    for (std::int64_t task = 0; (task = next_task++) < tasks_;) {
      clear_partials(worker.view().task = task);
      for (std::int64_t tile = tiles_ * task / tasks_; tile < tiles_ * (task + 1) / tasks_; ++tile) {
        run_tile(worker, enter(worker.view(), tile), std::exchange(is_first, false),
                 tiling_.chunk_axis >= 0 ? workers : std::span<Worker>());
      }
    }
    store_fence();
  };
  const auto threads = static_cast<int>(std::min(std::ssize(workers) - 1, tasks_));
  if (threads == 1) return take_tasks(workers[0]);
#pragma omp parallel num_threads(threads)
  take_tasks(workers[omp_get_thread_num()]);
}

}  // namespace normrun::cpu
