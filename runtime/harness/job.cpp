#include "harness/job.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {

Job::Job(Source source, const std::vector<std::string>& input_specs, std::uint64_t seed)
    : source_(std::move(source)),
      model_(Internals::model_of(source_.graph)),
      inputs_(*model_, input_specs, seed),
      sizes_(inputs_.settle_sizes(source_)),
      plan_(source_.compile()) {}

HostTensors Job::run_reference(std::int64_t steps) const {
  return run_steps(Plan::compile(source_.graph, {.device = "reference", .dims = {sizes_.begin(), sizes_.end()}}),
                   sizes_, inputs_, steps);
}

HostTensors Job::read_expected(const Path& file) const {
  HostTensors expected;
  for (const StoredTensor& tensor : open_tensor_file(file)) {
    const bool is_nameless = lowercase(file.extension().string()) == ".npy" && model_->outputs.size() == 1;
    const std::string& name = is_nameless ? model_->outputs.begin()->first : tensor.name;
    if (model_->outputs.contains(name)) expected.emplace(name, tensor.read());
  }
  if (expected.empty())
    refuse(printable(file.string()), "none of its tensors is named like an output ({})",
           printable(join(keys_of(model_->outputs))));
  return expected;
}

}  // namespace normrun
