// The same work on many sets of flat tensors. One graph holds a fixed number of sets, each with a length of its own,
// so one plan serves any model, and on a GPU its alike regions share one launch.
#pragma once

#include <functional>
#include <normrun/plan.hpp>
#include <span>

#include "cuda/launch.cuh"
#include "graph/node_writer.hpp"

namespace normrun::optim {

/// Writes one set's part of the graph. A set's tensors are bound in the order in which it declares them.
class SetWriter {
 public:
  SetWriter(NodeWriter& writer, int number);

  NodeWriter& nodes() { return writer_; }
  /// The symbol that stands for this set's length.
  const std::string& length() const { return length_; }
  /// The names of its tensors.
  const std::vector<std::string>& ports() const { return ports_; }

  Json input(const std::string& role, DType dtype, const Json& shape);
  void output(const std::string& role, const Json& value, DType dtype);
  /// Writes `next` into the input. Other readers of `next` get it unrounded.
  void update(const Json& input, const Json& next);
  /// A scalar that all sets share.
  Json shared(const std::string& name, DType dtype, bool is_on_host);

 private:
  std::string name_for(const std::string& role);

  NodeWriter& writer_;
  int number_;
  std::string length_;
  std::vector<std::string> ports_;
};

class ForEach {
 public:
  /// `write` is called for each of the graph's `sets`. No set may be longer than `most_length`.
  ForEach(const std::function<void(SetWriter&)>& write, int sets, std::int64_t most_length, DType precision,
          const std::string& device);

  /// Each gives a shared scalar its value, if the graph has it.
  void share(const std::string& name, double number);
  void share(const std::string& name, const void* memory);

  /// Starts to gather sets for this stream. Where too few come to fill the graph, the others work on `spare` with a
  /// length of 1.
  void begin(void* stream, void* spare);
  /// First runs the gathered sets if the graph is full. No two sets may share memory that one of them writes.
  void add(std::int64_t length, std::span<const void* const> tensors);
  /// Runs those that remain.
  void finish();

 private:
  struct Set {
    SymbolSlot length;
    std::vector<Slot> tensors;
  };

  void bind(const Set& set, std::int64_t length, std::span<const void* const> tensors);
  void run(Overlap overlap);

  std::optional<Executor> executor_;
  std::vector<Set> sets_;
  std::map<std::string, Slot> shared_;
  std::size_t gathered_ = 0;
  /// Whether some sets have run since `begin`.
  bool has_run_ = false;
  void* stream_ = nullptr;
  /// The spare memory, once for each tensor of a set.
  std::vector<const void*> spares_;
};

}  // namespace normrun::optim
