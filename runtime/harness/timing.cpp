#include "harness/timing.hpp"

namespace normrun {

ColdTimer timer_for(const Job& job) {
  const std::vector<Symbol>& symbols = Internals::state_of(job.plan()).program().symbols;
  return {job.plan(), map_to_vector(symbols, [&](const Symbol& symbol) { return job.sizes().at(symbol.name); })};
}

double copy_microseconds(std::int64_t bytes, Options options) {
  const std::int64_t vectors = std::max<std::int64_t>(divide_up(bytes / 8, 4), 1);
  Graph graph;
  graph.output("to", graph.neg(graph.input("from", {graph.symbol("vectors", 1), 4}, DType::float32)), DType::float32);
  options.dims = {{"vectors", vectors}};
  options.tune = false;
  const Plan plan = Plan::compile(graph, options);
  const ColdTimer timer(plan, {vectors});
  const Device& device = *Internals::state_of(plan).prepared->device;
  const auto copy = [&, from = plan.slot("from"), to = plan.slot("to")](int set, void* stream) {
    device.copy(timer.memory(set, to), timer.memory(set, from), timer.bytes() / 2, stream);
  };
  return std::min(timer.microseconds(copy), timer.microseconds(plan));
}

}  // namespace normrun
