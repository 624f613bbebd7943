// Matrix products with so few rows that reading the weights takes all the time.
//
// A block takes tiles of 16 or 32 columns over the whole depth, so that it can finish them with any pointwise epilogue.
// The weights stream through a ring that runs on across tiles, and that starts to fill before the rows of `a` exist.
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
    constexpr int line_bytes = 128;
#pragma unroll 1
    for (int line = block_index() * Config::threads + thread_index(); line * line_bytes < bytes;
         line += Config::blocks * Config::threads)
      prefetch_l2(static_cast<const char*>(tensor) + line * line_bytes);
  }

  /// Multiplies the rows of `a` with each part.
  template <class... Parts>
  NORMRUN_INLINE void run(Matrix<Operand> a, const Parts&... parts) {
    a_ = a;
    multiply_all([] {}, parts...);
  }

  /// Runs the products after a prologue, with which every block computes the rows of `a` for itself.
  template <class Prologue, class... Parts>
  NORMRUN_INLINE void run_after(Prologue prologue, const Parts&... parts) {
    multiply_all(prologue, parts...);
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
    const int row = static_cast<int>(at.batch - batch_ * rows_);
    if (at.live())
      *row_element<RawVector<Operand, Count>>(row, static_cast<int>(at.loop)) = narrow<Operand, Count>(values);
  }

 private:
  using Map = DepthMap<Config>;
  static constexpr int chunk_depth = 16 / sizeof(Operand);
  static constexpr int chunks = Map::run / chunk_depth;
  static constexpr int partial_pitch = partial_pitch_for(Config::strips);
  /// Rows that fit stay in shared memory from the first tile on. Others pass through a ring as the weights do.
  static constexpr int row_pitch =
      (Config::holds_rows ? Map::steps : Config::slots) * Map::step_depth * sizeof(Operand) +
      row_padding_for(chunks > 1);
  /// A ring that must be refilled keeps one slot for the step that slower warps are still reading.
  static constexpr int steps_ahead = Config::refills ? Config::slots - 1 : Config::slots;

  /// A place in the block's stream of steps.
  struct Cursor {
    int tile;
    int step = 0;
  };

  template <class Prologue, class... Parts>
  NORMRUN_INLINE void multiply_all(Prologue prologue, const Parts&... parts) {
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
    // Calls `action(step, slot)` for the steps that fill the ring, and returns the cursor after them.
    const auto fill_ring = [&](auto action, bool commits) NORMRUN_INLINE {
      Cursor cursor{first_tile_};
      aim(cursor.tile);
#pragma unroll 2
      for (int slot = 0; slot < steps_ahead; ++slot) {
        if (cursor.tile < tiles) action(cursor.step, slot);
        if (commits) cp_async_commit();
        advance(cursor);
      }
      return cursor;
    };
    const auto request_weights = [&](int step, int slot) NORMRUN_INLINE { ring_.request(step, slot); };

    Cursor ahead = Config::loads_early
                       ? fill_ring(request_weights, true)
                       : fill_ring([&](int step, int /*slot*/) NORMRUN_INLINE { ring_.prefetch(step); }, false);
    pdl_wait();
    request_first_rows();
    Config::loads_early ? cp_async_commit() : static_cast<void>(fill_ring(request_weights, true));
    // The next kernel fills its ring while this one drains its own, so that memory never idles.
    const auto launch_next_if_done = [&]() NORMRUN_INLINE {
      if (ahead.tile >= tiles) pdl_launch();
    };
    launch_next_if_done();
    prologue();

    const auto refill = [&](int slot) NORMRUN_INLINE {
      if (ahead.tile < tiles) {
        ring_.request(ahead.step, slot);
        if (!Config::holds_rows) request_rows<Map::step_depth>(ahead.step * Map::step_depth, slot * Map::step_depth);
        advance(ahead);
        launch_next_if_done();
      }
      cp_async_commit();
    };
#pragma unroll 1
    for (int tile = first_tile_; tile < tiles; tile += Config::blocks) {
      with_part(
          tile,
          [&](const auto& part, int own) NORMRUN_INLINE { multiply_tile(part, own, tile == first_tile_, refill); },
          parts...);
    }
  }

  template <class Part, class Refill>
  NORMRUN_INLINE void multiply_tile(const Part& part, int tile, bool is_first, Refill refill) {
    // The epilogue's loads start here, and arrive during the products.
    const auto first_loads = part.epilogue.load(cell_of<Part>(tile, thread_index()));
    // Where the weights came early, the first rows were requested after all of them.
    if (!Config::refills || (Config::loads_early && !Config::has_prologue && is_first)) cp_async_wait<0>();
    if (!Config::refills) sync_block();
    Multiplier<Operand, Config::rows, Config::strips> multiplier;
#pragma unroll(Config::refills || Config::converts ? 1 : Map::steps)
    for (int step = 0; step < Map::steps; ++step) {
      if constexpr (Config::refills) {
        cp_async_wait<steps_ahead - 1>();
        sync_block();
        refill(slot_ == 0 ? Config::slots - 1 : slot_ - 1);
      }
#pragma unroll
      for (int turn = 0; turn < Config::turns; ++turn) multiply_turn(part, tile, step, turn, multiplier);
      slot_ = Config::refills && slot_ + 1 == Config::slots ? 0 : slot_ + 1;
    }

    multiplier.finish([&](int row, int place, float sum) NORMRUN_INLINE { partials(map_.warp, row)[place] = sum; });
    sync_block();
    finish_cell(part, tile, thread_index(), first_loads);
#pragma unroll 1
    for (int cell = thread_index() + Config::threads; cell - map_.lane < Config::rows * Part::width;
         cell += Config::threads)
      finish_cell(part, tile, cell, part.epilogue.load(cell_of<Part>(tile, cell)));
  }

  template <class Part, class Multiplier>
  NORMRUN_INLINE void multiply_turn(const Part& part, int tile, int step, int turn, Multiplier& multiplier) const {
    const int within_step = map_.run_of(turn) * Map::run;
    const int k = step * Map::step_depth + within_step;
    if (!Map::is_inside(k - map_.lane % 4 * Map::run)) return;
    const bool is_inside = Config::depth % (4 * Map::run) == 0 || k < Config::depth;
    typename WeightRing<Config>::Run runs[Config::strips];
#pragma unroll
    for (int strip = 0; strip < Config::strips; ++strip) runs[strip] = ring_.take(slot_, turn, strip);
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      Chunk<Operand> weights[Config::strips] = {};
#pragma unroll
      for (int strip = 0; strip < Config::strips; ++strip) {
        if (is_inside) weights[strip] = converted(part, tile, strip, k, chunk, runs[strip]);
      }
      const int place = (Config::holds_rows ? step : slot_) * Map::step_depth + within_step + chunk * chunk_depth;
      multiplier.add(weights, [&](int row) NORMRUN_INLINE {
        return is_inside ? *row_element<Chunk<Operand>>(row, place) : Chunk<Operand>{};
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

  template <class T>
  NORMRUN_INLINE static T* row_element(int row, int place) {
    return reinterpret_cast<T*>(shared_memory() + Config::rows_offset + row * row_pitch + place * sizeof(Operand));
  }

  /// Starts copying `Depth` elements of each row of `a`, from the depth `first` to `place` in shared memory.
  template <int Depth>
  NORMRUN_INLINE void request_rows(int first, int place) const {
    constexpr int pieces = Depth / chunk_depth;
#pragma unroll 4
    for (int piece = thread_index(); piece < Config::rows * pieces; piece += Config::threads) {
      const int row = quotient(piece, pieces);
      const int k = modulo(piece, pieces) * chunk_depth;
      if (row < rows_ && Map::is_inside(first + k)) {
        copy_bytes_async<16>(row_element<char>(row, place + k),
                             reinterpret_cast<const char*>(a_.base + row * a_.leading + first + k));
      }
    }
  }

  NORMRUN_INLINE void request_first_rows() const {
    if constexpr (!Config::holds_rows) {
      static_assert(steps_ahead <= Map::steps);
      request_rows<steps_ahead * Map::step_depth>(0, 0);
    } else if constexpr (!Config::has_prologue) {
      request_rows<Config::depth>(0, 0);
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
  template <class Part, class Loaded>
  NORMRUN_INLINE void finish_cell(const Part& part, int tile, int cell, const Loaded& loaded) const {
    if (cell - map_.lane >= rows_ * Part::width) return;
    const int row = min_of<Index>(quotient(cell, Part::width), rows_ - 1);
    const int place = modulo(cell, Part::width);
    float sums[Part::matrices];
#pragma unroll
    for (int matrix = 0; matrix < Part::matrices; ++matrix) {
      const int strip = place / strip_columns * Part::matrices + matrix;
      const float* const first = partials(0, row) + strip * strip_columns + place % strip_columns;
      sums[matrix] =
          merge_strided<Map::warps, Config::rows * partial_pitch>(reinterpret_cast<const Sum<float>*>(first)).value;
    }
    part.epilogue.finish(cell_of<Part>(tile, cell), loaded, sums);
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
