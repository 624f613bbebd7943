#include "compiler/region/footprint.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

class Residues {
 public:
  explicit Residues(const Program& program) : least_(program.smallest_sizes()), most_(program.largest_sizes()) {}

  /// The first and the last offset modulo `period`, unless they wrap around or vary. A period of 0 is endless.
  std::optional<std::pair<std::int64_t, std::int64_t>> interval(const Footprint& footprint, const Size& period) const {
    const Access& access = footprint.access;
    bool is_known = is_fixed(period);
    const auto residue = [&](const Size& size) -> std::int64_t {
      if (period.divides(size)) return 0;
      is_known = is_known && is_fixed(size);
      return !is_known ? 0 : period == 0 ? size.value(most_) : size.value(most_) % period.value(most_);
    };
    if (!std::ranges::all_of(footprint.extents, [&](const Size& extent) { return has_range(extent); }))
      return std::nullopt;
    std::int64_t first = 0;
    for (const Size& offset : access.offsets) first += residue(offset);
    std::int64_t last = first;
    for (int axis = 0; axis < count_of(footprint.extents); ++axis)
      last += (footprint.extents[axis].value(most_) - 1) * residue(access.strides[axis]);
    for (const Guard& guard : access.guards) last += (reach_of(guard, most_) - 1) * residue(guard.stride);
    if (!is_known || first < 0 || (period != 0 && last >= period.value(most_))) return std::nullopt;
    return std::pair(first, last);
  }

 private:
  /// False for a count of partials, whose symbol the back end sets.
  bool has_range(const Size& size) const { return size.symbols().empty() || size.symbols().back() < count_of(most_); }
  bool is_fixed(const Size& size) const { return has_range(size) && size.value(least_) == size.value(most_); }

  Extents least_;
  Extents most_;
};

}  // namespace

bool are_disjoint(const Footprint& first, const Footprint& second, const Program& program) {
  // Slices of an inner axis differ modulo the stride of the axis before it.
  Shape periods{0};
  append_all(periods, first.access.strides);
  append_all(periods, second.access.strides);
  const Residues residues(program);
  return std::ranges::any_of(periods, [&](const Size& period) {
    const auto one = residues.interval(first, period);
    const auto other = residues.interval(second, period);
    return one && other && (one->second < other->first || other->second < one->first);
  });
}

bool reads_any_of(const Region& region, const Footprint& written, const Program& program, bool but_for_same) {
  const int buffer = written.access.buffer;
  const auto looks_up = [&](const Access& access) {
    return std::ranges::any_of(access.guards, [&](const Guard& guard) { return guard.table == buffer; });
  };
  bool reads = std::ranges::any_of(region.stores, looks_up, &Store::access);
  for (const Term& term : region.terms) {
    for_each_access(term, [&](const Access& access) {
      // With a lookup, several threads may take one element.
      const bool is_exempt = but_for_same && access == written.access && !access.has_lookup();
      reads = reads || looks_up(access) ||
              (access.buffer == buffer && !is_exempt && !are_disjoint({region.extents, access}, written, program));
    });
  }
  return reads;
}

}  // namespace normrun
