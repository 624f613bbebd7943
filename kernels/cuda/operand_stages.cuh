// The stages in shared memory through which a many-row product's operands pass, and the warp that fills them.
//
// A stage holds a tile's rows of `a`, then its columns of weights, over 64 of the depth. All lie in lines of 128 bytes,
// whose 16-byte pieces are swizzled. The blocks of a cluster take the same columns, so each copies a share of the
// weights for all of them.
#pragma once

#include "hardware_sm90.cuh"
#include "product_parts.cuh"

namespace normrun {

constexpr int stage_line_bytes = 2 * stage_depth;

NORMRUN_INLINE inline char* swizzled(char* lines, int line, int piece) {
  return lines + line * stage_line_bytes + (piece ^ (line & 7)) * 16;
}

/// The tensors that TMA copies from: `a`, and the weights of each matrix.
template <int Matrices>
struct TensorMaps {
  TensorMap a;
  TensorMap weights[Matrices];
};

template <class Config>
class OperandStages {
 public:
  using Operand = typename Config::Operand;
  static constexpr int per_tile = (Config::depth + stage_depth - 1) / stage_depth;

  /// One thread of the block calls this first.
  NORMRUN_INLINE void open() const {
    for (int stage = 0; stage < Config::stages; ++stage) {
      mbarrier_init(barriers() + stage);
      mbarrier_init(barriers() + Config::stages + stage, Config::cluster * consumer_warps / 2);
    }
  }

  NORMRUN_INLINE char* rows() const { return memory_ + stage_ * stage_bytes; }
  NORMRUN_INLINE char* weights() const { return rows() + tile_rows * stage_line_bytes; }
  /// Two more barriers, for the consumers.
  NORMRUN_INLINE Mbarrier* spare_barriers() const { return barriers() + 2 * Config::stages; }

  NORMRUN_INLINE void skip(int count) {
    stage_ += count % Config::stages;
    parity_ ^= (count / Config::stages + (stage_ >= Config::stages ? 1 : 0)) & 1;
    stage_ -= stage_ >= Config::stages ? Config::stages : 0;
  }

  NORMRUN_INLINE void wait_until_full() const { mbarrier_wait_in_block(barriers() + stage_, parity_); }

  /// Each warp of a consumer calls this when its products have read the stage before the current one.
  NORMRUN_INLINE void release_previous() const {
    Mbarrier* const empty = barriers() + Config::stages + (stage_ == 0 ? Config::stages : stage_) - 1;
    if (lane_ < Config::cluster) Config::cluster == 1 ? mbarrier_arrive(empty) : mbarrier_arrive_in(empty, lane_);
  }

  /// Fills the next stage, once it is empty in all blocks of the cluster. All lanes of the producer's warp call it.
  template <class Part>
  NORMRUN_INLINE void fill(const TensorMaps<Part::matrices>& maps, Matrix<Operand> a, int row_count, const Part& part,
                           int first_row, int first_column, int k) {
    wait_until_empty();
    Mbarrier* const full = barriers() + stage_;
    if constexpr (!aligned_build) {
      copy_by_element(a, row_count, part, first_row, first_column, k);
      if (lane_ == 0) mbarrier_arrive(full);
    } else if (lane_ == 0) {
      mbarrier_expect_tx(full, stage_bytes);
      tma_load<2, 1>(rows(), maps.a, full, k, first_row);
#pragma unroll
      for (int box = 0; box < boxes; ++box) {
        if (box % Config::cluster != block_index() % Config::cluster) continue;
        const int column = first_column + box * box_columns % Part::width;
        const TensorMap& map = maps.weights[box * box_columns / Part::width];
        char* const to = weights() + box * box_columns * stage_line_bytes;
        if constexpr (Config::permutes) {
          tma_load<5, Config::cluster>(to, map, full, k, column / 32);
        } else {
          tma_load<2, Config::cluster>(to, map, full, Config::is_along_depth ? k : column,
                                       Config::is_along_depth ? column : k);
        }
      }
    }
    sync_warp();
    skip(1);
  }

  /// Waits until all stages are empty.
  NORMRUN_INLINE void drain() {
    for (int count = 0; count < Config::stages; ++count, skip(1)) wait_until_empty();
  }

 private:
  static constexpr int stage_bytes = (tile_rows + Config::tile_columns) * stage_line_bytes;
  static constexpr int box_columns = Config::is_along_depth ? Config::tile_columns / 2 : stage_depth;
  static constexpr int boxes = Config::tile_columns / box_columns;

  NORMRUN_INLINE Mbarrier* barriers() const {
    return reinterpret_cast<Mbarrier*>(memory_ + Config::stages * stage_bytes);
  }

  NORMRUN_INLINE void wait_until_empty() const {
    mbarrier_wait_in_block(barriers() + Config::stages + stage_, parity_ ^ 1);
  }

  /// TMA needs aligned tensors. This is slow, and leaves the same bytes.
  template <class Part>
  NORMRUN_INLINE void copy_by_element(Matrix<Operand> a, int row_count, const Part& part, int first_row,
                                      int first_column, int first_k) const {
    const auto put = [](char* lines, int line, int place, const Operand* from) {
      reinterpret_cast<Operand*>(swizzled(lines, line, place / 8))[place % 8] = from != nullptr ? *from : Operand{};
    };
#pragma unroll 1
    for (int index = lane_; index < (tile_rows + Config::tile_columns) * stage_depth; index += 32) {
      const int line = index / stage_depth;
      const int k = first_k + index % stage_depth;
      if (line < tile_rows) {
        const int row = first_row + line;
        put(rows(), line, k - first_k, row < row_count && k < Config::depth ? a.base + row * a.leading + k : nullptr);
        continue;
      }
      const int own = line - tile_rows;
      const int permuted = (own & ~30) | (own & 6) << 2 | (own & 24) >> 2;
      const int column = first_column + (Config::permutes ? permuted : own) % Part::width;
      const Matrix<Operand> b = part.weights.matrix(own / Part::width, 0);
      const long long offset = Config::is_along_depth ? column * b.leading + k : k * b.leading + column;
      const Operand* const from = column < Part::columns && k < Config::depth ? b.base + offset : nullptr;
      Config::is_along_depth ? put(weights(), own, k - first_k, from)
                             : put(weights(), (own & ~63) + k - first_k, own & 63, from);
    }
    fence_async_proxy();
    sync_warp();
  }

  char* const memory_ = swizzle_aligned_shared_memory();
  const int lane_ = thread_index() % 32;
  int stage_ = 0;
  Word parity_ = 0;
};

}  // namespace normrun
