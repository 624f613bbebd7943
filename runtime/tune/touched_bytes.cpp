#include "tune/touched_bytes.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/fusion/fuse.hpp"

namespace normrun {
namespace {

/// Elements by binding, each access counted by itself. An update's stores count for its output.
Extents accessed_elements(const Program& program, SymbolValues sizes) {
  const Fusion fusion =
      fuse(program, true,
           {.gemms = GemmSupport::plain, .segments = SegmentSupport::any, .swaps = SwapSupport::within_warps});
  Extents all_sizes(sizes.begin(), sizes.end());
  all_sizes.resize(fusion.symbol_count, 1);
  Extents elements(fusion.buffers.size());
  std::vector<int> written_as = indices(0, count_of(elements));
  for (int index = 0; index < count_of(program.bindings); ++index)
    written_as[program.bindings[index].updates.value_or(index)] = index;

  for (const Stage& stage : fusion.stages) {
    if (const auto* call = std::get_if<LibraryCall>(&stage)) {
      for (const int buffer : call->reads) elements[buffer] = most_elements;
      elements[call->write] = most_elements;
      continue;
    }
    const auto& region = std::get<Region>(stage);
    const auto add = [&](int buffer, const Access& access) {
      if (buffer >= 0) elements[buffer] += extent_along(region, axes_of(access)).value(all_sizes);
      for (const Guard& guard : access.guards) {
        if (guard.is_lookup())
          elements[guard.table] += extent_along(region, axes_of({.strides = guard.strides})).value(all_sizes);
      }
    };
    for (const Term& term : region.terms)
      for_each_access(term, [&](const Access& access) { add(access.buffer, access); });
    for (const Store& store : region.stores) add(written_as[store.access.buffer], store.access);
  }
  return elements;
}

}  // namespace

std::int64_t touched_bytes(const Program& program, SymbolValues sizes) {
  const bool takes_parts = std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    return instruction.primitive >= Primitive::slice && instruction.primitive <= Primitive::scatter_add;
  });
  const Extents accessed =
      takes_parts ? accessed_elements(program, sizes) : Extents(program.bindings.size(), most_elements);
  std::int64_t bytes = 0;
  for (int index = 0; index < count_of(program.bindings); ++index) {
    const Binding& binding = program.bindings[index];
    if (binding.role != Binding::Role::constant)
      bytes += bytes_of(binding.dtype, std::min(element_count(binding.shape).value(sizes), accessed[index]));
  }
  return bytes;
}

}  // namespace normrun
