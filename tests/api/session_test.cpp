#include <normrun/normrun.h>

#include <normrun/session.hpp>

#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

using Floats = std::vector<float>;

/// Adds x * weight to a total, which it keeps.
Graph accumulating_graph() {
  return graph_of(R"('symbols': {'n': 5},
      'inputs': {'x': {'shape': ['n'], 'dtype': 'float32'}, 'weight': {'shape': ['n'], 'dtype': 'bfloat16'},
                 'total': {'shape': ['n'], 'dtype': 'float32', 'init': {'constant': 100}}},
      'nodes': [{'op': 'mul', 'inputs': ['x', 'weight'], 'outputs': ['y']},
                {'op': 'add', 'inputs': ['total', 'y'], 'outputs': ['next_total']}],
      'outputs': {'y': {'dtype': 'float32'}, 'next_total': {'dtype': 'float32', 'updates': 'total'}})");
}

Tensors tensors_of(const std::map<std::string, Floats>& values) {
  Tensors tensors;
  for (const auto& [name, elements] : values) tensors.set(name, elements);
  return tensors;
}

void check_session(const std::string& device) {
  const Folder folder;
  const Path weights = folder / "weights.safetensors";
  tensors_of({{"weight", {2, 3}}, {"unused", {0}}}).save(weights);
  Tensors inputs = Tensors::open(weights);
  inputs.set("x", Floats{1, 10});
  Session session(accumulating_graph(), inputs, {.device = device});
  CHECK(mentions(refusal_of([&] { session.read({"y"}); }), {"\"y\"", "first run"}));
  session.run();
  session.write(tensors_of({{"x", {5, 5}}}));
  session.run();
  CHECK(session.read({"y"}).values<float>("y") == Floats{10, 15});
  CHECK(session.read({"weight"}).dtype("weight") == DType::bfloat16);
  CHECK(session.state().names() == std::vector<std::string>{"total"});
  CHECK(session.state().values<std::int32_t>("total") == std::vector{112, 145});
}

/// Enough steps and kernels for a GPU to replay them, with a new tensor and then a new host scalar on the way.
void check_long_session(const std::string& device) {
  const Graph graph = graph_of(R"(
      'inputs': {'x': {'shape': [2], 'dtype': 'float32'}, 'rate': {'shape': [1], 'dtype': 'float32', 'host': true},
                 'total': {'shape': [2], 'dtype': 'float32', 'init': {'constant': 0}}},
      'nodes': [{'op': 'mul', 'inputs': ['x', 'rate'], 'outputs': ['y']}, {'op': 'abs', 'inputs': ['y'], 'outputs': ['z']},
                {'op': 'add', 'inputs': ['total', 'z'], 'outputs': ['next_total']}],
      'outputs': {'next_total': {'dtype': 'float32', 'updates': 'total'}})");
  Session session(graph, tensors_of({{"x", {1, -2}}, {"rate", {1}}}), {.device = device, .fuse = false});
  const auto total_after_ten_steps = [&] {
    for (int step = 0; step < 10; ++step) session.run();
    return session.state().values<float>("total");
  };
  CHECK(total_after_ten_steps() == Floats{10, 20});
  session.write(tensors_of({{"x", {3, 5}}}));
  CHECK(total_after_ten_steps() == Floats{40, 70});
  session.write(tensors_of({{"rate", {100}}}));
  CHECK(total_after_ten_steps() == Floats{3040, 5070});
}

}  // namespace

TEST_CASE("a long session sees what is written between its steps", "[api]") { check_long_session("cpu"); }

TEST_CASE("a session binds a file by name, draws the rest and carries state", "[api]") { check_session("cpu"); }

TEST_CASE("a session on a GPU", "[gpu-api]") {
  require_gpu();
  check_session("cuda");
  check_long_session("cuda");
}

TEST_CASE("a session refuses tensors that are missing or do not fit", "[api]") {
  const auto refusal = [](const Tensors& inputs) {
    return refusal_of([&] { const Session session(accumulating_graph(), inputs, {.device = "cpu"}); });
  };
  CHECK(mentions(refusal(tensors_of({{"x", {1}}, {"wieght", {1}}})), {"\"weight\"", "wieght"}));
  CHECK(mentions(refusal(tensors_of({{"x", {1}}, {"weight", {1, 2}}})), {"\"x\"", "\"weight\"", "\"n\""}));

  Session session(accumulating_graph(), {}, {.device = "cpu"});
  CHECK(mentions(refusal_of([&] { session.write(tensors_of({{"x", {1, 2}}})); }), {"[2]", "[5]"}));
  CHECK(mentions(refusal_of([&] { session.write(tensors_of({{"y", Floats(5)}})); }), {"output"}));
  CHECK(mentions(refusal_of([&] { Tensors().set("x", Floats(5), {2, 2}); }), {"16 bytes", "20"}));
}

TEST_CASE("C opens, binds and saves tensors", "[api]") {
  const Folder folder;
  const Path graph = folder / "graph.json";
  const Path file = folder / "state.npz";
  accumulating_graph().save(graph);
  normrun_tensors* tensors = nullptr;
  REQUIRE(normrun_tensors_open(nullptr, &tensors) == NORMRUN_OK);
  std::int64_t size = 2;
  Floats values{2, 3};
  for (const char* name : {"x", "weight"})
    CHECK(normrun_tensors_set(tensors, name, "float32", 1, &size, values.data(), 8) == NORMRUN_OK);
  normrun_session* session = nullptr;
  REQUIRE(normrun_session_load(graph.c_str(), tensors, nullptr, 0, &session) == NORMRUN_OK);
  CHECK(normrun_session_write(session, tensors) == NORMRUN_OK);
  CHECK(normrun_session_run(session) == NORMRUN_OK);
  CHECK(normrun_session_read(session, nullptr, tensors) == NORMRUN_OK);
  CHECK(normrun_tensors_save(tensors, file.c_str()) == NORMRUN_OK);
  normrun_session_destroy(session);
  normrun_tensors_destroy(tensors);

  REQUIRE(normrun_tensors_open(file.c_str(), &tensors) == NORMRUN_OK);
  const char* name = nullptr;
  const char* dtype = nullptr;
  REQUIRE(normrun_tensors_name(tensors, 0, &name) == NORMRUN_OK);
  CHECK(normrun_tensors_describe(tensors, name, &dtype, nullptr, &size) == NORMRUN_OK);
  CHECK(std::tuple(std::string(name), std::string(dtype), size) == std::tuple("total", "float32", 2));
  CHECK(normrun_tensors_read(tensors, name, "float32", values.data(), 4) == NORMRUN_BAD_INPUT);
  CHECK(normrun_tensors_read(tensors, name, "float32", values.data(), 8) == NORMRUN_OK);
  CHECK(values == Floats{104, 109});
  CHECK((normrun_tensors_name(tensors, 3, &name) == NORMRUN_OK && name == nullptr));
  normrun_tensors_destroy(tensors);
}

TEST_CASE("a built graph calls another, and saves as it was built", "[api]") {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("n", 2)}, DType::float32);
  const auto results =
      graph.call(accumulating_graph(), {{"x", x}}, {.repeat = 2, .prefix = "layers.{i}.", .carry = {{"x", "y"}}});
  CHECK(results.size() == 1);
  graph.output("y", results.at("y"), DType::float32);
  CHECK(mentions(graph.to_json(), {"\"repeat\": 2"}));
  CHECK(Graph::parse(graph.to_json()).hash() == graph.expanded().hash());

  Session session(graph, tensors_of({{"x", {1, 2}}, {"layers.0.weight", {2, 2}}, {"layers.1.weight", {3, 5}}}),
                  {.device = "cpu"});
  session.run();
  CHECK(session.read({"y"}).values<float>("y") == Floats{6, 20});
  CHECK(session.state().values<float>("layers.0.total") == Floats{102, 104});
}
