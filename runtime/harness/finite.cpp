#include "harness/finite.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/node_writer.hpp"
#include "ops/lower.hpp"

namespace normrun {
namespace {

/// The graph with one more output for each tensor of a live node.
struct Probes {
  explicit Probes(const Internals::PlanState& state) : model(*state.model), live(find_live_nodes(model)) {
    Json document = parse_json(state.graph.to_json(), model.source);
    const auto names = map_to_vector(state.program().tensors, [](const NamedValue& tensor) { return tensor.name; });
    NodeWriter writer(document, {names.begin(), names.end()});
    writer.set_stem("magnitude");
    // Float64 nodes of a float32 graph must not overflow in their probes.
    writer.set_common_keys({{"compute_dtype", "float64"}});
    const auto probe = [&](const std::string& name) {
      if (outputs.contains(name)) return;
      outputs[name] = writer.apply("reduce_max", {writer.apply("abs", {name})});
      document["outputs"][outputs[name]] = {{"dtype", "float64"}};
    };
    for (int index = 0; index < count_of(live); ++index) {
      if (!live[index]) continue;
      for (const std::string& name : model.nodes[index].tensors_read()) probe(name);
      for (const std::string& name : model.nodes[index].tensors_made()) probe(name);
    }
    graph = Graph::parse(to_text(document), model.source);
  }

  /// `"name" holds a NaN` for the first of the tensors that is not finite.
  std::string first_not_finite(const std::vector<std::string>& names, const Plan& plan, const Session& session) const {
    for (const std::string& name : names) {
      // An empty tensor gives minus infinity.
      const double largest = session.download(plan.slot(outputs.at(name))).at(0);
      if (std::isnan(largest) || largest == HUGE_VAL)
        return quote(name) + (std::isnan(largest) ? " holds a NaN" : " holds an infinity");
    }
    return {};
  }

  const Model& model;
  std::vector<bool> live;
  /// By the tensor that each looks at.
  std::map<std::string, std::string> outputs;
  Graph graph;
};

}  // namespace

std::string find_non_finite(const Job& job, std::int64_t steps) {
  const Probes probes(Internals::state_of(job.plan()));
  Options options = job.source().options;
  options.dims = {job.sizes().begin(), job.sizes().end()};
  options.device = job.plan().device();
  const Plan plan = Plan::compile(probes.graph, options);
  Session session(plan, job.sizes());
  session.load(job.inputs());
  for (std::int64_t step = 1; step <= steps; ++step) {
    session.executor().execute();
    for (int index = 0; index < count_of(probes.live); ++index) {
      const Node& node = probes.model.nodes[index];
      const std::string made = probes.live[index] ? probes.first_not_finite(node.tensors_made(), plan, session) : "";
      if (made.empty()) continue;
      const std::string given = probes.first_not_finite(node.tensors_read(), plan, session);
      return fmt::format("node {}{}: its output {}{}", node.title, steps > 1 ? fmt::format(", in step {}", step) : "",
                         made, given.empty() ? ", made from finite inputs" : ", and its input " + given + " already");
    }
  }
  return {};
}

}  // namespace normrun
