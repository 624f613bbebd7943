#include "compiler/region/siblings.hpp"

#include "base/algorithms.hpp"
#include "compiler/region/footprint.hpp"

namespace normrun {
namespace {

/// Kernels have 4 KiB for their arguments.
constexpr int max_siblings = 4;

std::vector<Access> accesses_of(const Region& region) {
  std::vector<Access> all = map_to_vector(region.stores, [](const Store& store) { return store.access; });
  for (const Term& term : region.terms) for_each_access(term, [&](const Access& access) { all.push_back(access); });
  return all;
}

bool share_a_tensor(const Region& first, const Region& second, const Program& program) {
  for (const Store& store : first.stores) {
    if (std::ranges::count(second.stores, store.access.buffer,
                           [](const Store& other) { return other.access.buffer; }) != 0)
      return true;
  }
  const std::vector<Access> others = accesses_of(second);
  return std::ranges::any_of(accesses_of(first), [&](const Access& access) {
    return std::ranges::any_of(others, [&](const Access& other) {
      return access.buffer >= 0 && access.buffer == other.buffer &&
             are_disjoint({first.extents, access}, {second.extents, other}, program);
    });
  });
}

bool disturbs(const Region& writer, const Region& other, const Program& program) {
  return std::ranges::any_of(writer.stores, [&](const Store& store) {
    const Footprint written{writer.extents, store.access};
    // Of the pieces of a buffer, only a scatter's overlap others.
    const auto overlaps = [&](const Store& piece) {
      return piece.access.buffer == store.access.buffer && store.access.has_lookup() &&
             !are_disjoint(written, {other.extents, piece.access}, program);
    };
    return reads_any_of(other, written, program) || std::ranges::any_of(other.stores, overlaps);
  });
}

const Region* as_sibling(const Stage& stage) {
  const auto* region = std::get_if<Region>(&stage);
  return region != nullptr && !region->partial_count && std::ranges::none_of(region->stores, &Store::waits_for_grid)
             ? region
             : nullptr;
}

bool are_alike(const Region& first, const Region& second) {
  const auto work_of = [](const Term& term) {
    return std::tie(term.kind, term.dtype, term.function, term.reduction, term.operands);
  };
  return !first.nest.has_columns() && !second.nest.has_columns() &&
         std::ranges::equal(first.terms, second.terms, {}, work_of, work_of) &&
         std::ranges::equal(first.stores, second.stores, {}, &Store::term, &Store::term) &&
         Passes(second).passes.size() <= 1;
}

/// How many regions from `first` on are independent of each other, and each related to an earlier one of them.
int count_related(const Fusion& fusion, int first, const Program& program, int most, auto are_related) {
  std::vector<const Region*> regions;
  for (const Stage& stage : std::span(fusion.stages).subspan(first)) {
    const Region* const next = as_sibling(stage);
    const auto is_related = [&](const Region* region) { return are_related(*region, *next); };
    const auto conflicts = [&](const Region* region) {
      return disturbs(*region, *next, program) || disturbs(*next, *region, program);
    };
    if (next == nullptr || count_of(regions) == most ||
        (!regions.empty() && (std::ranges::none_of(regions, is_related) || std::ranges::any_of(regions, conflicts))))
      break;
    regions.push_back(next);
  }
  return std::max(count_of(regions), 1);
}

}  // namespace

int count_siblings(const Fusion& fusion, int first, const Program& program) {
  return count_related(fusion, first, program, max_siblings,
                       [&](const Region& one, const Region& other) { return share_a_tensor(one, other, program); });
}

int count_alike(const Fusion& fusion, int first, const Program& program, int most) {
  return count_related(fusion, first, program, most, are_alike);
}

}  // namespace normrun
