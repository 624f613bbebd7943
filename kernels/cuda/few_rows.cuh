// Matrix products with so few rows that reading the weights takes all the time.
//
// A block takes tiles of 16 or 32 columns over the whole depth, so that it can finish them with any pointwise epilogue.
// Its weights stream through a ring that runs on across tiles, and that starts to fill before the rows of `a` exist.
#pragma once

#include "weight_ring.cuh"

namespace normrun {

template <class Config>
class FewRows {
 public:
  using Index = typename Config::Index;
  using Operand = typename Config::Operand;

  NORMRUN_INLINE explicit FewRows(Index rows) : rows_(rows) {}

  NORMRUN_INLINE int batch() const { return batch_; }

  /// Brings a small tensor into L2 while the kernel before still runs. Its first load would wait for memory.
  NORMRUN_INLINE static void prefetch(const void* tensor, int bytes) {
    const int offset = thread_index() * cache_line_bytes;
    if (block_index() == 0 && offset < bytes) prefetch_l2(static_cast<const char*>(tensor) + offset);
  }

  /// Multiplies the rows of `a` with each part.
  template <class... Parts>
  NORMRUN_INLINE void run(Matrix<Operand> a, const Parts&... parts) {
    a_ = a;
    multiply_all([] {}, parts...);
  }

  /// The same, where every block computes the rows for itself.
  template <class Prologue, class... Parts>
  NORMRUN_INLINE void run_after(Prologue prologue, const Parts&... parts) {
    const auto compute_rows = [&]() NORMRUN_INLINE {
      prologue();
      sync_block();
    };
    multiply_all(compute_rows, parts...);
  }

  /// With these, a row kernel's loop takes all rows of this block's batch entry.
  NORMRUN_INLINE LaunchParams prologue_params() const {
    return {.batches = rows_, .team_size = 1, .teams = 1, .first_block = block_index() - batch_};
  }

  /// Whether this is the one block of its batch entry that stores the prologue's other results.
  NORMRUN_INLINE bool leads() const { return first_tile_ == 0; }

  /// Stores a prologue's vector of `a` in shared memory.
  template <int Count, class PrologueIndex, class Values>
  NORMRUN_INLINE void keep(const Position<PrologueIndex>& at, const Values& values) const {
    if (!at.live()) return;
    const int k = static_cast<int>(at.loop);
    char* const chunk = row_chunk(quotient(k, Map::step_depth), modulo(k, Map::run) / chunk_depth,
                                  static_cast<int>(at.batch - batch_ * rows_), modulo(k, Map::step_depth) / Map::run);
    *reinterpret_cast<RawVector<Operand, Count>*>(chunk + modulo(k, chunk_depth) * sizeof(Operand)) =
        narrow<Operand, Count>(values);
  }

 private:
  using Map = DepthMap<Config>;
  static constexpr int cache_line_bytes = 128;
  static constexpr int chunk_depth = 16 / sizeof(Operand);
  static constexpr int chunks = Map::run / chunk_depth;
  static constexpr int partial_pitch = partial_pitch_for(Config::strips);

  /// A place in the block's stream of steps.
  struct Cursor {
    int tile;
    int step = 0;
  };

  template <class ComputeRows, class... Parts>
  NORMRUN_INLINE void multiply_all(ComputeRows compute_rows, const Parts&... parts) {
    constexpr int tiles = (Parts::tiles + ...);
    const auto aim = [&](int tile) NORMRUN_INLINE {
      with_part(
          tile, [&](const auto& part, int own) NORMRUN_INLINE { ring_.aim(part, own, batch_); }, parts...);
    };
    const auto advance = [&](Cursor& cursor) NORMRUN_INLINE {
      if (++cursor.step < Map::steps) return;
      cursor = {cursor.tile + Config::blocks};
      aim(cursor.tile);
    };
    // Calls `action(cursor, slot)` for the steps that fill the ring, and returns the cursor after them.
    const auto for_first_steps = [&](auto action) NORMRUN_INLINE {
      Cursor cursor{first_tile_};
      aim(cursor.tile);
#pragma unroll 1
      for (int slot = 0; slot < Config::slots; ++slot) {
        action(cursor, slot);
        advance(cursor);
      }
      return cursor;
    };

    for_first_steps([&](const Cursor& at, int slot) NORMRUN_INLINE {
      if (at.tile < tiles) Config::loads_early ? ring_.request(at.step, slot) : ring_.prefetch(at.step);
      if (Config::loads_early) cp_async_commit();
    });
    pdl_wait();
    // The next kernel fills its ring while this one drains its own, so that memory never idles.
    const auto launch_next_if_done = [&](const Cursor& ahead) NORMRUN_INLINE {
      if (ahead.tile + (ahead.step + Config::lead) / Map::steps * Config::blocks >= tiles) pdl_launch();
    };
    Cursor ahead = for_first_steps([&](const Cursor& at, int slot) NORMRUN_INLINE {
      if (at.tile < tiles && !Config::loads_early) ring_.request(at.step, slot);
      if (at.tile < tiles) request_rows(at, slot);
      if (!Config::loads_early) cp_async_commit();
    });
    launch_next_if_done(ahead);
    if constexpr (Config::loads_early && !Config::has_prologue) cp_async_commit();
    compute_rows();

    const auto refill = [&](int slot) NORMRUN_INLINE {
      if (ahead.tile < tiles) {
        ring_.request(ahead.step, slot);
        request_rows(ahead, slot);
        advance(ahead);
        launch_next_if_done(ahead);
      }
      cp_async_commit();
    };
#pragma unroll 1
    for (int tile = first_tile_; tile < tiles; tile += Config::blocks) {
      with_part(
          tile, [&](const auto& part, int own) NORMRUN_INLINE { multiply_tile(part, own, tile == first_tile_, refill); },
          parts...);
    }
  }

  template <class Part, class Refill>
  NORMRUN_INLINE void multiply_tile(const Part& part, int tile, bool is_first, Refill refill) {
    // The epilogue's loads start here, and arrive during the products.
    const auto first_epilogue = part.epilogue.load(cell_of<Part>(tile, thread_index()));
    // The first rows were requested after all of the ring's weights.
    if (Config::loads_early && !Config::has_prologue && is_first) cp_async_wait<0>();
    Multiplier<Operand, Config::rows, Config::strips> multiplier;
#pragma unroll 2
    for (int step = 0; step < Map::steps; ++step) {
      cp_async_wait<Config::slots - 1>();
      sync_warp();
      if (Map::is_inside(map_.warp_start(step))) multiply_step(part, tile, step, multiplier);
      sync_warp();
      refill(slot_);
      slot_ = slot_ + 1 == Config::slots ? 0 : slot_ + 1;
    }

    if (!is_first) sync_block();
    multiplier.finish([&](int row, int place, float sum) NORMRUN_INLINE { partials(map_.warp, row)[place] = sum; });
    sync_block();
    finish_cell<Part>(thread_index(), first_epilogue);
#pragma unroll 1
    for (int cell = thread_index() + Config::threads; cell - map_.lane < Config::rows * Part::width;
         cell += Config::threads)
      finish_cell<Part>(cell, part.epilogue.load(cell_of<Part>(tile, cell)));
  }

  template <class Part, class Multiplier>
  NORMRUN_INLINE void multiply_step(const Part& part, int tile, int step, Multiplier& multiplier) const {
    const int k = map_.lane_start(step);
    const bool is_inside = Config::depth % Map::step_depth == 0 || k < Config::depth;
    typename WeightRing<Config>::Run runs[Config::strips];
#pragma unroll
    for (int strip = 0; strip < Config::strips; ++strip) runs[strip] = ring_.take(slot_, strip);
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      Chunk<Operand> weights[Config::strips] = {};
#pragma unroll
      for (int strip = 0; strip < Config::strips; ++strip) {
        if (is_inside) weights[strip] = converted(part, tile, strip, k, chunk, runs[strip]);
      }
      multiplier.add(weights, [&](int row) NORMRUN_INLINE {
        const char* const own = row_chunk(row_slot(step, slot_), chunk, row, map_.lane % 4);
        return is_inside ? *reinterpret_cast<const Chunk<Operand>*>(own) : Chunk<Operand>{};
      });
    }
  }

  /// One chunk of a run that starts at the depth `k`, dequantized if the weights are stored narrower.
  template <class Part, class Run>
  NORMRUN_INLINE Chunk<Operand> converted(const Part& part, int tile, int strip, int k, int chunk,
                                          const Run& run) const {
    if constexpr (!Config::converts) {
      return run;
    } else {
      const Index column = min_of(Part::first_column(tile, strip) + map_.lane / 4, Part::columns - 1);
      const auto stored = widen(run);
      Pack<float, chunk_depth> values;
#pragma unroll
      for (int lane = 0; lane < chunk_depth; ++lane) {
        const int index = chunk * chunk_depth + lane;
        values.lane[lane] = part.weights.convert(strip, Coordinates<Index>{column, k | index, 0}, stored.lane[index]);
      }
      return narrow<Operand, chunk_depth>(values);
    }
  }

  /// Rows that fit stay in shared memory from the first tile on. Others pass through a ring as the weights do.
  NORMRUN_INLINE int row_slot(int step, int slot) const {
    return (Config::holds_rows ? step : slot) * Map::warps + map_.warp;
  }

  NORMRUN_INLINE static char* row_chunk(int row_slot, int chunk, int row, int quad_lane) {
    return shared_memory() + Config::rows_offset +
           (((row_slot * chunks + chunk) * row_pitch_for(Config::rows) + row) * 4 + quad_lane) * 16;
  }

  NORMRUN_INLINE void request_rows(const Cursor& at, int slot) const {
    const int k = map_.lane_start(at.step);
    if (Config::has_prologue || (Config::holds_rows && at.tile != first_tile_) || !Map::is_inside(k)) return;
#pragma unroll
    for (int first = 0; first < Config::rows; first += 8) {
      const int row = first + map_.lane / 4;
#pragma unroll
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const Operand* const from = a_.base + row * a_.leading + k + chunk * chunk_depth;
        if (row < rows_) {
          copy_bytes_async<16>(row_chunk(row_slot(at.step, slot), chunk, row, map_.lane % 4),
                               reinterpret_cast<const char*>(from));
        }
      }
    }
  }

  NORMRUN_INLINE static float* partials(int warp, int row) {
    return reinterpret_cast<float*>(shared_memory() + Config::partials_offset) +
           (warp * Config::rows + row) * partial_pitch;
  }

  template <class Part>
  NORMRUN_INLINE auto cell_of(int tile, int cell) const {
    const int row = quotient(cell, Part::width);
    const int place = modulo(cell, Part::width);
    const int column = Part::first_column(tile, place / strip_columns * Part::matrices) + place % strip_columns;
    const Index own_row = min_of<Index>(row, rows_ - 1);
    const Index own_column = min_of(column, Part::columns - 1);
    return Cell<Index, Part::partner>{batch_, own_row, own_column,
                                           (batch_ * rows_ + own_row) * Part::columns + own_column,
                                           row >= rows_ || column >= Part::columns};
  }

  /// Adds up the warps' partial sums of a cell, and passes them to its epilogue.
  template <class Part, class Epilogue>
  NORMRUN_INLINE void finish_cell(int cell, const Epilogue& epilogue) const {
    if (cell - map_.lane >= rows_ * Part::width) return;
    const int row = min_of<Index>(quotient(cell, Part::width), rows_ - 1);
    const int place = modulo(cell, Part::width);
    Pack<float, Part::matrices> sums;
#pragma unroll
    for (int matrix = 0; matrix < Part::matrices; ++matrix) {
      const int strip = place / strip_columns * Part::matrices + matrix;
      const float* const first = partials(0, row) + strip * strip_columns + place % strip_columns;
      sums.lane[matrix] =
          merge_strided<Map::warps, Config::rows * partial_pitch>(reinterpret_cast<const Sum<float>*>(first)).value;
    }
    epilogue(sums);
  }

  const int batch_ = Config::is_batched ? quotient(block_index(), Config::blocks) : 0;
  const int first_tile_ = block_index() - batch_ * Config::blocks;
  const Index rows_;
  Map map_;
  Matrix<Operand> a_{};
  WeightRing<Config> ring_;
  int slot_ = 0;
};

}  // namespace normrun
