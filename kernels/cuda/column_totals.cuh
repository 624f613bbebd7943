// Reductions over the rows of a many-row product: each warp's partial totals, and the kernel that merges them.
#pragma once

#include "accumulators.cuh"
#include "launch.cuh"

namespace normrun {

/// For an epilogue that reduces nothing.
struct NoTotals {};

/// What one thread has added up in each column of its vector. `Totals` is an `AccumulatorTuple`.
template <class Totals>
struct VectorTotals {
  Totals columns[8];

  /// Adds one row to each of the tuple's accumulators.
  template <class... Values>
  NORMRUN_INLINE void add(const Values&... values) {
    add_to(columns, values...);
  }

  /// Merges the 8 lanes that hold the same columns, and leaves the column g to the lane 4g + t.
  NORMRUN_INLINE Totals scatter_over_lanes() {
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const bool keeps_upper = (thread_index() & 4 * half) != 0;
#pragma unroll
      for (int index = 0; index < half; ++index) {
        const Totals given = either(keeps_upper, columns[index], columns[index + half]);
        columns[index] = either(keeps_upper, columns[index + half], columns[index]);
        columns[index].merge(from_lane(given, [=](Word word) { return shuffle_xor(word, 4 * half); }));
      }
    }
    return columns[0];
  }

 private:
  template <class First, class... Rest, class Values, class... Others>
  NORMRUN_INLINE static void add_to(AccumulatorTuple<First, Rest...> (&tuples)[8], const Values& values,
                                    const Others&... others) {
    if constexpr (sizeof...(Rest) == 0) {
      add_to_member(tuples, &AccumulatorTuple<First>::only, [&](auto& own) { First::add_across(own, values); });
    } else {
      using Tuple = AccumulatorTuple<First, Rest...>;
      add_to_member(tuples, &Tuple::first, [&](auto& own) { First::add_across(own, values); });
      add_to_member(tuples, &Tuple::rest, [&](auto& own) { add_to(own, others...); });
    }
  }

  template <class Tuple, class Member, class Add>
  NORMRUN_INLINE static void add_to_member(Tuple (&tuples)[8], Member Tuple::*member, Add add) {
    Member own[8];
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) own[lane] = tuples[lane].*member;
    add(own);
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) tuples[lane].*member = own[lane];
  }
};

/// Each warp merges the `Count` partials of one column, and its first lane does the epilogue's work for that column.
template <int Columns, int Count, class Epilogue>
NORMRUN_INLINE inline void merge_partials(const Epilogue& epilogue) {
  pdl_wait();
  pdl_launch();
  const int column = block_index() * consumer_warps + thread_index() / 32;
  if (column >= Columns) return;
  typename Epilogue::Totals totals;
#pragma unroll 8
  for (int index = thread_index() % 32; index < Count; index += 32)
    totals.merge(epilogue.partials()[column * Count + index]);
  totals = merge_lanes<32>(totals);
  if (thread_index() % 32 == 0) epilogue.finish({column, 0, 0}, totals);
}

}  // namespace normrun
