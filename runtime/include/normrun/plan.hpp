#pragma once

#include <normrun/export.h>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <normrun/graph.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace normrun {

/// One size, or all from `least` to `most`.
struct Range {
  Range(std::int64_t size = 0) : least(size), most(size) {}  // NOLINT(google-explicit-constructor)
  Range(std::int64_t from, std::int64_t to) : least(from), most(to) {}

  std::int64_t least;
  std::int64_t most;
};

/// The application's own link to the other ranks, for `sync` and `all_reduce`. It must outlive the plan.
struct Communicator {
  /// An ncclComm_t, which the cuda device uses.
  void* nccl = nullptr;
  /// An MPI_Comm, which the other devices use: `(std::uintptr_t)comm`.
  std::uintptr_t mpi = 0;
};

struct Options {
  /// "auto", "cuda", "cuda:N", "cpu" or "reference".
  std::string device = "auto";
  /// Such as "sm_90": compile for a typical card of that kind, with no GPU. Such a plan can be saved, not run.
  std::string arch{};
  /// Sizes for the graph's symbols, in place of its defaults.
  std::map<std::string, Range> dims{};
  bool fuse = true;
  /// Lets tensors whose lives do not overlap share workspace.
  bool reuse = true;
  /// The most streams to use, the caller's included.
  int streams = 8;
  bool cache = true;
  /// Empty means NORMRUN_CACHE_DIR, or else normrun under the XDG cache folder.
  std::filesystem::path cache_dir{};
  /// The most threads that the cpu device uses; 0 for OpenMP's default.
  int threads = 0;
  Communicator communicator{};
  /// Times the likeliest schedules on the GPU while compiling, which takes seconds. The cache keeps the result.
  bool tune = false;
  /// Plans as if the GPU had only this many SMs, which leaves room for other kernels; 0 for all.
  int sms = 0;
  /// The application runs collectives of its own on the GPU. Unless `sms` is set, cooperative launches then leave some
  /// SMs free, and so never wait for a collective to end. A `communicator` implies it.
  bool beside_collectives = false;
};

/// An input or output of one plan, and a symbol of one plan. Look them up once; using them costs nothing.
enum class Slot : int {};
enum class SymbolSlot : int {};

struct TensorInfo {
  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  /// In elements.
  std::vector<std::int64_t> strides;
  /// From its first element to its last, gaps included.
  std::int64_t bytes;
  std::optional<std::int64_t> uid;
  /// It is given by value, with `Executor::set`.
  bool host;
  /// The input whose buffer this output is written into. It needs no binding of its own.
  std::optional<Slot> updates;
};

/// A graph prepared for one device. It never changes; copies are cheap, and any number of threads may share one.
class NORMRUN_API Plan {
 public:
  static Plan compile(const Graph& graph, const Options& options = {});
  /// Opens a graph file or a plan file. A plan file brings its own sizes, fusion, reuse, streams and limit on SMs.
  static Plan load(const std::filesystem::path& file, const Options& options = {});
  void save(const std::filesystem::path& file) const;

  std::string device() const;
  std::vector<Slot> inputs() const;
  std::vector<Slot> outputs() const;
  Slot slot(std::string_view name) const;
  Slot slot_of_uid(std::int64_t uid) const;
  SymbolSlot symbol(std::string_view name) const;
  /// At the largest sizes of the plan.
  TensorInfo tensor(Slot slot) const;
  /// Whether its layout is blocked_128x4. Its strides are then those of rows padded to 4 columns, before they are
  /// permuted.
  bool is_blocked(Slot slot) const;
  std::int64_t workspace_bytes() const;
  /// Kernels, streams and memory as JSON: what `normrun plan --json` prints.
  std::string describe() const;

 private:
  friend struct Internals;
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

enum class Workspace { owned, given_by_caller };

/// Runs a plan, for one thread at a time. Bindings, scalars and sizes stay until they are changed.
/// Only the constructor allocates on a GPU's behalf, and the first `bind` of an address that is no multiple of 16,
/// which loads or compiles the plan's kernels for such addresses.
class NORMRUN_API Executor {
 public:
  explicit Executor(const Plan& plan, Workspace workspace = Workspace::owned);
  Executor(Executor&& other) noexcept;
  Executor& operator=(Executor&& other) noexcept;
  ~Executor();

  /// `memory` belongs to the plan's device, and needs only the alignment of one element.
  void bind(Slot slot, const void* memory);
  void bind(std::string_view name, const void* memory);
  void bind_uid(std::int64_t uid, const void* memory);
  void set(Slot slot, double value);
  void set(std::string_view name, double value);
  /// An integer keeps all its bits.
  template <std::integral Integer>
  void set(Slot slot, Integer value) {
    set_integer(slot, static_cast<std::int64_t>(value));
  }
  template <std::integral Integer>
  void set(std::string_view name, Integer value) {
    set(slot_of(name), value);
  }
  /// Within the range that the plan was compiled for. Each symbol starts at its largest.
  void resize(SymbolSlot symbol, std::int64_t size);
  void resize(std::string_view symbol, std::int64_t size);
  /// At the current sizes.
  TensorInfo tensor(Slot slot) const;

  /// On a GPU it queues the work on `stream` (a cudaStream_t) and returns: it never allocates, compiles or waits, and
  /// may be captured. `workspace`, aligned to 16 bytes, may hold anything, and replaces the executor's own.
  void execute(void* stream = nullptr, void* workspace = nullptr);

 private:
  friend struct Internals;
  struct State;

  Slot slot_of(std::string_view name) const;
  void set_integer(Slot slot, std::int64_t value);

  std::unique_ptr<State> state_;
};

}  // namespace normrun
