#include "harness/saved_outputs.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "harness/summary.hpp"

namespace normrun {

bool replaces_state(const Job& job, const Path& file) {
  return std::filesystem::is_regular_file(file) && (!job.inputs().resumed().file.empty() || job.inputs().reads(file));
}

std::string find_diverged_state(const Job& job, const HostTensors& state) {
  const Program& program = Internals::state_of(job.plan()).program();
  for (const Binding& output : program.bindings) {
    if (!output.updates) continue;
    const Binding& input = program.bindings[*output.updates];
    const auto& [name, tensor] = *state.find(state.contains(input.name) ? input.name : output.name);
    const Summary after = summarize(tensor);
    if (after.nans + after.infinities == 0) continue;
    // State may start out so, as a running maximum does at -inf.
    const Summary before = summarize(job.inputs().get(input, tensor.shape));
    if (after.nans > before.nans || after.infinities > before.infinities)
      return fmt::format("{} holds {} NaN and {} infinite values", quote(name), after.nans, after.infinities);
  }
  return {};
}

HostTensors tensors_to_keep(const Job& job, const Path& file) {
  const ResumedFile& resumed = job.inputs().resumed();
  const bool is_replaced = is_same_file(resumed.file, file);
  HostTensors kept;
  if (is_npy(file)) return kept;
  for (const StoredTensor& tensor : resumed.unwritten) {
    if (!is_replaced && !contains(resumed.frozen, tensor.name)) continue;
    if (is_replaced && !tensor.can_be_written_back())
      refuse(tensor.place(), "its dtype {} cannot be written back; save into another file", quote(tensor.dtype_name));
    kept.emplace(tensor.name, tensor.read());
  }
  return kept;
}

}  // namespace normrun
