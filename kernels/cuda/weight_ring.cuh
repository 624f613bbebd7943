// Weights on their way from global memory to a block's registers, through a cp.async ring in shared memory.
#pragma once

#include "multipliers.cuh"
#include "product_parts.cuh"

namespace normrun {

/// How a block's threads share the depth. In one turn, each lane takes a run of 16 bytes of its column, and the block
/// 512.
template <class Config>
struct DepthMap {
  static constexpr int warps = Config::threads / 32;
  static constexpr int run = 128 / bits_of<typename Config::Stored>;
  static constexpr int turn_depth = warps * 4 * run;
  static constexpr int step_depth = Config::turns * turn_depth;
  static constexpr int steps = (Config::depth + step_depth - 1) / step_depth;

  /// Within a step.
  NORMRUN_INLINE int run_of(int turn) const { return (turn * warps + warp) * 4 + lane % 4; }
  NORMRUN_INLINE static bool is_inside(int k) { return Config::depth % step_depth == 0 || k < Config::depth; }

  const int warp = unsigned_div(thread_index(), 32);
  const int lane = modulo(thread_index(), 32);
};

/// Starts copying `Bytes` to shared memory. The unaligned build copies them at once, byte by byte.
template <int Bytes>
NORMRUN_INLINE inline void copy_bytes_async(char* to, const char* from) {
  if constexpr (aligned_build) {
    cp_async<Bytes>(to, from);
  } else {
#pragma unroll
    for (int byte = 0; byte < Bytes; ++byte) to[byte] = from[byte];
  }
}

template <class Config>
class WeightRing {
 public:
  using Stored = typename Config::Stored;
  using Map = DepthMap<Config>;
  using Run = RawVector<Stored, Map::run>;

  /// Aims the following requests at one tile of a part.
  template <class Part>
  NORMRUN_INLINE void aim(const Part& part, int tile, int batch) {
#pragma unroll
    for (int index = 0; index < sources; ++index) {
      const int strip = Config::is_along_depth ? index : own_strip();
      const Matrix<Stored> matrix = part.weights.matrix(strip, batch);
      const int first = Part::first_column(tile, strip);
      const char* const base = reinterpret_cast<const char*>(matrix.base);
      line_bytes_ = bytes_in(matrix.leading);
      sources_[index] = Config::is_along_depth ? base + min_of(first + map_.warp, Part::columns - 1) * line_bytes_
                                               : base + bytes_in(min_of(first, Part::columns - strip_columns));
    }
  }

  NORMRUN_INLINE void request(int step, int slot) const {
    for_each_piece(step, [&](int place, const char* from) { copy_bytes_async<piece>(memory(slot) + place, from); });
  }

  /// Unlike `request`, this is right even while the kernel before still writes the weights.
  NORMRUN_INLINE void prefetch(int step) const {
    for_each_piece(step, [](int /*place*/, const char* from) { prefetch_l2(from); });
  }

  /// This lane's run along the depth, in its column of a strip.
  NORMRUN_INLINE Run take(int slot, int turn, int strip) const {
    const char* const own = memory(slot) + strip * strip_columns * pitch;
    if constexpr (Config::is_along_depth) {
      return reinterpret_cast<const Run*>(own + map_.lane / 4 * pitch)[map_.run_of(turn)];
    } else {
      Run run{};
#pragma unroll
      for (int index = 0; index < Map::run; ++index) {
        const int element = line_in_slot(map_.run_of(turn) * Map::run + index) * strip_columns + map_.lane / 4;
        run.put(index, place_in(reinterpret_cast<const Stored*>(own), element).element());
      }
      return run;
    }
  }

 private:
  static_assert(Map::warps == strip_columns, "each warp copies one column of a strip");
  static constexpr int pitch = ring_pitch_for(Config::turns);
  // Weights of shape [in, out] are copied across the columns, with each thread keeping to one strip.
  static constexpr int sources = Config::is_along_depth ? Config::strips : 1;
  static constexpr int strip_bytes = strip_columns * bits_of<Stored> / 8;
  static constexpr int piece = Config::is_along_depth ? 16 : min_of(strip_bytes, 16);
  static constexpr int pieces_in_strip = Config::is_along_depth ? 1 : strip_bytes / piece;
  static constexpr int pieces_in_line = Config::strips * pieces_in_strip;

  NORMRUN_INLINE static constexpr long long bytes_in(long long elements) {
    return is_packed<Stored> ? elements >> 1 : elements * static_cast<int>(sizeof(Stored));
  }

  /// For [in, out]: the lines that the four lanes of a column take together are neighbours, and so in distinct banks.
  NORMRUN_INLINE static int line_in_slot(int k) {
    return k - modulo(k, 4 * Map::run) + modulo(k, Map::run) * 4 + modulo(quotient(k, Map::run), 4);
  }

  NORMRUN_INLINE int own_strip() const { return map_.lane / pieces_in_strip % Config::strips; }

  NORMRUN_INLINE static char* memory(int slot) {
    return shared_memory() + Config::ring_offset + slot * Config::strips * strip_columns * pitch;
  }

  /// Calls `copy(place in the slot, address)` for each piece that this thread copies in a step. An SM asks L2 for a
  /// limited number of cache lines a second, so a warp takes whole lines where it can.
  template <class Copy>
  NORMRUN_INLINE void for_each_piece(int step, Copy copy) const {
    if constexpr (Config::is_along_depth) {
#pragma unroll
      for (int index = 0; index < Config::strips * Config::turns; ++index) {
        const int strip = index / Config::turns;
        const int run = index % Config::turns * 32 + map_.lane;
        const int k = step * Map::step_depth + run * Map::run;
        if (Map::is_inside(k))
          copy((strip * strip_columns + map_.warp) * pitch + run * piece, sources_[strip] + bytes_in(k));
      }
    } else {
      const int within_strip = map_.lane % pieces_in_strip * piece;
#pragma unroll
      for (int first = 0; first < Map::step_depth; first += Config::threads / pieces_in_line) {
        const int line = first + quotient(thread_index(), pieces_in_line);
        const int k = step * Map::step_depth + line;
        if (Map::is_inside(k)) {
          copy(own_strip() * strip_columns * pitch + line_in_slot(line) * strip_bytes + within_strip,
               sources_[0] + k * line_bytes_ + within_strip);
        }
      }
    }
  }

  Map map_;
  const char* sources_[sources];
  long long line_bytes_;
};

}  // namespace normrun
