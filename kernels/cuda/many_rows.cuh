// Matrix products with many rows on sm_90, with elementwise work before and after them.
//
// The kernel is persistent. One warp feeds the stages by TMA. Two warpgroups, the consumers, take the block's tiles in
// turn, so that one runs its epilogue while the other has the tensor cores.
#pragma once

#include "column_totals.cuh"
#include "operand_stages.cuh"

namespace normrun {

template <class Config, class RowOperand, class Part>
class ManyRows {
 public:
  using Index = typename Config::Index;
  using Operand = typename Config::Operand;
  using Totals = typename decltype(Part::epilogue)::Totals;

  NORMRUN_INLINE ManyRows(const RowOperand& a, const Part& part, int rows) : a_(a), part_(part), rows_(rows) {}

  NORMRUN_INLINE void run(const TensorMaps<Part::matrices>& maps) {
    if (thread_index() == 0) {
      stages_.open();
      for (int consumer = 0; consumer < 2; ++consumer)
        mbarrier_init(stages_.spare_barriers() + consumer, consumer_warps / 2);
      fence_async_proxy();
    }
    sync_block();
    if constexpr (Config::cluster > 1) cluster_arrive(), cluster_wait();
    pdl_wait();
    if (warp_ >= consumer_warps) {
      lower_registers<40>();
      if (warp_ == consumer_warps) produce(maps);
    } else {
      raise_registers<232>();
      consume();
    }
  }

 private:
  using Stages = OperandStages<Config>;
  using Chunk = RawVector<Operand, 8>;
  /// A thread has 4 rows of a tile, and in each a vector of 8 columns for each group of 32.
  static constexpr int groups = Part::width / 32;
  static constexpr int clusters = Config::blocks / Config::cluster;
  static constexpr bool reduces = !same_type<Totals, NoTotals>;
  static_assert(!reduces || clusters % Part::tiles == 0, "a block that reduces keeps to its columns");

  /// A narrow tile leaves registers for a thread to keep all its columns' totals. Otherwise its warp merges them after
  /// each tile, and it keeps one column of each group.
  static constexpr bool keeps_vectors = reduces && Config::tile_columns == 64 && sizeof(Totals) <= 12;
  using GroupTotals = typename Conditional<keeps_vectors, VectorTotals<Totals>, Totals>::Type;

  struct Tile {
    int row;
    int column;
  };

  NORMRUN_INLINE int tile_count() const { return (quotient(rows_ - 1, tile_rows * Config::cluster) + 1) * Part::tiles; }

  /// Blocks that run at the same time take neighbouring columns, so that `a` is read from memory once.
  NORMRUN_INLINE static Tile tile_at(int number) {
    return {(quotient(number, Part::tiles) * Config::cluster + block_index() % Config::cluster) * tile_rows,
            modulo(number, Part::tiles) * Part::width};
  }

  NORMRUN_INLINE void produce(const TensorMaps<Part::matrices>& maps) {
    for (int number = block_index() / Config::cluster; number < tile_count(); number += clusters) {
      const Tile tile = tile_at(number);
#pragma unroll 1
      for (int k = 0; k < Config::depth; k += stage_depth)
        stages_.fill(maps, a_.matrix(0, 0), rows_, part_, tile.row, tile.column, k);
    }
    pdl_launch();
    // The other block's consumers arrive at this block's barriers, so it may not end before they have.
    if constexpr (Config::cluster > 1) stages_.drain();
  }

  NORMRUN_INLINE void consume() {
    const int consumer = warp_ / 4;
    GroupTotals totals[groups];
    if (consumer == 1) stages_.skip(Stages::per_tile);
    Word parity = consumer ^ 1;
    for (int number = block_index() / Config::cluster + consumer * clusters; number < tile_count();
         number += 2 * clusters, parity ^= 1) {
      const Tile tile = tile_at(number);
#pragma unroll
      for (int index = 0; index < 4 * groups; ++index) part_.epilogue.prefetch(cell_at(tile, index % 4, index / 4));
      float sums[2][Config::tile_columns / 2];
      mbarrier_wait_in_block(stages_.spare_barriers() + consumer, parity);
      multiply(sums);
      if (lane_ == 0) mbarrier_arrive(stages_.spare_barriers() + (consumer ^ 1));
      finish(tile, sums, totals);
      stages_.skip(Stages::per_tile);
    }
    if constexpr (reduces) store_partials(totals);
  }

  /// Starts all of a tile's products, and waits for all but those of the last stage.
  template <int Count>
  NORMRUN_INLINE void multiply(float (&sums)[2][Count]) {
    constexpr int step_bytes = Config::is_along_depth ? 32 : 16 * stage_line_bytes;
    [[maybe_unused]] auto parameters = load_prologue(0);
#pragma unroll 1
    for (int k = 0; k < Config::depth; k += stage_depth) {
      [[maybe_unused]] const auto own = parameters;
      parameters = load_prologue(k + stage_depth);
      stages_.wait_until_full();
      if constexpr (Config::has_prologue) run_prologue(k, own);
      const Descriptor a = descriptor_of(stages_.rows());
      const Descriptor b = descriptor_of(stages_.weights());
      wgmma_begin();
#pragma unroll
      for (int index = 0; index < 2 * stage_depth / 16; ++index) {
        const int step = index / 2;
        const int half = index % 2;
        wgmma<same_type<Operand, bfloat16>, !Config::is_along_depth>(
            sums[half], a + (half * 64 * stage_line_bytes + step * 32) / 16, b + step * step_bytes / 16, k + step > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k > 0) stages_.release_previous();
      stages_.skip(1);
    }
  }

  /// In the prologue a thread keeps to 8 of a stage's depth, so it loads their parameters once, and a stage ahead.
  NORMRUN_INLINE auto load_prologue(int first_k) const {
    if constexpr (Config::has_prologue) {
      return a_.load(Coordinates<Index>{0, min_of(first_k + thread_index() % 8 * 8, Config::depth - 8), 0});
    } else {
      return 0;
    }
  }

  /// Rewrites the stage's rows in place.
  template <class Parameters>
  NORMRUN_INLINE void run_prologue(int first_k, const Parameters& parameters) {
    const int piece = thread_index() % 8;
    const bool is_inside = Config::depth % stage_depth == 0 || first_k + 8 * piece < Config::depth;
    Chunk* const first = reinterpret_cast<Chunk*>(swizzled(stages_.rows(), thread_index() % 128 / 8, piece));
    constexpr int between = 16 * stage_line_bytes / sizeof(Chunk);
#pragma unroll
    for (int index = 0; index < tile_rows / 16 && is_inside; ++index)
      first[index * between] = narrow<Operand, 8>(a_.convert(parameters, widen(first[index * between])));
    fence_async_proxy();
    sync_warpgroup(1 + warp_ / 4);
  }

  NORMRUN_INLINE Cell<Index, 0> cell_at(const Tile& tile, int own_row, int group) const {
    const int row = tile.row + own_row / 2 * 64 + warp_ % 4 * 16 + own_row % 2 * 8 + lane_ / 4;
    const int column = tile.column + group * 32 + lane_ % 4 * 8;
    const bool is_past_columns = Part::columns % Part::width != 0 && column >= Part::columns;
    const Index kept_row = min_of(row, rows_ - 1);
    const Index kept_column = is_past_columns ? 0 : column;
    return {0, kept_row, kept_column, kept_row * Part::columns + kept_column, row >= rows_ || is_past_columns};
  }

  /// The vector of one of this thread's rows. TMA can permute the columns so that it holds 8 neighbours already.
  template <int Count>
  NORMRUN_INLINE Pack<float, 8> vector_of(const float (&sums)[2][Count], int own_row, int group) const {
    Pack<float, 8> values;
#pragma unroll
    for (int lane = 0; lane < 8; ++lane)
      values.lane[lane] = sums[own_row / 2][16 * group + lane / 2 * 4 + own_row % 2 * 2 + lane % 2];
      // Otherwise the four lanes of a row transpose their pairs.
#pragma unroll
    for (int bit = 1; bit <= 2 && !Config::permutes; bit *= 2) {
      const bool is_upper = (lane_ & bit) != 0;
#pragma unroll
      for (int lane = 0; lane < 8; ++lane) {
        if ((lane & 2 * bit) != 0) continue;
        float& low = values.lane[lane];
        float& high = values.lane[lane + 2 * bit];
        const auto other = bit_cast<float>(shuffle_xor(bit_cast<Word>(is_upper ? low : high), bit));
        low = is_upper ? other : low;
        high = is_upper ? high : other;
      }
    }
    return values;
  }

  template <int Count>
  NORMRUN_INLINE void finish(const Tile& tile, float (&sums)[2][Count], GroupTotals (&totals)[groups]) {
    using Epilogue = decltype(Part::epilogue);
    // The loads run as many vectors ahead of their use as the registers allow.
    constexpr int spare_bytes = Config::tile_columns == 64 ? 256 : Config::tile_columns == 128 ? 96 : 16;
    constexpr int fitting = spare_bytes / sizeof(typename Epilogue::Loaded);
    constexpr int ahead = fitting >= 4 ? 4 : fitting >= 2 ? 2 : 1;
    typename Epilogue::Loaded loaded[ahead];
    auto parameters = part_.epilogue.load_parameters(cell_at(tile, 0, 0));
#pragma unroll
    for (int index = 0; index < ahead; ++index) loaded[index] = part_.epilogue.load(cell_at(tile, index, 0));
    wgmma_wait<0>();
    stages_.release_previous();
#pragma unroll
    for (int index = 0; index < 2 * Count; ++index) pin(sums[index / Count][index % Count]);

      // A long epilogue stays a loop, so that it fits the instruction cache. Each round takes the first group of the
      // sums.
#pragma unroll(Config::unrolls ? groups : 1)
    for (int group = 0; group < groups; ++group) {
      VectorTotals<Totals> own;
      if constexpr (keeps_vectors) own = totals[0];
      const auto own_parameters = parameters;
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        Pack<float, 8> results[Part::matrices];
#pragma unroll
        for (int matrix = 0; matrix < Part::matrices; ++matrix) results[matrix] = vector_of(sums, row, matrix * groups);
        const auto own_loads = loaded[row % ahead];
        if (const int next = group + (row + ahead) / 4; next < groups)
          loaded[row % ahead] = part_.epilogue.load(cell_at(tile, (row + ahead) % 4, next));
        if (row == 3 && group + 1 < groups) parameters = part_.epilogue.load_parameters(cell_at(tile, 0, group + 1));
        part_.epilogue.finish(cell_at(tile, row, group), own_loads, own_parameters, results, own);
      }
      shift<16>(sums[0]);
      shift<16>(sums[1]);
      if constexpr (reduces) {
        GroupTotals total = totals[0];
        if constexpr (keeps_vectors) {
          total = own;
        } else {
          total.merge(own.scatter_over_lanes());
        }
        shift<1>(totals);
        totals[groups - 1] = total;
      }
    }
  }

  /// Registers cannot be indexed by a variable, so a loop moves them `Distance` places down instead.
  template <int Distance, class T, int Count>
  NORMRUN_INLINE static void shift(T (&values)[Count]) {
#pragma unroll
    for (int index = 0; index + Distance < Count; ++index) values[index] = values[index + Distance];
  }

  NORMRUN_INLINE void store_partials(GroupTotals (&totals)[groups]) const {
    const int cluster = block_index() / Config::cluster;
    const int number =
        (cluster / Part::tiles * Config::cluster + block_index() % Config::cluster) * consumer_warps + warp_;
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      const int column = tile_at(cluster).column + group * 32 + lane_ % 4 * 8 + lane_ / 4;
      Totals total;
      if constexpr (keeps_vectors) {
        total = totals[group].scatter_over_lanes();
      } else {
        total = totals[group];
      }
      if (column < Part::columns)
        part_.epilogue.partials()[column * (Config::blocks / Part::tiles * consumer_warps) + number] = total;
    }
  }

  const RowOperand& a_;
  const Part& part_;
  const int rows_;
  /// Taking it from one lane tells the compiler that it is the same for the whole warp.
  const int warp_ = static_cast<int>(shuffle(thread_index() / 32, 0));
  const int lane_ = thread_index() % 32;
  Stages stages_;
};

}  // namespace normrun
