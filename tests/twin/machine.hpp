// What a kernel compiled for the host asks of the pretend GPU. It includes nothing, to keep those compiles quick.
#pragma once

namespace twin {

struct Machine {
  int (*thread_index)();
  int (*block_index)();
  /// Of the block of that rank in this one's cluster; -1 for its own.
  char* (*shared_memory)(int rank);
  void (*sync_block)();
  void (*sync_warpgroup)();
  /// Takes up to 6 words of each lane of the warp, and returns all of them, lane after lane.
  const unsigned* (*exchange)(const unsigned* words, int count);
  void (*yield)();
  /// Says that the kernel is not merely spinning.
  void (*note_progress)();
  void (*copy_async)(void* to, const void* from, int bytes);
  void (*commit_copies)();
  void (*wait_copies)(int pending);
  /// Of the whole grid, or else of the cluster.
  void (*arrive)(bool grid);
  void (*await_arrivals)(bool grid);
  void (*fault)(const char* message);
};

/// What the pretend GPU puts in a tensor map: a tensor of 16-bit elements, and its box.
struct TensorMap {
  const unsigned short* base;
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  long long strides[5];
  int extents[5];
  int box[5];
  char unused[40];
  // NOLINTEND(modernize-avoid-c-arrays)
};

using Entry = void (*)(const Machine* machine, const void* arguments);

}  // namespace twin
