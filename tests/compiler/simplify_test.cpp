// Each rewrite fires where it should, and agrees with the reference, which runs the program as it was written.
#include "compiler/simplify/simplify.hpp"

#include "cuda/launch_plan.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

using Formula = std::function<Tensor(Graph&, Tensor)>;

Graph graph_with(const Formula& formula) {
  const std::vector<double> edges{0,  -0.0, 1,     -1,   0.3,      6,         7,           -30,
                                  90, -200, 1e-30, 1e30, HUGE_VAL, -HUGE_VAL, std::nan("")};
  Graph graph;
  graph.output("y", formula(graph, graph.input("x", {std::ssize(edges)}, DType::float32, {.value = edges})),
               DType::float32);
  return graph;
}

std::vector<std::string> functions_after_simplifying(const Graph& graph) {
  const Program program = simplify(lower(*Internals::model_of(graph), Options{}), true, cuda::capabilities);
  std::vector<std::string> names;
  const std::vector<int> uses = count_uses(program);
  for (ValueId value = 0; value < count_of(uses); ++value) {
    if (uses[value] != 0 && program[value].primitive == Primitive::pointwise)
      names.emplace_back(info_of(program[value].function).name);
  }
  return names;
}

void check_rewrite(const Formula& formula, const std::vector<std::string>& functions) {
  const Graph graph = graph_with(formula);
  INFO(graph.to_json());
  CHECK(functions_after_simplifying(graph) == functions);
  const Job job = job_on({}, graph, {.device = "cpu"});
  const HostTensor got = outputs_of(job).at("y");
  const HostTensor want = job.run_reference(1).at("y");
  for (std::int64_t index = 0; index < got.elements(); ++index) {
    INFO(index << ": " << got.at(index) << " against " << want.at(index));
    CHECK((std::isnan(want.at(index)) ? std::isnan(got.at(index))
                                      : got.at(index) == Approx(want.at(index)).margin(1e-30)));
  }
}

int count_in_loop(const Region& region) {
  return static_cast<int>(std::ranges::count_if(region.terms, [&](const Term& term) {
    return term.kind == Term::Kind::pointwise && region.varies_along_loop(term.axes);
  }));
}

}  // namespace

TEST_CASE("identities are dropped", "[compiler]") {
  check_rewrite([](Graph& g, Tensor x) { return g.neg(g.sub(g.mul(1, g.div(g.pow(x, 1), 1)), 0)); }, {"neg"});
  check_rewrite([](Graph& g, Tensor x) { return g.reciprocal(g.add(x, 0)); }, {"add", "div"});
}

TEST_CASE("a quotient by a power of two is a product", "[compiler]") {
  check_rewrite([](Graph& g, Tensor x) { return g.div(x, -1024); }, {"mul"});
}

TEST_CASE("a pooled gradient is not divided at each element, and a sum's quotient stays exact", "[compiler]") {
  check_rewrite([](Graph& g, Tensor x) { return g.div(g.reshape(x, {-1, 1}), 49); }, {"mul"});
  check_rewrite([](Graph& g, Tensor x) { return g.div(g.reduce_sum(g.reshape(x, {-1, 1}), {{0}}), 49); }, {"div"});
}

TEST_CASE("a row is multiplied by a reciprocal only if that is safe, and decides nothing", "[compiler]") {
  const auto rows = [](Graph& g, Tensor x) { return g.reshape(x, {5, 3}); };
  const auto peak = [&](Graph& g, Tensor x) { return g.reduce_max(rows(g, x), {{1}}); };
  const auto by_root = [&](Graph& g, Tensor x) { return g.div(rows(g, x), g.add(g.sqrt(peak(g, x)), 1e-6)); };
  check_rewrite(by_root, {"sqrt", "add", "div", "mul"});
  check_rewrite([&](Graph& g, Tensor x) { return g.gt(by_root(g, x), 0.01); }, {"sqrt", "add", "div", "gt"});
  check_rewrite([&](Graph& g, Tensor x) { return g.div(rows(g, x), peak(g, x)); }, {"div"});
}

TEST_CASE("a sigmoid that is written out is recognized", "[compiler]") {
  check_rewrite([](Graph& g, Tensor x) { return g.div(x, g.add(g.exp(g.neg(x)), 1)); }, {"sigmoid", "mul"});
  check_rewrite([](Graph& g, Tensor x) { return g.reciprocal(g.add(1, g.exp(x))); }, {"neg", "sigmoid"});
  check_rewrite([](Graph& g, Tensor x) { return g.reciprocal(g.add(2, g.exp(x))); }, {"exp", "add", "div"});
}

TEST_CASE("GELU that is written out with erf takes the normal distribution function", "[compiler]") {
  const auto functions = [](const Formula& formula) { return functions_after_simplifying(graph_with(formula)); };
  const auto gate = [](Graph& g, Tensor scaled) { return g.add(g.erf(scaled), 1); };
  using Names = std::vector<std::string>;
  CHECK(functions([](Graph& g, Tensor x) { return g.gelu(x); }) == Names{"normal_cdf", "mul"});
  CHECK(functions([&](Graph& g, Tensor x) { return g.mul(g.mul(x, 0.5), gate(g, g.mul(x, 0.70710677))); }) ==
        Names{"normal_cdf", "mul"});
  CHECK(functions([&](Graph& g, Tensor x) { return gate(g, g.div(x, 1.41421354)); }) == Names{"normal_cdf", "mul"});
  CHECK(functions([&](Graph& g, Tensor x) { return gate(g, g.div(1.41421354, x)); }) == Names{"div", "erf", "add"});
  CHECK(functions([&](Graph& g, Tensor x) { return gate(g, g.mul(x, 0.7071)); }) == Names{"mul", "erf", "add"});
}

TEST_CASE("a sum beside an operand for each image goes image by image, unless a norm waits for it", "[compiler]") {
  for (const bool is_norms_own : {false, true}) {
    Graph graph;
    const Tensor x = graph.input("x", {8, 32, 8, 8}, DType::float16, {.layout = Layout::channels_last});
    const Tensor gated = graph.mul(x, graph.input("gate", {8, 32, 1, 1}, DType::float32));
    const Tensor total = graph.reduce_sum(gated, {{0, 2, 3}});
    graph.output("y", is_norms_own ? graph.sub(gated, total) : total, DType::float32);
    const Fusion fusion = fused_for_cuda(graph);
    CHECK(std::get<Region>(fusion.stages.front()).nest.batch.empty() == is_norms_own);
  }
}

TEST_CASE("joined comparisons become selections", "[compiler]") {
  check_rewrite([](Graph& g, Tensor x) { return g.where(g.max(g.le(x, 0), g.ge(x, 6)), 5, x); },
                {"ge", "ge", "where", "where"});
  check_rewrite([](Graph& g, Tensor x) { return g.where(g.min(g.gt(x, 0), g.lt(x, 6)), x, 5); },
                {"gt", "gt", "where", "where"});
}

TEST_CASE("only a product that nothing else reads or rounds is contracted", "[compiler]") {
  check_rewrite([](Graph& g, Tensor x) { return g.sub(1, g.mul(x, 3)); }, {"fnmadd"});
  check_rewrite([](Graph& g, Tensor x) { return g.add(g.declare(g.mul(x, 3), DType::float32), 1); }, {"mul", "add"});
  check_rewrite(
      [](Graph& g, Tensor x) {
        const Tensor product = g.mul(x, 3);
        return g.max(g.add(product, 1), product);
      },
      {"mul", "add", "max"});
}

TEST_CASE("a channel's factors are multiplied once", "[compiler]") {
  Graph graph;
  const Tensor x = graph.input("x", {8, 32, 8, 8}, DType::float16, {.layout = Layout::channels_last});
  const auto parameter = [&](const char* name) { return graph.input(name, {32, 1, 1}, DType::float32); };
  graph.output("y", graph.add(graph.mul(graph.batchnorm(x).y, parameter("scale")), parameter("bias")), DType::float16);
  CHECK(count_in_loop(std::get<Region>(fused_for_cuda(graph).stages.at(0))) == 2);
  CHECK(mismatch(job_on({}, graph, {.device = "cpu"})) == no_mismatch);
}

TEST_CASE("sums by channel and then by group share a kernel with their readers", "[compiler]") {
  for (const Layout layout : {Layout::channels_last, Layout::contiguous}) {
    Graph graph;
    const Tensor x = graph.input("x", {4, 32, 16, 16}, DType::float16, {.layout = layout});
    const Tensor by_channel =
        graph.mul(graph.reduce_sum(x, {{2, 3}}), graph.input("scale", {32, 1, 1}, DType::float32));
    const Tensor by_group = graph.reduce_sum(graph.reshape(by_channel, {4, 8, 4}), {{2}});
    graph.output("y", graph.reshape(graph.sub(graph.reshape(x, {4, 8, -1}), by_group), {4, 32, 16, 16}), DType::float16,
                 {.layout = layout});
    CHECK(fused_for_cuda(graph).stages.size() == 1);
    CHECK(mismatch(job_on({}, graph, {.device = "cpu"})) == no_mismatch);
  }
}
