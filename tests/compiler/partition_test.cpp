#include "partition/partition.hpp"

#include "base/text.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "torch/inductor_cost.hpp"

using namespace normrun;
using namespace normrun::partition;

namespace {

/// Builds a foreign graph whose ops are single nodes. All its tensors have one shape, and are numbered as its ops.
class ModelOfRows {
 public:
  int opaque(const std::vector<int>& reads = {}, Json keys = Json::object()) {
    keys.update({{"name", fmt::format("op{}", count_of(ops_))}, {"reads", reads}, {"results", {count_of(ops_)}}});
    ops_.push_back(keys);
    return count_of(ops_) - 1;
  }

  int own(const std::string& op, const std::vector<int>& reads) {
    Json graph = {{"version", 1}, {"outputs", {{"y", tensor_}}}};
    Json ports = {{"y", count_of(ops_)}};
    Json inputs = Json::array();
    for (const int read : reads) {
      const std::string name = fmt::format("in{}", inputs.size());
      inputs.push_back(name);
      graph["inputs"][name] = tensor_;
      ports[name] = read;
    }
    graph["nodes"] = Json::array({{{"op", op}, {"inputs", inputs}, {"outputs", {"y"}}}});
    graphs_.push_back(graph);
    return opaque(reads, {{"graph", count_of(graphs_) - 1}, {"ports", ports}, {"device", "cpu"}});
  }

  ForeignGraph read() const {
    return read_foreign_graph({{"tensors", std::vector(ops_.size(), tensor_)}, {"graphs", graphs_}, {"ops", ops_}});
  }

  std::vector<Ops> islands() const {
    auto all = map_to_vector(find_norms(read()), [](const Island& island) { return island.ops; });
    std::ranges::sort(all);
    return all;
  }

 private:
  Json tensor_ = {{"shape", {4096, 1024}}, {"dtype", "float32"}};
  std::vector<Json> graphs_;
  std::vector<Json> ops_;
};

}  // namespace

TEST_CASE("a path that leaves an island does not come back to it", "[compiler]") {
  ModelOfRows model;
  const int first = model.own("layernorm", {model.opaque()});
  const int sum = model.own("add", {first, model.opaque({first})});
  const int second = model.own("layernorm", {sum});
  model.opaque({second});
  CHECK(model.islands() == std::vector<Ops>{{first}, {sum, second}});
}

TEST_CASE("a norm waits for the other operands of its readers, unless a write comes between", "[compiler]") {
  for (const bool writes : {false, true}) {
    ModelOfRows model;
    const int x = model.opaque();
    const int norm = model.own("layernorm", {x});
    const int scale = model.opaque({model.own("silu", {model.opaque()})});
    model.opaque({x}, {{"mutates", writes}});
    const int product = model.own("mul", {norm, scale});
    model.opaque({product});
    CHECK(model.islands() == std::vector{writes ? Ops{norm} : Ops{norm, product}});
  }
}

TEST_CASE("equal islands give one graph, and an op that the core refuses is opaque", "[compiler]") {
  ModelOfRows model;
  int x = model.opaque();
  for (int layer = 0; layer < 16; ++layer) x = model.opaque({model.own("relu", {model.own("rmsnorm", {x})})});
  const int product = model.own("matmul", {x, x});
  const ForeignGraph graph = model.read();
  CHECK((graph.ops[product].kind == OpKind::opaque && !graph.ops[product].refusal.empty()));
  const std::vector<Decision> decisions = choose_islands(graph, {.arch = "sm_90"}, torch::why_inductor_wins);
  REQUIRE(decisions.size() == 16);
  for (const Decision& decision : decisions)
    CHECK((decision.reason.empty() && decision.graph->document == decisions[0].graph->document));
}

TEST_CASE("Inductor keeps an island whose plan spills or is expected to be slow", "[compiler]") {
  ModelOfRows model;
  model.opaque({model.own("layernorm", {model.opaque()})});
  const ForeignGraph graph = model.read();
  const auto objection = [&](std::int64_t workspace, double microseconds) {
    PlanSummary plan{.kernels = {{}}, .buffers = {}, .workspace_bytes = workspace};
    plan.kernels[0].expected_microseconds = microseconds;
    plan.kernels[0].roofline_microseconds = 100;
    return torch::why_inductor_wins(graph, find_norms(graph)[0], plan, [](OpId) { return false; });
  };
  CHECK(objection(1 << 20, 130).empty());
  CHECK(testing::mentions(objection(1 << 23, 130), {"through memory"}));
  CHECK(testing::mentions(objection(0, 310), {"3.0 times"}));
}
