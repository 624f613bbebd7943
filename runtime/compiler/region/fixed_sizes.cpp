#include "compiler/region/fixed_sizes.hpp"

#include "base/algorithms.hpp"

namespace normrun {

Size FixedSizes::of(const Size& size) const {
  Size result = size;
  for (const int index : size.symbols()) {
    // A count of partials is no symbol of the program's.
    if (index < count_of(symbols_) && symbols_[index].least == symbols_[index].most)
      result = result.over(Size::symbol(index)).value() * symbols_[index].most;
  }
  return result;
}

Region FixedSizes::of(Region region) const {
  const auto fix = [&](Size& size) { size = of(size); };
  const auto fix_access = [&](Access& access) {
    for_each_affine(access, [&](Shape& strides, Shape& offsets) {
      std::ranges::for_each(strides, fix);
      std::ranges::for_each(offsets, fix);
    });
  };
  std::ranges::for_each(region.extents, fix);
  for (Term& term : region.terms) for_each_access(term, fix_access);
  for (Store& store : region.stores) fix_access(store.access);
  return region;
}

Gemm FixedSizes::of(Gemm gemm) const {
  for (Size* size : {&gemm.batches, &gemm.rows, &gemm.columns, &gemm.depth}) *size = of(*size);
  for (MatrixLayout* matrix : {&gemm.a, &gemm.b, &gemm.y, gemm.c ? &*gemm.c : &gemm.y}) {
    matrix->leading = of(matrix->leading);
    matrix->batch_stride = of(matrix->batch_stride);
  }
  return gemm;
}

}  // namespace normrun
