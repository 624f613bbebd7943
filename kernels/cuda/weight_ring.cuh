// Weights on their way from global memory to a warp's registers, through a cp.async ring in shared memory.
//
// A step is 64 bytes along the depth for each column of a tile, and the warps of a block take the depth's steps in turn.
// A warp reads only what it copied, so the ring needs no barrier across warps.
#pragma once

#include "multipliers.cuh"
#include "product_parts.cuh"

namespace normrun {

/// How a block's threads share the depth.
template <class Config>
struct DepthMap {
  static constexpr int warps = Config::threads / 32;
  /// The elements that one lane takes in a step, and those that its warp takes.
  static constexpr int run = 128 / bits_of<typename Config::Stored>;
  static constexpr int step_depth = 4 * run;
  static constexpr int steps = (Config::depth + warps * step_depth - 1) / (warps * step_depth);

  NORMRUN_INLINE int warp_start(int step) const { return (step * warps + warp) * step_depth; }
  NORMRUN_INLINE int lane_start(int step) const { return warp_start(step) + lane % 4 * run; }
  NORMRUN_INLINE static bool is_inside(int k) { return Config::depth % (warps * step_depth) == 0 || k < Config::depth; }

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
      sources_[index] = Config::is_along_depth ? base + min_of(first + map_.lane / 4, Part::columns - 1) * line_bytes_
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
  NORMRUN_INLINE Run take(int slot, int strip) const {
    const char* const own = memory(slot) + strip * strip_step_bytes;
    if constexpr (Config::is_along_depth) {
      return reinterpret_cast<const Run*>(own)[map_.lane];
    } else {
      Run run{};
#pragma unroll
      for (int index = 0; index < Map::run; ++index) {
        const int element = (4 * index + map_.lane % 4) * strip_columns + map_.lane / 4;
        run.put(index, place_in(reinterpret_cast<const Stored*>(own), element).element());
      }
      return run;
    }
  }

 private:
  NORMRUN_INLINE static constexpr long long bytes_in(long long elements) {
    return is_packed<Stored> ? elements >> 1 : elements * static_cast<int>(sizeof(Stored));
  }

  // Weights of shape [in, out] are copied across the columns, with each lane keeping to one strip.
  static constexpr int sources = Config::is_along_depth ? Config::strips : 1;
  static constexpr int strip_bytes = strip_columns * bits_of<Stored> / 8;
  static constexpr int piece = Config::is_along_depth ? 16 : min_of(strip_bytes, 16);
  static constexpr int pieces_in_strip = Config::is_along_depth ? 1 : strip_bytes / piece;
  static constexpr int lines_at_once = 32 / (Config::strips * pieces_in_strip);

  NORMRUN_INLINE int own_strip() const { return map_.lane / pieces_in_strip % Config::strips; }

  NORMRUN_INLINE char* memory(int slot) const {
    return shared_memory() + Config::ring_offset + (slot * Map::warps + map_.warp) * Config::strips * strip_step_bytes;
  }

  /// Calls `copy(place in the slot, address)` for each piece that this lane copies in a step.
  template <class Copy>
  NORMRUN_INLINE void for_each_piece(int step, Copy copy) const {
    if constexpr (Config::is_along_depth) {
      const int k = map_.lane_start(step);
#pragma unroll
      for (int strip = 0; strip < Config::strips; ++strip) {
        if (Map::is_inside(k)) copy(strip * strip_step_bytes + map_.lane * piece, sources_[strip] + bytes_in(k));
      }
    } else {
      const int within_strip = map_.lane % pieces_in_strip * piece;
#pragma unroll
      for (int first = 0; first < Map::step_depth; first += lines_at_once) {
        // The lines that the four lanes of a column take together are neighbours in the slot, and so in distinct banks.
        const int line = first + map_.lane / (32 / lines_at_once);
        const int k = map_.warp_start(step) + line % 4 * Map::run + line / 4;
        if (Map::is_inside(k)) {
          copy(own_strip() * strip_step_bytes + line * strip_bytes + within_strip,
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
