// Microkernels take a group of two vectors at a time: that fills one vector of 16-bit elements, and hides half the
// latency of a running sum. Highway includes this once for each instruction set.
#if defined(NORMRUN_CPU_PAIR) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_PAIR
#undef NORMRUN_CPU_PAIR
#else
#define NORMRUN_CPU_PAIR
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr hn::ScalableTag<T> tag{};
template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;

template <class T>
struct Pair {
  Vector<T> first;
  Vector<T> second;
};

/// The elements of a pair.
template <class T>
constexpr int group = 2 * hn::MaxLanes(tag<T>);

template <class T>
HWY_INLINE Pair<T> splat_pair(T value) {
  return {hn::Set(tag<T>, value), hn::Set(tag<T>, value)};
}

template <class T>
HWY_INLINE T sum_of(Pair<T> x) {
  return hn::GetLane(hn::SumOfLanes(tag<T>, hn::Add(x.first, x.second)));
}

template <class T>
HWY_INLINE Pair<T> load_pair(const T* from) {
  return {hn::LoadU(tag<T>, from), hn::LoadU(tag<T>, from + group<T> / 2)};
}

/// For a non-temporal store, `to` must be aligned.
template <class Tag, class Element>
HWY_INLINE void store_both(Tag lanes, hn::Vec<Tag> first, hn::Vec<Tag> second, Element* to, bool non_temporal) {
  if constexpr (hn::MaxLanes(Tag()) * sizeof(Element) >= 16) {
    if (non_temporal) {
      hn::Stream(first, lanes, to);
      hn::Stream(second, lanes, to + hn::MaxLanes(lanes));
      return;
    }
  }
  hn::StoreU(first, lanes, to);
  hn::StoreU(second, lanes, to + hn::MaxLanes(lanes));
}

template <class T>
HWY_INLINE void store_pair(Pair<T> x, T* to, bool non_temporal) {
  store_both(tag<T>, x.first, x.second, to, non_temporal);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
