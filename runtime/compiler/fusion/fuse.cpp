// Some rewrites pay or not depending on how the program then fuses. Each is tried, and judged by the bytes read.
#include "compiler/fusion/fuse.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/fusion/fuser.hpp"
#include "compiler/fusion/packing.hpp"
#include "compiler/fusion/updates.hpp"
#include "compiler/simplify/nested_sums.hpp"
#include "compiler/simplify/simplify.hpp"

namespace normrun {
namespace {

/// The bytes that all stages read of the graph's own tensors, with each symbol taken as large.
double nominal_traffic(const Fusion& fusion) {
  double bytes = 0;
  for (const Stage& stage : fusion.stages) {
    for (const int index : reads_of(stage)) {
      const Buffer& buffer = fusion.buffers[index];
      bytes += buffer.binding ? static_cast<double>(buffer.elements.nominal()) * bytes_of(buffer.dtype) : 0;
    }
  }
  return bytes;
}

Fusion fuse_as_written(Program program, bool across_nodes, const Capabilities& capabilities, const Cuts& cuts) {
  program = simplify(std::move(program), across_nodes, capabilities);
  Roots roots = find_roots(program, across_nodes);
  for (int number = 0; number < count_of(roots.order); ++number) {
    roots.order[number].number = number;
    roots.order[number].is_cut = contains(cuts, number);
  }
  auto [fusion, repeated] = place_roots(program, roots, across_nodes, capabilities);
  if (!repeated.empty()) {
    // A value that only a region's later roots need would get its kernel in the middle, and cut the region in two.
    Fusion hoisted = place_roots(program, roots, across_nodes, capabilities, repeated).fusion;
    if (nominal_traffic(hoisted) < 1.05 * nominal_traffic(fusion)) fusion = std::move(hoisted);
  }
  apply_updates(program, fusion, capabilities);
  pack_apart(fusion, capabilities);
  return std::move(fusion);
}

}  // namespace

Fusion fuse(const Program& program, bool across_nodes, const Capabilities& capabilities, const Cuts& cuts) {
  const std::optional<Program> flattened = across_nodes ? flatten_nested_sums(program) : std::nullopt;
  const auto traffic = [&](const Program& form) {
    return nominal_traffic(fuse_as_written(form, true, capabilities, {}));
  };
  const bool saves_a_read = flattened && traffic(*flattened) < 0.8 * traffic(program);
  return fuse_as_written(saves_a_read ? *flattened : program, across_nodes, capabilities, cuts);
}

}  // namespace normrun
