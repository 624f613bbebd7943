#pragma once

#include "reference/reference.hpp"
#include "session/bound_executor.hpp"

namespace normrun {

/// A graph or plan file with its inputs, compiled at the sizes that they settle.
class Job {
 public:
  explicit Job(Source source, const InputSources& sources = {});

  const Source& source() const { return source_; }
  const Inputs& inputs() const { return inputs_; }
  const Sizes& sizes() const { return sizes_; }
  const Plan& plan() const { return plan_; }
  bool has_state() const { return model_->has_state(); }

  HostTensors run(std::int64_t steps) const { return run_steps(plan_, sizes_, inputs_, steps); }
  Plan reference_plan(reference::Evaluate evaluate = {}) const;
  HostTensors run_reference(std::int64_t steps) const { return run_steps(reference_plan(), sizes_, inputs_, steps); }
  /// Those tensors of the file that are named like outputs. A file with none is refused.
  /// `unused` gets the names of the others.
  HostTensors read_expected(const Path& file, std::vector<std::string>* unused = nullptr) const;

 private:
  Source source_;
  std::shared_ptr<const Model> model_;
  Inputs inputs_;
  Sizes sizes_;
  Plan plan_;
};

}  // namespace normrun
