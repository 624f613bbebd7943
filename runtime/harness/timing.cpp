#include "harness/timing.hpp"

#include <cstring>

#include "harness/draw.hpp"

namespace normrun {
namespace {

constexpr std::int64_t cold_bytes = std::int64_t{256} << 20;

const Device& device_of(const Plan& plan) { return *Internals::state_of(plan).prepared->device; }

double median_per_set(const Device& device, std::size_t sets, const std::function<void(void*)>& pass) {
  std::vector<double> samples = device.time(pass);
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / static_cast<double>(sets);
}

double time_sessions(const Device& device, std::vector<Session>& sets) {
  return median_per_set(device, sets.size(), [&](void* stream) {
    for (Session& set : sets) set.executor().execute(stream);
  });
}

/// Random data, since zeros can move faster. Repeating a long stretch of it saves most of the drawing.
HostTensor filler(const Binding& input, const Extents& shape) {
  constexpr std::int64_t stretch = 1'000'003;
  if (element_count(shape) <= stretch) return draw_input(input, shape, 0);
  const HostTensor drawn = draw_input(input, {stretch}, 0);
  HostTensor tensor(input.dtype, shape);
  for (std::size_t at = 0; at < tensor.bytes.size(); at += drawn.bytes.size()) {
    std::memcpy(&tensor.bytes[at], drawn.bytes.data(), std::min(drawn.bytes.size(), tensor.bytes.size() - at));
  }
  return tensor;
}

}  // namespace

Benchmark::Benchmark(const Job& job) : job_(job) {
  const Plan& plan = job.plan();
  Session& first = sets_.emplace_back(plan, job.sizes());
  for (const std::vector<Slot>& slots : {plan.inputs(), plan.outputs()}) {
    for (const Slot slot : slots)
      bytes_ += element_count(first.executor().tensor(slot).shape) * bytes_of(plan.tensor(slot).dtype);
  }
  for (const Slot slot : plan.inputs())
    first.upload(slot, filler(Internals::state_of(plan).binding(slot), first.executor().tensor(slot).shape));
  const std::int64_t count = std::clamp<std::int64_t>(divide_up(cold_bytes, std::max<std::int64_t>(bytes_, 1)), 2, 64);
  while (count_of(sets_) < count) {
    sets_.emplace_back(plan, job.sizes());
    sets_.back().copy_inputs(sets_.front());
  }
}

double Benchmark::median_microseconds() { return time_sessions(device_of(job_.plan()), sets_); }

double Benchmark::median_microseconds(const Plan& plan) const {
  auto sets = map_to_vector(sets_, [&](const Session& set) { return set.with_plan(plan); });
  return time_sessions(device_of(plan), sets);
}

double Benchmark::copy_microseconds() const {
  const std::int64_t words = std::max<std::int64_t>(bytes_ / 8, 1);
  Graph graph;
  graph.output("to", graph.neg(graph.input("from", {graph.symbol("words", words), 4}, DType::float32)), DType::float32);
  Options options = job_.source().options;
  options.dims = {{"words", divide_up(words, 4)}};
  const Plan plan = Plan::compile(graph, options);
  const Device& device = device_of(plan);
  const Slot from = plan.slot("from");
  const std::int64_t bytes = plan.tensor(from).bytes;
  device.require_memory(2 * bytes * count_of(sets_));

  const HostTensor data = filler(Internals::state_of(plan).binding(from), plan.tensor(from).shape);
  const auto pairs = map_to_vector(
      sets_, [&](const Session& /*set*/) { return std::pair(device.allocate(bytes), device.allocate(bytes)); });
  for (const auto& pair : pairs) device.upload(pair.first.get(), data.bytes.data(), bytes);
  const double copied = median_per_set(device, pairs.size(), [&](void* stream) {
    for (const auto& [source, target] : pairs) device.copy(target.get(), source.get(), bytes, stream);
  });
  Executor executor(plan);
  return std::min(copied, median_per_set(device, pairs.size(), [&](void* stream) {
                    for (const auto& [source, target] : pairs) {
                      executor.bind(from, source.get());
                      executor.bind("to", target.get());
                      executor.execute(stream);
                    }
                  }));
}

}  // namespace normrun
