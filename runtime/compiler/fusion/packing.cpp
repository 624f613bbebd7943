#include "compiler/fusion/packing.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"

namespace normrun {
namespace {

/// Whether all that moves the access, but for the axes of `run`, does so by a multiple of `unit`.
bool moves_by_multiples(const Access& access, AxisSet run, const Size& unit) {
  const auto is_multiple = [&](const Size& size) { return unit.divides(size); };
  for (int axis = 0; axis < count_of(access.strides); ++axis) {
    if (!has_axis(run, axis) && !is_multiple(access.strides[axis])) return false;
  }
  return std::ranges::all_of(access.offsets, is_multiple) &&
         std::ranges::all_of(access.guards, is_multiple, &Guard::stride);
}

bool vectors_fill_bytes(const Region& region, const Store& store) {
  const LoopNest& nest = region.nest;
  const std::vector<int>& axes = nest.vector_axes();
  Size length;
  AxisSet run = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend() && store.access.strides[*axis] == length; ++axis) {
    length = length * region.extents[*axis];
    run |= AxisSet{1} << *axis;
  }
  return run != 0 && region.is_full(store.axes) && nest.vector >= elements_per_byte(region.terms[store.term].dtype) &&
         (run == axis_set(axes) || Size(nest.vector).divides(length)) &&
         moves_by_multiples(store.access, run, nest.vector);
}

bool uses_all_bits(const Region& region, const Store& store) {
  std::vector<int> axes = indices(0, count_of(region.extents));
  std::ranges::sort(axes, {}, [&](int axis) { return store.access.strides[axis].nominal(); });
  Size run;
  for (const int axis : axes) run = store.access.strides[axis] == run ? run * region.extents[axis] : run;
  return Size(elements_per_byte(region.terms[store.term].dtype)).divides(run);
}

/// Loops over the packed tensor's runs of adjacent elements, each of which starts a byte.
void nest_by_runs(Region& copy) {
  merge_axes(copy);
  Access& to = copy.stores[0].access;
  if (to.strides.empty() || to.strides.back() != 1) {
    copy.extents.emplace_back(1);
    for (Access* access : {&copy.terms[0].access, &to}) {
      for_each_affine(*access, [&](Shape& strides, const Shape& /*offsets*/) { strides.emplace_back(0); });
      access->strides.back() = 1;
    }
    copy.terms[0].axes = copy.terms[1].axes = copy.stores[0].axes = copy.all_axes();
  }
  const int last = count_of(copy.extents) - 1;
  copy.nest = {.batch = indices(0, last), .loop = {last}, .columns = {}, .vector = 8};
  while (!moves_by_multiples(to, AxisSet{1} << last, copy.nest.vector)) copy.nest.vector /= 2;
}

int add_cast(Region& region, int term, DType dtype) {
  const Term source = region.terms[term];
  if (source.dtype == dtype) return term;
  region.terms.push_back(
      {.kind = Term::Kind::cast, .dtype = dtype, .operands = {term}, .axes = source.axes, .label = source.label});
  return count_of(region.terms) - 1;
}

}  // namespace

Region divert_store(Region& region, int store, std::vector<Buffer>& buffers) {
  const Store original = region.stores[store];
  const DType dtype = region.terms[original.term].dtype;
  Access staged{count_of(buffers), Shape(region.extents.size(), 0)};
  // Both follow the target's order in memory. A stride of 0 there stands for a lookup.
  std::vector<int> axes = indices(0, count_of(region.extents));
  std::erase_if(axes, [&](int axis) { return !has_axis(original.axes, axis); });
  std::ranges::stable_sort(axes, std::greater{}, [&](int axis) {
    return original.access.strides[axis] == 0 ? INT64_MAX : original.access.strides[axis].nominal();
  });
  Size elements;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    staged.strides[*axis] = std::exchange(elements, elements * region.extents[*axis]);
  buffers.push_back({std::nullopt, unpacked(dtype), elements});
  region.stores[store] = {add_cast(region, original.term, unpacked(dtype)), staged, original.axes};

  const auto reordered = [&](const Shape& all) {
    return std::optional(map_to_vector(axes, [&](int axis) { return all[axis]; }));
  };
  Region copy;
  copy.extents = *reordered(region.extents);
  copy.terms = {{.kind = Term::Kind::load,
                 .dtype = unpacked(dtype),
                 .axes = copy.all_axes(),
                 .label = "staged",
                 .access = *respelled<Shape>(staged, reordered)}};
  copy.stores = {{.term = add_cast(copy, 0, dtype),
                  .access = *respelled<Shape>(original.access, reordered),
                  .axes = copy.all_axes(),
                  .is_piece = original.is_piece}};
  if (!is_packed(dtype)) return with_loop_nest(std::move(copy), {}).value();
  nest_by_runs(copy);
  copy.packs = true;
  return copy;
}

void pack_apart(Fusion& fusion, const Capabilities& capabilities) {
  std::vector<Stage> stages;
  for (Stage& stage : fusion.stages) {
    std::vector<Region> packers;
    auto* const region = std::get_if<Region>(&stage);
    for (int index = 0; region != nullptr && !region->packs && index < count_of(region->stores); ++index) {
      const Store& store = region->stores[index];
      if (!is_packed(region->terms[store.term].dtype) ||
          (capabilities.packs_vectors ? vectors_fill_bytes : uses_all_bits)(*region, store))
        continue;
      packers.push_back(divert_store(*region, index, fusion.buffers));
      packers.back().cut_reason = "it packs elements that share bytes";
    }
    stages.push_back(std::move(stage));
    stages.insert(stages.end(), packers.begin(), packers.end());
  }
  fusion.stages = std::move(stages);
}

}  // namespace normrun
