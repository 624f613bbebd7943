#include "session/job.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {

namespace {

/// A plan for a range takes the workspace of the range's top. Where that is large, it is made for the run's sizes
/// alone, except that a plan file keeps its kernels as long as it fits.
Plan compile_for_run(Source& source, const Sizes& sizes) {
  constexpr std::int64_t large_bytes = 256 << 20;
  Plan plan = source.compile();
  const Prepared& prepared = *Internals::state_of(plan).prepared;
  const bool is_at_top = std::ranges::all_of(
      prepared.program->symbols, [&](const Symbol& symbol) { return sizes.at(symbol.name) == symbol.most; });
  const std::int64_t bytes = plan.workspace_bytes() + prepared.executable->scratch_bytes();
  if (is_at_top || !prepared.device || bytes < large_bytes ||
      (!source.overrides.saved.images.empty() &&
       BoundExecutor::bytes_for(plan, sizes) <= prepared.device->free_bytes()))
    return plan;
  source.options.dims = {sizes.begin(), sizes.end()};
  return source.compile();
}

}  // namespace

Job::Job(Source source, const InputSources& sources)
    : source_(std::move(source)),
      model_(Internals::model_of(source_.graph)),
      inputs_(*model_, sources),
      sizes_(inputs_.settle_sizes(source_)),
      plan_(compile_for_run(source_, sizes_)) {}

Plan Job::reference_plan(reference::Evaluate evaluate) const {
  return Internals::compile(
      source_.graph,
      {.device = "reference", .dims = {sizes_.begin(), sizes_.end()}, .communicator = source_.options.communicator},
      {.backend = reference::make_backend(std::move(evaluate))});
}

HostTensors Job::read_expected(const Path& file, std::vector<std::string>* unused) const {
  HostTensors expected;
  for (const StoredTensor& tensor : open_tensor_file(file)) {
    const std::string& name =
        is_npy(file) && model_->outputs.size() == 1 ? model_->outputs.begin()->first : tensor.name;
    if (model_->outputs.contains(name)) {
      expected.emplace(name, tensor.viewed_as(*model_->outputs.at(name).dtype).read());
    } else if (unused != nullptr) {
      unused->push_back(name);
    }
  }
  if (expected.empty())
    refuse(printable(file.string()), "none of its tensors is named like an output ({})",
           printable(join(keys_of(model_->outputs))));
  return expected;
}

}  // namespace normrun
