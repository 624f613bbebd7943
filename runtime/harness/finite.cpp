#include "harness/finite.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/node_writer.hpp"
#include "ops/lower.hpp"

namespace normrun {
namespace {

/// The values of a tensor that are not finite.
struct NonFinite {
  bool nan = false;
  bool positive = false;
  bool negative = false;

  void add(double value) {
    nan = nan || std::isnan(value);
    positive = positive || value == HUGE_VAL;
    negative = negative || value == -HUGE_VAL;
  }
  bool any() const { return nan || positive || negative; }
  std::string describe(const std::string& tensor) const {
    return quote(tensor) + (nan ? " holds a NaN" : " holds an infinity");
  }
};

/// Follows the infinities that a graph declares, such as a mask's, through the nodes that pass them on.
class DeclaredInfinities {
 public:
  explicit DeclaredInfinities(const Model& model) {
    for (const auto& [name, input] : model.inputs) {
      for (const Number& number : input.value.value_or(std::vector<Number>{})) declared_[name].add(number.real());
    }
  }

  /// Whether the node's output holds only infinities that came to the node as declared ones.
  bool explain(const Node& node, const std::string& output, const NonFinite& found) {
    NonFinite given;
    for (const Operand& operand : node.inputs) {
      if (const auto* number = std::get_if<Number>(&operand)) given.add(number->real());
      if (const auto* name = std::get_if<std::string>(&operand)) {
        given.positive = given.positive || declared_[*name].positive;
        given.negative = given.negative || declared_[*name].negative;
      }
    }
    for (const AttributeValue& attribute : node.attributes) {
      if (const auto* number = std::get_if<double>(&attribute)) given.add(*number);
    }
    if (contains(std::array{"neg", "abs", "sub", "mul", "div"}, node.op->name))
      given.positive = given.negative = given.positive || given.negative;
    declared_[output] = found;
    return !found.nan && (given.positive || !found.positive) && (given.negative || !found.negative);
  }

 private:
  std::map<std::string, NonFinite> declared_;
};

/// The graph with two more outputs for each tensor of a live node: its maximum and its minimum.
struct Probes {
  explicit Probes(const Internals::PlanState& state) : model(*state.model), live(find_live_nodes(model)) {
    Json document = parse_json(state.graph.expanded().to_json(), model.source);
    const auto names = map_to_vector(state.program().tensors, [](const NamedValue& tensor) { return tensor.name; });
    NodeWriter writer(document, {names.begin(), names.end()});
    writer.set_stem("extreme");
    // Float64 nodes of a float32 graph must not overflow in their probes.
    writer.set_common_keys({{"compute_dtype", "float64"}});
    const auto probe = [&](const std::string& name) {
      if (outputs.contains(name)) return;
      for (const char* op : {"reduce_max", "reduce_min"})
        document["outputs"][outputs[name].emplace_back(writer.apply(op, {name}))] = {{"dtype", "float64"}};
    };
    for (int index = 0; index < count_of(live); ++index) {
      if (!live[index]) continue;
      for (const std::string& name : model.nodes[index].tensors_read()) probe(name);
      for (const std::string& name : model.nodes[index].tensors_made()) probe(name);
    }
    graph = Graph::parse(to_text(document), model.source);
  }

  NonFinite look_at(const std::string& name, const Plan& plan, const BoundExecutor& bound) const {
    const double largest = bound.download(plan.slot(outputs.at(name)[0])).at(0);
    const double least = bound.download(plan.slot(outputs.at(name)[1])).at(0);
    // An empty tensor's maximum is minus infinity, and its minimum plus infinity.
    return {std::isnan(largest), largest == HUGE_VAL, least == -HUGE_VAL};
  }

  const Model& model;
  std::vector<bool> live;
  /// By the tensor that each looks at.
  std::map<std::string, std::vector<std::string>> outputs;
  Graph graph;
};

}  // namespace

std::string find_non_finite(const Job& job, std::int64_t steps) {
  const Probes probes(Internals::state_of(job.plan()));
  Options options = job.source().options;
  options.dims = {job.sizes().begin(), job.sizes().end()};
  options.device = job.plan().device();
  const Plan plan = Plan::compile(probes.graph, options);
  BoundExecutor bound(plan, job.sizes());
  bound.load(job.inputs());
  for (std::int64_t step = 1; step <= steps; ++step) {
    bound.step();
    DeclaredInfinities declared(probes.model);
    for (int index = 0; index < count_of(probes.live); ++index) {
      const Node& node = probes.model.nodes[index];
      for (const std::string& output : probes.live[index] ? node.tensors_made() : std::vector<std::string>{}) {
        const NonFinite made = probes.look_at(output, plan, bound);
        if (declared.explain(node, output, made)) continue;
        std::string cause = "made from finite inputs";
        for (const std::string& input : reversed(node.tensors_read())) {
          if (const NonFinite given = probes.look_at(input, plan, bound); given.any())
            cause = "and its input " + given.describe(input) + " already";
        }
        return fmt::format("node {}{}: its output {}, {}", node.title,
                           steps > 1 ? fmt::format(", in step {}", step) : "", made.describe(output), cause);
      }
    }
  }
  return {};
}

}  // namespace normrun
