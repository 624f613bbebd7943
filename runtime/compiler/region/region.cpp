#include "compiler/region/region.hpp"

#include <bit>
#include <set>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

bool ends_pass(const Term& term) {
  return term.kind == Term::Kind::reduce && term.scope != ReductionScope::segment && term.scope != ReductionScope::fold;
}

void mark_reads(const Region& region, int term, std::vector<bool>& reads) {
  if (reads[term]) return;
  reads[term] = true;
  if (!varies_in_loop(region, term)) return;
  for (const int operand : region.terms[term].operands) mark_reads(region, operand, reads);
}

}  // namespace

AxisSet axes_of(const Access& access) {
  AxisSet axes = 0;
  for_each_affine(access, [&](const Shape& strides, const Shape& /*offsets*/) {
    for (int axis = 0; axis < count_of(strides); ++axis) axes |= strides[axis] != 0 ? AxisSet{1} << axis : 0;
  });
  return axes;
}

Size swap_distance(const Region& region, const Term& swap) {
  return extent_along(region,
                      axis_set(indices(static_cast<int>(std::bit_width(swap.reduced)), count_of(region.extents))));
}

Passes::Passes(const Region& region) {
  const auto pass_at = [&](int index) -> Pass& {
    while (count_of(passes) <= index) passes.push_back({{}, {}, std::vector<bool>(region.terms.size())});
    return passes[index];
  };
  for (const Term& term : region.terms) {
    int latest = 0;
    for (const int operand : term.operands) latest = std::max(latest, ready[operand]);
    if (ends_pass(term)) {
      pass_at(latest).reductions.push_back(count_of(ready));
      mark_reads(region, term.operands[0], passes[latest].reads);
    }
    ready.push_back(latest + (ends_pass(term) ? 1 : 0));
  }
  // A store in place waits for the last pass, since each pass may read its input from memory again.
  // So does a piece that shares sectors, to meet its neighbours in the cache.
  for (const bool is_last : {false, true}) {
    for (int index = 0; index < count_of(region.stores); ++index) {
      const Store& store = region.stores[index];
      if (!region.varies_along_loop(store.axes) || store.partial_stride != 0) continue;
      pass_at(ready[store.term]);
      if ((store.in_place || store.shares_sectors) != is_last) continue;
      Pass& pass = is_last ? passes.back() : passes[ready[store.term]];
      pass.stores.push_back(index);
      mark_reads(region, store.term, pass.reads);
    }
  }
}

std::vector<int> reads_of(const Stage& stage) {
  std::vector<int> buffers;
  if (const auto* call = std::get_if<LibraryCall>(&stage)) {
    for (const int buffer : call->reads) append_once(buffers, buffer);
    return buffers;
  }
  for (const Term& term : std::get<Region>(stage).terms) {
    for_each_access(term, [&](const Access& access) {
      for_each_buffer(access, [&](int buffer) { append_once(buffers, buffer); });
    });
  }
  for (const Store& store : std::get<Region>(stage).stores) {
    for (const Guard& guard : store.access.guards) {
      if (guard.is_lookup()) append_once(buffers, guard.table);
    }
  }
  return buffers;
}

std::vector<int> writes_of(const Stage& stage) {
  if (const auto* call = std::get_if<LibraryCall>(&stage)) return {call->write};
  std::vector<int> buffers;
  for (const Store& store : std::get<Region>(stage).stores) append_once(buffers, store.access.buffer);
  return buffers;
}

int accumulator_of(const Region& region, int reduction) {
  const Term& own = region.terms[reduction];
  if (!is_moment(own.reduction)) return reduction;
  const auto first = std::ranges::find_if(region.terms, [&](const Term& term) {
    return term.kind == Term::Kind::reduce && is_moment(term.reduction) && term.operands == own.operands &&
           term.reduced == own.reduced;
  });
  return static_cast<int>(first - region.terms.begin());
}

std::vector<bool> terms_behind(const Region& region, const std::vector<int>& terms) {
  std::vector<bool> is_behind(region.terms.size());
  for (const int term : terms) is_behind[term] = true;
  for (int index = count_of(is_behind) - 1; index >= 0; --index) {
    if (!is_behind[index] || region.terms[index].kind == Term::Kind::reduce) continue;
    for (const int operand : region.terms[index].operands) is_behind[operand] = true;
  }
  return is_behind;
}

bool varies_in_loop(const Region& region, int term) {
  return region.varies_along_loop(region.terms[term].axes) && !ends_pass(region.terms[term]);
}

bool is_plain_arithmetic(const Region& region) {
  const auto is_plain = [](const Term& term) {
    return term.kind == Term::Kind::load ? term.is_affine_load() : term.kind <= Term::Kind::reduce;
  };
  return std::ranges::all_of(region.terms, is_plain) &&
         std::ranges::all_of(region.stores, &Access::is_affine, &Store::access);
}

Size extent_along(const Region& region, AxisSet axes) {
  Size extent;
  for (int axis = 0; axis < count_of(region.extents); ++axis) {
    if (has_axis(axes, axis)) extent = extent * region.extents[axis];
  }
  return extent;
}

std::int64_t bytes_moved(const Region& region, const std::vector<Buffer>& buffers, SymbolValues sizes) {
  std::int64_t bytes = 0;
  std::set<int> counted_tables;
  const auto add = [&](const Access& access, const Size& elements) {
    bytes += bytes_of(buffers[access.buffer].dtype, elements.value(sizes));
    for (const Guard& guard : access.guards) {
      if (!guard.is_lookup() || !counted_tables.insert(guard.table).second) continue;
      bytes += bytes_of(guard.index_dtype, extent_along(region, axes_of({.strides = guard.strides})).value(sizes));
    }
  };
  for (const Term& term : region.terms) {
    if (term.kind == Term::Kind::load) add(term.access, extent_along(region, term.axes));
  }
  for (const Store& store : region.stores) {
    add(store.access,
        store.partial_stride != 0 ? buffers[store.access.buffer].elements : extent_along(region, store.axes));
  }
  return bytes;
}

}  // namespace normrun
