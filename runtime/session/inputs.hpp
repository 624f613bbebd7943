#pragma once

#include "api/plan_file.hpp"
#include "session/batches.hpp"

namespace normrun {

using Sizes = std::map<std::string, std::int64_t>;

struct InputSources {
  /// Each is FILE, NAME=FILE or NAME=FILE:KEY.
  std::vector<std::string> specs{};
  std::uint64_t seed = 0;
  /// An earlier run's outputs, which replace the inputs that they update.
  Path resume{};
  /// Each is NAME=VALUE.
  std::vector<std::string> settings{};
  /// A file of which each step takes the next rows.
  Path batches{};
  /// A file of state under the inputs' names, which need not exist yet.
  Path checkpoint{};
  /// Tensors that a library's user gives, by their names.
  std::vector<StoredTensor> tensors{};
};

/// What a run knows of the file that it resumes from.
struct ResumedFile {
  Path file{};
  /// The file's tensors that are no outputs of this graph.
  std::vector<StoredTensor> unwritten{};
  /// The names of those among them that give an input: weights that an earlier graph trained, and this one only reads.
  std::vector<std::string> frozen{};
};

/// Where a run's inputs come from. In this list, a later source overrides an earlier one: draws, whole files, a
/// checkpoint, NAME=FILE, settings, batches. The checkpoint overrides them all for an input that the graph updates.
class Inputs {
 public:
  /// Only headers are read.
  Inputs(const Model& model, const InputSources& sources);

  std::uint64_t seed() const { return seed_; }

  const ResumedFile& resumed() const { return resumed_; }
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }
  const Batches& batches() const { return batches_; }
  /// Where the run's first step begins.
  const Position& start() const { return start_; }
  bool reads(const Path& file) const;

  /// Logs each input that is drawn although a file seems to hold it under another name, and the weights that a model
  /// of called graphs leaves unused.
  void warn_of_unused_tensors() const;
  /// The names of the tensors that give no input, in the files that were given whole.
  std::vector<std::string> unused_names() const;
  /// The names of the inputs that no file gives.
  std::vector<std::string> drawn_names() const;

  /// Refuses to write a file that is read, unless it `takes_outputs` and either is the resumed file or holds only state
  /// that the outputs replace.
  void check_not_lost(const Path& file, bool takes_outputs) const;

  /// The size of each symbol for this run, from the files' shapes, the options and the defaults.
  /// Symbols that the options leave open are entered there.
  Sizes settle_sizes(Source& source) const;

  /// The input of the first step, in the graph's dtype. `shape` is what the graph expects.
  HostTensor get(const Binding& input, const Extents& shape) const;
  /// The same a piece at a time, so that it is never in memory twice.
  void feed(const Binding& input, const Extents& shape, const TakePiece& take) const;

 private:
  void add_file(const std::string& path);
  void add_state(const Path& path, const std::vector<std::string>& given_by_name);
  /// Returns the input's name.
  std::string add_setting(const std::string& setting);
  void add_checkpoint(const Path& path, const std::vector<std::string>& given_by_name);
  void add_batches(const Path& path, const std::vector<std::string>& given_by_name);
  bool is_given(const std::string& input) const;
  std::vector<StoredTensor> unused_tensors() const;
  void add_named(const std::string& name, const std::string& location);
  bool is_renewed_by_a_run(const StoredTensor& tensor) const;

  const Model& model_;
  std::uint64_t seed_;
  /// By input.
  std::map<std::string, StoredTensor> stored_;
  /// The inputs that are set to one number.
  std::map<std::string, Number> constants_;
  /// All that the files hold.
  std::map<Path, std::vector<StoredTensor>> files_;
  /// The files whose tensors go by their own names, and not by NAME=FILE.
  std::vector<Path> whole_files_;
  ResumedFile resumed_;
  std::optional<Checkpoint> checkpoint_;
  Batches batches_;
  Position start_;
};

/// Gives `take` the tensor in the input's dtype, a piece at a time. `shape` is what the graph expects.
void feed_stored(const StoredTensor& stored, const Binding& input, const Extents& shape, const TakePiece& take);
void warn_of_conversion(const StoredTensor& stored, DType dtype);

}  // namespace normrun
