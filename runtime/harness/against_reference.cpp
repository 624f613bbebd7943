#include "harness/against_reference.hpp"

#include <random>
#include <set>

#include "base/error.hpp"
#include "harness/rounding_leeway.hpp"
#include "harness/rounding_trial.hpp"
#include "harness/slicing.hpp"

namespace normrun {
namespace {

Extents choose_places(std::int64_t extent, std::int64_t count, std::uint64_t seed) {
  std::set<std::int64_t> places{0, extent - 1};
  for (std::mt19937_64 random(seed); std::ssize(places) < count;)
    places.insert(static_cast<std::int64_t>(random() % extent));
  return {places.begin(), places.end()};
}

HostTensor take_places(const HostTensor& tensor, int axis, const Extents& places) {
  Extents shape = tensor.shape;
  shape[axis] = std::ssize(places);
  HostTensor taken(tensor.dtype, shape);
  const std::int64_t run = element_count(Extents(shape.begin() + axis + 1, shape.end()));
  for (std::int64_t index = 0; index * run < taken.elements(); ++index) {
    const std::int64_t source = index / shape[axis] * tensor.shape[axis] + places[index % shape[axis]];
    for (std::int64_t element = 0; element < run; ++element)
      copy_element(tensor.dtype, taken.bytes.data(), index * run + element, tensor.bytes.data(),
                   source * run + element);
  }
  return taken;
}

class Sampler {
 public:
  /// `share` is the part of each output to compare.
  Sampler(const Job& job, const Program& program, double share)
      : program_(program), sizes_(program.largest_sizes()), share_(share), seed_(job.inputs().seed()) {
    for (const Binding& binding : program.bindings) {
      if (binding.role == Binding::Role::input)
        inputs_.push_back(job.inputs().get(binding, evaluate(binding.shape, sizes_)));
      else
        inputs_.emplace_back(binding.dtype, Extents{0});
    }
  }

  Comparison compare_output(int output, const HostTensor& got, const Tolerance& tolerance) {
    const Binding& binding = program_.bindings[output];
    if (got.elements() == 0) return compare(binding.name, got, got, tolerance);
    const std::optional<Slicing> slicing = find_slicing(program_, output);
    if (!slicing) return compare_part({output, {}}, got, tolerance, nullptr);
    const int axis = slicing->axes.at(binding.value);
    const std::int64_t extent = got.shape[axis];
    const auto count = static_cast<std::int64_t>(share_ * static_cast<double>(extent));
    const Sample sample{axis, choose_places(extent, std::max<std::int64_t>(count, 3), seed_)};
    Comparison result = compare_part(*slicing, take_places(got, axis, sample.places), tolerance, &sample);
    result.sample = fmt::format("{} of the {} places along axis {}", sample.places.size(), extent, axis);
    return result;
  }

 private:
  Comparison compare_part(const Slicing& slicing, const HostTensor& got, const Tolerance& tolerance,
                          const Sample* sample) {
    const std::string& name = program_.bindings[slicing.output].name;
    const auto run_with = [&](reference::Evaluate evaluate) {
      return HostTensors{{name, run(slicing, sample != nullptr ? sample->places : Extents{}, std::move(evaluate))}};
    };
    ReferenceTrials trials;
    if (has_declared_rounding(program_)) trials.run = [&](int trial) { return run_with(rounding_trial(trial, 1)); };
    return compare_with_leeway({{name, got}}, run_with({}), tolerance, trials, sample).at(0);
  }

  HostTensor run(const Slicing& slicing, const Extents& places, reference::Evaluate evaluate_value) {
    const auto part = std::make_shared<Program>(sliced(program_, slicing, std::ssize(places)));
    const auto executable = reference::prepare(part, std::move(evaluate_value));
    Host("reference").require_memory(executable->scratch_bytes());
    std::map<int, HostTensor> taken;
    std::vector<void*> pointers;
    std::vector<Number> scalars;
    for (int index = 0; index < count_of(inputs_); ++index) {
      const Binding& binding = program_.bindings[index];
      HostTensor* input = &inputs_[index];
      if (binding.role == Binding::Role::input && slicing.axes.contains(binding.value))
        input = &taken.emplace(index, take_places(*input, slicing.axes.at(binding.value), places)).first->second;
      pointers.push_back(input->bytes.data());
      scalars.push_back(binding.host ? input->exactly_at(0) : 0);
    }
    const Binding& output = part->bindings[slicing.output];
    HostTensor result(output.dtype, evaluate(output.shape, sizes_));
    pointers[slicing.output] = result.bytes.data();
    executable->make_runner()->run({pointers, scalars, sizes_, nullptr, nullptr, nullptr});
    return result;
  }

  const Program& program_;
  Extents sizes_;
  double share_;
  std::uint64_t seed_;
  /// By binding.
  std::vector<HostTensor> inputs_;
};

/// The steps that the reference must take for the outputs of `steps` steps: one, unless the steps differ.
std::int64_t steps_that_count(const Job& job, std::int64_t steps) {
  return job.has_state() || !job.inputs().batches().tensors().empty() ? steps : 1;
}

/// Ranks run the reference together or not at all, since it may exchange values between them.
bool holds_on_any_rank(const Plan& reference_plan, bool holds) {
  const std::shared_ptr<const Ranks>& ranks = Internals::state_of(reference_plan).ranks;
  const double own = holds ? 1 : 0;
  double sum = own;
  if (ranks) ranks->exchange(Collective::sum, DType::float64, &own, &sum, 1, nullptr);
  return sum != 0;
}

ReferenceTrials whole_trials(const Job& job, const Plan& reference_plan, std::int64_t steps) {
  if (!holds_on_any_rank(reference_plan, has_declared_rounding(Internals::state_of(reference_plan).program())))
    return {};
  return {[&job, steps](int trial) {
            return run_steps(job.reference_plan(rounding_trial(trial, steps)), job.sizes(), job.inputs(), steps);
          },
          [reference_plan](bool holds) { return holds_on_any_rank(reference_plan, holds); }};
}

}  // namespace

std::vector<Comparison> compare_with_reference(const Job& job, const HostTensors& outputs, std::int64_t steps,
                                               const Tolerance& tolerance, std::int64_t most_bytes) {
  const Plan plan = job.reference_plan();
  if (!holds_on_any_rank(plan, !outputs.empty())) return {};
  const Internals::PlanState& state = Internals::state_of(plan);
  const std::int64_t bytes = state.prepared->executable->scratch_bytes();
  steps = steps_that_count(job, steps);
  if (bytes <= most_bytes || steps > 1 || state.ranks) {
    HostTensors want = run_steps(plan, job.sizes(), job.inputs(), steps);
    std::erase_if(want, [&](const auto& output) { return !outputs.contains(output.first); });
    return compare_with_leeway(outputs, want, tolerance, whole_trials(job, plan, steps));
  }

  Sampler sampler(job, state.program(), static_cast<double>(most_bytes) / 4 / static_cast<double>(bytes));
  return map_to_vector(outputs, [&](const auto& output) {
    return sampler.compare_output(static_cast<int>(plan.slot(output.first)), output.second, tolerance);
  });
}

std::vector<Comparison> compare_with_expected(const Job& job, const HostTensors& outputs, const HostTensors& expected,
                                              std::int64_t steps, const Tolerance& tolerance) {
  const Plan plan = job.reference_plan();
  steps = steps_that_count(job, steps);
  // Trials of a run that the reference cannot hold, or would take hours for, are not started.
  constexpr std::int64_t most_work = std::int64_t{16} << 30;
  const std::int64_t bytes = BoundExecutor::bytes_for(plan, job.sizes());
  const bool is_too_large = bytes > std::min(most_work / steps, Host("reference").free_bytes() / 2);
  return compare_with_leeway(
      outputs, expected, tolerance,
      holds_on_any_rank(plan, is_too_large) ? ReferenceTrials{} : whole_trials(job, plan, steps));
}

}  // namespace normrun
