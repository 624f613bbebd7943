#include "harness/job.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {

Job::Job(Source source, const InputSources& sources)
    : source_(std::move(source)),
      model_(Internals::model_of(source_.graph)),
      inputs_(*model_, sources),
      sizes_(inputs_.settle_sizes(source_)),
      plan_(source_.compile()) {}

Plan Job::reference_plan() const {
  return Plan::compile(
      source_.graph,
      {.device = "reference", .dims = {sizes_.begin(), sizes_.end()}, .communicator = source_.options.communicator});
}

HostTensors Job::read_expected(const Path& file) const {
  HostTensors expected;
  for (const StoredTensor& tensor : open_tensor_file(file)) {
    const std::string& name =
        is_npy(file) && model_->outputs.size() == 1 ? model_->outputs.begin()->first : tensor.name;
    if (model_->outputs.contains(name)) expected.emplace(name, tensor.read());
  }
  if (expected.empty())
    refuse(printable(file.string()), "none of its tensors is named like an output ({})",
           printable(join(keys_of(model_->outputs))));
  return expected;
}

}  // namespace normrun
