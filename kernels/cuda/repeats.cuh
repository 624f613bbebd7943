// The kernels that find repeated indices, for `scatter` and `scatter_add`. No result depends on the order in which
// threads run. Most of them work on keys that hold an index above its place, so that no two are equal.
#pragma once

#include "access.cuh"
#include "accumulators.cuh"

namespace normrun {

/// `Result` is the dtype of the sums, or where nothing is summed that of the indices.
template <class IndexType, class Value, class Result>
struct Repeats {
  using Key = unsigned long long;

  const IndexType* indices;
  const Value* values;
  Result* result;
  /// Room for twice `count` keys. Each merge reads one half and writes the other.
  Key* keys;
  long long count;
  long long rows;
  long long width;
  long long place_bits;
  /// The merges that have run before this kernel.
  long long merges;

  /// Each block finds the last place of the rows in its own window, in shared memory.
  NORMRUN_INLINE void drop_in_windows() const {
    int* const last_places = reinterpret_cast<int*>(shared_memory());
    const long long first_row = 1LL * block_index() * window_rows;
    const long long own_rows = min_of<long long>(rows - first_row, window_rows);
    for (int row = thread_index(); row < window_rows; row += window_threads) last_places[row] = -1;
    sync_block();
    pdl_wait();
    pdl_launch();
    for_each_index([&](int place, long long index) NORMRUN_INLINE {
      if (is_within(integer::sub(index, first_row), own_rows))
        shared_atomic_max(last_places + (index - first_row), place);
    });
    sync_block();
    for_each_index([&](int place, long long index) NORMRUN_INLINE {
      if (is_within(integer::sub(index, first_row), own_rows)) {
        result[place] = last_places[index - first_row] == place ? index : -1;
      } else if (block_index() == 0 && !is_within(index, rows)) {
        result[place] = -1;
      }
    });
  }

  /// Sorts each tile, by counting the keys below each one. An index that names no row counts as the row after the last.
  NORMRUN_INLINE void sort_tiles() const {
    Key* const tile = reinterpret_cast<Key*>(shared_memory());
    const long long place = enter();
    const long long index = place < count ? indices[place] : 0;
    const Key key = place < count ? Key(is_within(index, rows) ? index : rows) << place_bits | place : ~Key{0};
    tile[thread_index()] = key;
    sync_block();
    int rank = 0;
#pragma unroll 16
    for (int other = 0; other < sort_tile; ++other) rank += tile[other] < key;
    if (place < count) keys[place - thread_index() + rank] = key;
  }

  /// Joins each `merged_runs` sorted runs. A key's new place is the number of keys below it in all of them.
  NORMRUN_INLINE void merge_runs() const {
    const long long at = enter();
    if (at >= count) return;
    long long length = sort_tile;
    for (int merge = 0; merge < merges; ++merge) length *= merged_runs;
    const long long first = at & -(length * merged_runs);
    const Key* const from = sorted();
    const Key key = from[at];
    // The binary searches take turns, so that their loads overlap.
    long long below[merged_runs] = {};
    for (long long step = length; step > 0; step /= 2) {
#pragma unroll
      for (int run = 0; run < merged_runs; ++run) {
        const long long probe = first + run * length + below[run] + step - 1;
        below[run] +=
            (below[run] + step <= length) & (probe < count) & (from[min_of(probe, count - 1)] < key) ? step : 0;
      }
    }
    long long rank = first;
#pragma unroll
    for (int run = 0; run < merged_runs; ++run) rank += below[run];
    keys[(merges + 1) % 2 * count + rank] = key;
  }

  NORMRUN_INLINE void drop_sorted() const {
    const long long at = enter();
    if (at >= count) return;
    const long long row = row_at(at);
    result[place_at(at)] = row < rows && (at + 1 == count || row_at(at + 1) != row) ? row : -1;
  }

  /// Adds up each index's rows within one chunk. The sum goes to the place of the last of them.
  NORMRUN_INLINE void sum_chunks() const {
    constexpr int batch = 8;
    const long long item = enter();
    const long long column = item % width;
    const long long first = item / width * sum_chunk;
    const long long end = min_of(first + sum_chunk, count);
    Sum<Result> total;
    for (long long start = first; start < end; start += batch) {
      Key own[batch + 1];
      Value loaded[batch];
#pragma unroll
      for (int step = 0; step <= batch; ++step) own[step] = sorted()[min_of(start + step, end - 1)];
#pragma unroll
      for (int step = 0; step < batch; ++step) loaded[step] = values[place_of(own[step]) * width + column];
#pragma unroll
      for (int step = 0; step < batch; ++step) {
        if (start + step >= end) break;
        total.merge({static_cast<Result>(widen_one(loaded[step]))});
        if (start + step + 1 < end && own[step] >> place_bits == own[step + 1] >> place_bits) continue;
        result[place_of(own[step]) * width + column] = total.value;
        total = {};
      }
    }
  }

  /// Where an index's rows end in this chunk and began in an earlier one, adds the earlier chunks' sums.
  NORMRUN_INLINE void sum_across_chunks() const {
    const long long item = enter();
    const long long column = item % width;
    const long long first = item / width * sum_chunk;
    if (first == 0 || first >= count) return;
    const long long row = row_at(first);
    const bool goes_on = first + sum_chunk < count && row_at(first + sum_chunk) == row;
    if (row == rows || row_at(first - 1) != row || goes_on) return;
    Sum<Result> total;
#pragma unroll 8
    for (long long at = start_of(row) | (sum_chunk - 1); at < first; at += sum_chunk)
      total.merge({result[place_at(at) * width + column]});
    Result& sum = result[place_at(start_of(row + 1) - 1) * width + column];
    sum = Add::apply(total.value, sum);
  }

 private:
  /// Waits for the kernel before, and returns the thread's number in the grid.
  NORMRUN_INLINE static long long enter() {
    pdl_wait();
    pdl_launch();
    return 1LL * block_index() * sort_tile + thread_index();
  }

  NORMRUN_INLINE const Key* sorted() const { return keys + merges % 2 * count; }
  NORMRUN_INLINE long long place_of(Key key) const { return key & ((Key{1} << place_bits) - 1); }
  NORMRUN_INLINE long long place_at(long long at) const { return place_of(sorted()[at]); }
  NORMRUN_INLINE long long row_at(long long at) const { return sorted()[at] >> place_bits; }

  /// The number of sorted keys that name an earlier row.
  NORMRUN_INLINE long long start_of(long long row) const {
    long long below = 0;
    for (long long step = 1LL << place_bits; step > 0; step /= 2)
      below += below + step <= count && row_at(below + step - 1) < row ? step : 0;
    return below;
  }

  /// The block's threads share all indices. Each loads several before it visits them.
  template <class Visit>
  NORMRUN_INLINE void for_each_index(Visit visit) const {
    constexpr int batch = 8;
    for (int first = thread_index(); first < count; first += batch * window_threads) {
      IndexType loaded[batch];
#pragma unroll
      for (int step = 0; step < batch; ++step)
        loaded[step] = indices[min_of<int>(first + step * window_threads, count - 1)];
#pragma unroll
      for (int step = 0; step < batch; ++step) {
        if (first + step * window_threads < count) visit(first + step * window_threads, loaded[step]);
      }
    }
  }
};

}  // namespace normrun
