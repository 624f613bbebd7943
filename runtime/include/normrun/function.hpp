#pragma once

#include <initializer_list>
#include <normrun/plan.hpp>
#include <span>

namespace normrun {

/// One of the caller's arrays, under the name of an input or an output. The view owns nothing.
struct ArrayView {
  std::string_view name;
  /// The device's memory. A host scalar lies on the host instead, as a `double`, or an `int64_t` if it is an integer.
  const void* data = nullptr;
  /// Leave the shape empty where the other arrays settle it.
  std::span<const std::int64_t> shape{};
  /// In elements. Leave the strides empty where the array lies as the graph says.
  std::span<const std::int64_t> strides{};
};

/// A graph that can be called at any sizes and strides. The first call with new ones prepares a plan, and later calls
/// find it. Copies of a function share their plans, and any number of threads may call them.
class NORMRUN_API Function {
 public:
  class Call;

  /// The first `exact_sizes` sizes that a symbol takes get plans of their own, which are the fastest. Later sizes share
  /// one plan for each power of 2. A symbol in `options.dims` has one plan for its range, and takes no other size.
  explicit Function(const Graph& graph, const Options& options = {}, int exact_sizes = 8);
  /// Opens a graph file or a plan file.
  static Function load(const std::filesystem::path& file, const Options& options = {}, int exact_sizes = 8);

  /// Takes an array for each input, and for each output that updates none.
  void operator()(std::span<const ArrayView> arrays, void* stream = nullptr) const;
  void operator()(std::initializer_list<ArrayView> arrays, void* stream = nullptr) const {
    (*this)(std::span(arrays), stream);
  }

  /// Prepares a call on arrays of these shapes and strides, and ignores their `data`. Outputs may be left out, and the
  /// call then says how to allocate them. A `device` replaces that of the options.
  Call prepare(std::span<const ArrayView> arrays, std::string_view device = {}) const;

 private:
  friend struct Internals;
  class State;
  explicit Function(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// A function's call on arrays of fixed shapes and strides. Copies are cheap, and any number of threads may run one.
class NORMRUN_API Function::Call {
 public:
  const Plan& plan() const;
  /// An input or an output, at this call's sizes.
  TensorInfo tensor(std::string_view name) const;
  /// The outputs that need memory, and that `prepare` had no array for. They stand in the order of their names.
  const std::vector<TensorInfo>& results() const;

  /// `memory` has the `data` of each array that `prepare` was given, in that order, and then that of each result.
  /// Without a `workspace` of `plan().workspace_bytes()`, the first run of a thread on a stream allocates one. On the
  /// CPU, all calls of a function share those, and keep them as long as the function or one of them lives.
  void run(std::span<const void* const> memory, void* stream = nullptr, void* workspace = nullptr) const;

 private:
  friend struct Internals;
  class State;
  explicit Call(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace normrun
