#pragma once

#include <algorithm>
#include <normrun/dtype.hpp>
#include <optional>

#include "base/size.hpp"

namespace normrun {

/// What a guard does with its number.
struct GuardRule {
  /// The number must lie in [0, extent).
  Size extent{};
  /// For a lookup: the buffer that holds the number, which is then an index.
  int table = -1;
  DType index_dtype{};
  /// The index moves the access by `index % period / unit * stride`. A period of 0 is endless. An axis that is not
  /// evenly spaced in memory, such as the slots of a paged cache, has one lookup for each of its factors.
  Size stride = 0;
  Size unit = 1;
  Size period = 0;
  /// For a store: the table begins with this many indices, and of equal ones only the last holds.
  Size rivals = 0;

  bool is_lookup() const { return table >= 0; }
  friend auto operator<=>(const GuardRule&, const GuardRule&) = default;  // NOLINT(modernize-use-nullptr)
};

/// A number that must lie in a range for an access to happen. `strides` and `offsets` give it, as they give an
/// address. In a lookup they give its place in the table.
template <class Strides>
struct GuardOf : GuardRule {
  Strides strides{};
  Shape offsets{};

  friend auto operator<=>(const GuardOf&, const GuardOf&) = default;  // NOLINT(modernize-use-nullptr)
};

/// Where each element of a tensor lies. Fusion spells the strides first by factors of the tensor's index, then by
/// digits, and at last by the axes of a region.
template <class Strides>
struct AccessOf {
  int buffer = -1;
  Strides strides{};
  /// Their sum is the first element's offset.
  Shape offsets{};
  /// Where one fails, a load gives 0 and a store does nothing. A lookup is safe only where all plain bounds hold.
  std::vector<GuardOf<Strides>> guards{};
  /// Unless it is 0, the address goes through `blocked_offset`.
  std::int64_t blocked_pitch = 0;

  /// Strides and offsets say all about it.
  bool is_affine() const { return guards.empty() && blocked_pitch == 0; }
  bool has_lookup() const { return std::ranges::any_of(guards, &GuardOf<Strides>::is_lookup); }
  friend auto operator<=>(const AccessOf&, const AccessOf&) = default;  // NOLINT(modernize-use-nullptr)
};

/// One stride for each axis of a region; 0 where the tensor does not vary.
using Access = AccessOf<Shape>;
using Guard = GuardOf<Shape>;

/// Calls `visit(strides, offsets)` for the address and for each guard.
void for_each_affine(auto& access, auto visit) {
  visit(access.strides, access.offsets);
  for (auto& guard : access.guards) visit(guard.strides, guard.offsets);
}

/// Calls `visit` with the buffer, if there is one, and with each table.
void for_each_buffer(auto& access, auto visit) {
  if (access.buffer >= 0) visit(access.buffer);
  for (auto& guard : access.guards) {
    if (guard.is_lookup()) visit(guard.table);
  }
}

/// The access with all strides in another spelling, or nothing if `respell` gives nothing for one.
template <class To, class From, class Respell>
std::optional<AccessOf<To>> respelled(const AccessOf<From>& access, Respell respell) {
  const std::optional<To> strides = respell(access.strides);
  if (!strides) return std::nullopt;
  AccessOf<To> result{access.buffer, *strides, access.offsets, {}, access.blocked_pitch};
  for (const GuardOf<From>& guard : access.guards) {
    const std::optional<To> own = respell(guard.strides);
    if (!own) return std::nullopt;
    result.guards.push_back({guard, *own, guard.offsets});
  }
  return result;
}

/// The number of places to which a lookup can move its access.
inline std::int64_t reach_of(const GuardRule& guard, SymbolValues sizes) {
  return (guard.period != 0 ? guard.period : guard.extent).value(sizes) / guard.unit.value(sizes);
}

inline std::int64_t sum_of(const Shape& offsets, SymbolValues sizes) {
  std::int64_t sum = 0;
  for (const Size& offset : offsets) sum += offset.value(sizes);
  return sum;
}

}  // namespace normrun
