#include "cuda/schedule/access_patterns.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cuda {
namespace {

/// `moves` are the distances by which the whole access is offset or may move, as between partials.
AccessPattern pattern_along(const Region& region, std::span<const int> axes, const Size& vector, const Shape& strides,
                            const Shape& moves) {
  if (axes.empty()) return AccessPattern::uniform;

  // Finds the innermost axes along which the tensor is contiguous, or along which it is broadcast.
  const Size step = strides[axes.back()] == 0 ? 0 : 1;
  Size run;
  AxisSet in_run = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend() && strides[*axis] == run * step; ++axis) {
    run = run * region.extents[*axis];
    in_run |= axis_set({*axis});
  }
  const bool is_one_run = has_axis(in_run, axes.front());
  if (!is_one_run && !vector.divides(run)) return AccessPattern::scattered;
  if (step == 0) return AccessPattern::uniform;

  bool aligned = std::ranges::all_of(moves, [&](const Size& move) { return vector.divides(move); });
  for (int axis = 0; axis < count_of(region.extents); ++axis)
    aligned = aligned && (has_axis(in_run, axis) || vector.divides(strides[axis]));
  return aligned ? AccessPattern::aligned : is_one_run ? AccessPattern::shifted : AccessPattern::scattered;
}

/// Whether the guard holds for all elements of a vector or for none, with one index for all.
bool is_uniform(const Region& region, const Guard& guard) {
  Shape moves = guard.offsets;
  moves.push_back(guard.extent);
  const AccessPattern pattern =
      pattern_along(region, region.nest.vector_axes(), region.nest.vector, guard.strides, moves);
  return pattern == AccessPattern::uniform || (pattern == AccessPattern::aligned && !guard.is_lookup());
}

AccessPattern access_pattern(const Region& region, const Access& access, DType dtype, bool is_store,
                             const Size& partial_stride) {
  if (!std::ranges::all_of(access.guards, [&](const Guard& guard) { return is_uniform(region, guard); }))
    return AccessPattern::scattered;
  const LoopNest& nest = region.nest;
  const std::span<const int> axes = nest.vector_axes();
  Shape moves = access.offsets;
  moves.push_back(partial_stride);
  for (const Guard& guard : access.guards) moves.push_back(guard.stride);

  const AccessPattern pattern = pattern_along(region, axes, nest.vector, access.strides, moves);
  if (pattern == AccessPattern::uniform) return pattern;
  if (access.blocked_pitch != 0 || nest.vector < elements_per_byte(dtype)) return AccessPattern::scattered;
  if (pattern == AccessPattern::aligned) return pattern;
  if (is_packed(dtype)) return AccessPattern::scattered;
  if (pattern == AccessPattern::shifted && access.is_affine() && !nest.has_columns() && nest.vector >= 4 &&
      partial_stride == 0 && bytes_of(dtype) * nest.vector <= vector_bytes)
    return pattern;
  const bool has_pairs =
      !is_store && nest.vector >= 4 && region.extents[axes.back()] == 2 && access.strides[axes.back()] == 0;
  return has_pairs && pattern_along(region, axes.first(axes.size() - 1), nest.vector / 2, access.strides, moves) ==
                          AccessPattern::aligned
             ? AccessPattern::paired
             : AccessPattern::scattered;
}

/// Whether a thread's run of steps in one column is an aligned vector of this tensor.
bool is_transposed(const Region& region, const Access& access, DType dtype) {
  const LoopNest& nest = region.nest;
  const Size run = transposed_steps;
  return nest.has_columns() && nest.vector % transposed_steps == 0 && access.is_affine() && !is_packed(dtype) &&
         region.is_full(axes_of(access)) && run.divides(extent_along(region, axis_set(nest.loop))) &&
         pattern_along(region, nest.loop, run, access.strides, access.offsets) == AccessPattern::aligned;
}

}  // namespace

AccessPattern pattern_of(const Region& region, const Term& term) {
  if (term.is_affine_load() && is_transposed(region, term.access, term.dtype)) return AccessPattern::transposed;
  const AccessPattern first = access_pattern(region, term.access, term.dtype, false, 0);
  const auto agrees = [&](const Access& other) { return access_pattern(region, other, term.dtype, false, 0) == first; };
  return std::ranges::all_of(term.alternatives, agrees) ? first : AccessPattern::scattered;
}

AccessPattern pattern_of(const Region& region, const Store& store) {
  const DType dtype = region.terms[store.term].dtype;
  if (is_transposed(region, store.access, dtype)) return AccessPattern::transposed;
  return access_pattern(region, store.access, dtype, true, store.partial_stride);
}

int access_bytes(const Region& region, DType dtype, AccessPattern pattern) {
  const int elements =
      pattern == AccessPattern::uniform ? 1 : region.nest.vector / (pattern == AccessPattern::paired ? 2 : 1);
  return static_cast<int>(bytes_of(dtype, elements));
}

}  // namespace normrun::cuda
