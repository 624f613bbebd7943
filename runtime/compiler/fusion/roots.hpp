#pragma once

#include "compiler/fusion/index_map.hpp"
#include "program/program.hpp"

namespace normrun {

/// Work that is done in exactly one region. All other values are computed wherever a root needs them.
struct Root {
  ValueId value;
  /// The buffer that it must be stored in, if any.
  std::optional<int> buffer{};
  /// Its place in `Roots::order`, or -1 for one that the fuser adds.
  int number = -1;
  bool is_cut = false;
  /// The part of the buffer that it fills, if not all.
  std::optional<Location> piece{};
  /// It overwrites what the drafts up to this one store.
  int after = -1;
  /// The piece shares sectors of memory with its neighbours, so it joins their region if it can.
  bool shares_sectors = false;
};

struct Roots {
  /// In topological order. The roots of the largest outputs come first, so that they decide the regions' shapes.
  std::vector<Root> order;
  /// For each value: one region computes it, and all others must load it.
  std::vector<bool> computed_once;
  /// For each value: loading it costs less than computing it again.
  std::vector<bool> worth_storing;
};

/// An output's buffer has its binding's index. With `fuse` off, every tensor of the graph is a root.
Roots find_roots(const Program& program, bool fuse);

/// The value's size with each symbol taken as large, so that fusion decides the same for every batch size.
std::int64_t nominal_bytes(const Instruction& instruction);

}  // namespace normrun
