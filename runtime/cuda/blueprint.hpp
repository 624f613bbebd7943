#pragma once

#include "compiler/arrangement.hpp"
#include "compiler/fuse.hpp"
#include "compiler/memory.hpp"
#include "cuda/card.hpp"
#include "cuda/source.hpp"
#include "device/executable.hpp"

namespace normrun::cuda {

constexpr Abilities abilities{ProductSupport::fused, Segments::within_warps, true};

struct Settings {
  bool fuse = true;
  bool reuse = true;
  int streams = 1;
  /// For sweeps and tests: the place in the ranking, modulo its length, of the tiling that each kernel takes...
  int candidate = 0;
  /// ...or only this one.
  std::optional<int> swept_kernel{};
};

/// One build of a launch's kernel.
struct Variant {
  Tiling tiling;
  KernelSource source;
  KernelShape shape;
  /// It serves a region of at least this many elements, unless an earlier variant does.
  double least_elements = 0;
};

struct Launch {
  Workload load;
  Size elements;
  /// For the largest sizes first.
  std::vector<Variant> variants{};
  std::optional<int> partial_count{};
  /// The workspace has room for this many partials.
  std::int64_t most_teams = INT32_MAX;

  int variant_for(SymbolValues sizes) const;
};

/// A kernel of our own, or a library's.
struct Operation {
  std::variant<Launch, LibraryCall> work;
  /// The buffer through which its teams talk, or the library's workspace; -1 if it needs none.
  int scratch = -1;
};

/// A program as launches, streams and workspace offsets for one kind of card. Making it needs no GPU and no compiler.
struct Blueprint : Arrangement {
  Target target;
  std::vector<Operation> operations;
  int symbol_count;
  /// A sweep binds only aligned memory, and so needs no narrow builds.
  bool serves_misaligned;
};

/// Empty for a library call.
std::span<const Variant> variants_of(const Operation& operation);

/// Null for anything but a matmul.
const Product* product_of(const Operation& operation);

/// `op_names` has the op of each node, from which kernels take their names.
Blueprint draw_blueprint(const Program& program, const std::vector<std::string>& op_names, const Target& target,
                         const Settings& settings);

}  // namespace normrun::cuda
