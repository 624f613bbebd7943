#include <normrun/normrun.h>

#include <atomic>
#include <normrun/normrun.hpp>
#include <set>

#include "base/json.hpp"
#include "ops/op.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

// NOLINTNEXTLINE: the sanitizer's own name.
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, std::size_t),
                                                         void (*)(const volatile void*));

namespace {

/// Counts every allocation of the process, the driver's included, through AddressSanitizer's allocator.
std::int64_t allocations_during(const std::function<void()>& action) {
  static thread_local std::int64_t count = 0;
  static const int installed = __sanitizer_install_malloc_and_free_hooks(
      [](const volatile void*, std::size_t) { ++count; }, [](const volatile void*) {});
  REQUIRE(installed != 0);
  const std::int64_t before = count;
  action();
  return count - before;
}

void check_execute_allocates_nothing(const CompileOverrides& overrides) {
  for (const char* name : {"layernorm_2d_backward", "eight_branches", "batchnorm_add_relu", "layernorm_cudnn_sample"}) {
    INFO(name);
    const Job job = job_on(overrides, Graph::load(in_source("graphs/examples") / (std::string(name) + ".json")));
    BoundExecutor bound(job.plan(), job.sizes());
    bound.load(job.inputs());
    // The driver sets up its own queues as they are first used.
    for (int run = 0; run < 2000 && overrides.backend->name() != "idle"; ++run) bound.executor().execute();
    bound.outputs();
    CHECK(allocations_during([&] { bound.executor().execute(); }) == 0);
  }
}

Graph scaled_by_host() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("rows", 2), 2}, DType::float32, {.uid = 7});
  const Tensor epsilon = graph.input("epsilon", {}, DType::float32, {.host = true});
  graph.output("next", graph.rmsnorm(x, {}, {}, {.epsilon = epsilon}).y, DType::float32, {.updates = x});
  return graph;
}

}  // namespace

TEST_CASE("execute allocates nothing", "[api]") {
  CHECK(allocations_during([] { CHECK(std::string(100, 'x').size() == 100); }) > 0);
  check_execute_allocates_nothing(twin::idle_gpu());

  const Plan plan = Internals::compile(scaled_by_host(), {.dims = {{"rows", {1, 9000}}}}, twin::idle_gpu());
  Executor executor(plan);
  const std::vector<float> x(4);
  executor.bind("x", x.data() + 1);  // The first unaligned pointer brings the kernels for such.
  const std::int64_t launches = twin::idle_launches();
  CHECK(allocations_during([&] {
          for (const int rows : {1, 9000, 77}) {
            executor.bind("x", x.data() + rows % 2);
            executor.set("epsilon", rows);
            executor.resize("rows", rows);
            executor.execute();
          }
        }) == 0);
  CHECK(twin::idle_launches() == launches + 3);
}

TEST_CASE("execute allocates nothing on a GPU", "[gpu-api]") { check_execute_allocates_nothing(gpu()); }

TEST_CASE("an executor says what it lacks", "[api]") {
  const Plan plan = Plan::compile(scaled_by_host(), {.device = "reference", .dims = {{"rows", {1, 2}}}});
  Executor executor(plan);
  std::vector<float> x{3, 3, 5, 5};
  CHECK(mentions(refusal_of([&] { executor.execute(); }), {"epsilon", "not been set"}));
  CHECK(mentions(refusal_of([&] { executor.set("epsilon", -1); }), {"epsilon", "negative"}));
  CHECK(mentions(refusal_of([&] { executor.bind("epsilon", x.data()); }), {"host scalar"}));
  executor.set("epsilon", 7);
  CHECK(mentions(refusal_of([&] { executor.execute(); }), {"\"x\"", "not been bound"}));
  CHECK(mentions(refusal_of([&] { executor.bind("next", x.data()); }), {"bind only that"}));
  CHECK(mentions(refusal_of([&] { executor.bind("nxt", x.data()); }), {"did you mean \"next\""}));
  CHECK(mentions(refusal_of([&] { executor.bind("x", reinterpret_cast<char*>(x.data()) + 1); }), {"multiple of 4"}));
  CHECK(mentions(refusal_of([&] { executor.resize("rows", 3); }), {"rows", "1..2"}));
  CHECK(mentions(refusal_of([&] { executor.bind(Slot{99}, x.data()); }), {"slot 99"}));

  executor.bind_uid(7, x.data());
  executor.resize("rows", 1);
  executor.execute();
  CHECK(x == std::vector<float>{0.75, 0.75, 5, 5});
  CHECK(executor.tensor(plan.slot("next")).shape == Extents{1, 2});
}

TEST_CASE("a caller may bring the workspace", "[api]") {
  const Job job = job_on(twin::idle_gpu(), Graph::load(in_source("graphs/examples/rmsnorm_backward.json")));
  REQUIRE(job.plan().workspace_bytes() > 0);
  Executor executor(job.plan(), Workspace::given_by_caller);
  alignas(16) std::array<char, 32> memory{};
  for (const char* name : {"dy", "x", "scale", "dx", "dscale"}) executor.bind(name, memory.data());
  CHECK(mentions(refusal_of([&] { executor.execute(); }), {"workspace", "owns none"}));
  CHECK(mentions(refusal_of([&] { executor.execute(nullptr, &memory[4]); }), {"workspace", "aligned"}));
  CHECK_NOTHROW(executor.execute(nullptr, memory.data()));
}

TEST_CASE("a graph has a method for every op", "[api]") {
  Graph g;
  const Tensor x = g.input("x", {2, 4, 3}, DType::float32);
  const Tensor c = g.input("c", {4}, DType::float32, {.value = std::vector<double>{1, 2, 3, 4}});
  const Tensor i = g.input("i", {1}, DType::int64);
  const Sums sums = g.genstats(x);
  const QuantizeResult narrow = g.quantize(x, DType::int8);
  const std::vector<Tensor> results{g.layernorm(x).y,
                                    g.layernorm_backward(x, x).dx,
                                    g.rmsnorm(x).y,
                                    g.rmsnorm_backward(x, x).dx,
                                    g.batchnorm(x, c, c, {.running_mean = c}).next_running_mean,
                                    g.batchnorm_inference(x, c, c, c, {.variance = c}),
                                    g.batchnorm_backward(x, x).dx,
                                    g.bn_finalize(sums.sum, sums.sq_sum, 6).eq_bias,
                                    g.instancenorm(x).y,
                                    g.instancenorm_backward(x, x).dx,
                                    g.groupnorm(x, 2).y,
                                    g.groupnorm_backward(x, x, 2).dx,
                                    g.matmul(x, g.transpose(x, {0, 2, 1})),
                                    g.add(x, 1),
                                    g.sub(1, x),
                                    g.mul(x, x),
                                    g.div(x, 2),
                                    g.floor_div(i, 2),
                                    g.mod(x, 2),
                                    g.iota({2, 3}),
                                    g.scatter_add(x, i, 1),
                                    g.pow(x, 2),
                                    g.min(x, 0),
                                    g.max(x, 0),
                                    g.gt(x, 0),
                                    g.ge(x, 0),
                                    g.lt(x, 0),
                                    g.le(x, 0),
                                    g.eq(x, 0),
                                    g.ne(x, 0),
                                    g.size(x, {.axes = {1}}),
                                    g.dbn_weight(x, x, c, c, c).eq_bias,
                                    g.identity(x),
                                    g.neg(x),
                                    g.abs(x),
                                    g.sqrt(x),
                                    g.rsqrt(x),
                                    g.reciprocal(x),
                                    g.exp(x),
                                    g.log(x),
                                    g.exp2(x),
                                    g.log2(x),
                                    g.sin(x),
                                    g.cos(x),
                                    g.round(x),
                                    g.floor(x),
                                    g.ceil(x),
                                    g.erf(x),
                                    g.softplus(x),
                                    g.clamp(x, {}, 1),
                                    g.where(x, x, 0),
                                    g.all_reduce(x),
                                    g.relu(x),
                                    g.leaky_relu(x),
                                    g.gelu(x),
                                    g.silu(x),
                                    g.sigmoid(x),
                                    g.tanh(x),
                                    g.hardswish(x),
                                    g.relu_backward(x, x),
                                    g.leaky_relu_backward(x, x),
                                    g.gelu_backward(x, x),
                                    g.silu_backward(x, x),
                                    g.sigmoid_backward(x, x),
                                    g.tanh_backward(x, x),
                                    g.hardswish_backward(x, x),
                                    g.reduce_sum(x),
                                    g.reduce_mean(x),
                                    g.reduce_max(x),
                                    g.reduce_min(x),
                                    g.moments(x, {.axes = {0, 2}, .correction = 1}).variance,
                                    g.reshape(x, {-1}),
                                    g.concat({x, g.slice(x, 1, {.stop = 2})}, 1),
                                    g.expand(c, {2, 4}),
                                    g.scatter(x, i, g.gather(x, i)),
                                    g.rope(c, g.slice(c, 0, {2}), g.slice(c, 0, {0, 2})),
                                    g.dequantize(narrow.y, narrow.scale),
                                    g.dropout(x, i, i, 0.5).y,
                                    g.uniform(i, i, {2, 3}).y,
                                    g.softmax(x),
                                    g.log_softmax(x, {.axis = 1}),
                                    g.cross_entropy(x, g.argmax(x), {.reduction = "sum"}),
                                    g.take_along(x, g.argmin(x)),
                                    g.max_pool(x, {2}),
                                    g.avg_pool(x, {3}, {.stride = {1}, .padding = {1}}),
                                    g.upsample(x, {2}),
                                    g.pad(x, 0, {.after = 1}),
                                    g.declare(g.transpose(x, {2, 1, 0}), DType::float16)};
  for (const Tensor& result : results) g.output("y" + std::to_string(result.id), result, DType::float32);
  CHECK_NOTHROW(Graph::parse(g.to_json()).validate());

  const auto model = Internals::model_of(g);
  std::set<const Signature*> used;
  for (const Node& node : model->nodes) used.insert(node.op);
  CHECK(used.size() == all_ops().size());
}

TEST_CASE("the C interface reports errors instead of throwing", "[api]") {
  normrun_plan* plan = nullptr;
  CHECK(normrun_plan_compile("{", nullptr, &plan) == NORMRUN_BAD_INPUT);
  CHECK(mentions(normrun_last_error(), {"line 1"}));
  CHECK(normrun_plan_load(nullptr, nullptr, &plan) == NORMRUN_BAD_INPUT);

  normrun_options* options = nullptr;
  REQUIRE(normrun_options_create(&options) == NORMRUN_OK);
  CHECK(normrun_options_set(options, "fuze", "true") == NORMRUN_BAD_INPUT);
  CHECK(normrun_options_set(options, "tune", "yes") == NORMRUN_BAD_INPUT);
  CHECK(normrun_options_set(options, "tune", "true") == NORMRUN_OK);
  CHECK(normrun_options_set(options, "device", "cuda:99") == NORMRUN_OK);
  CHECK(normrun_plan_compile(scaled_by_host().to_json().c_str(), options, &plan) == NORMRUN_RESOURCE_FAILED);
  CHECK(normrun_options_set(options, "device", "reference") == NORMRUN_OK);
  CHECK(normrun_options_set_dim(options, "rows", 1, 5) == NORMRUN_OK);
  REQUIRE(normrun_plan_compile(scaled_by_host().to_json().c_str(), options, &plan) == NORMRUN_OK);
  int slot = -1;
  std::int64_t bytes = 0;
  CHECK(normrun_plan_slot_of_uid(plan, 7, &slot) == NORMRUN_OK);
  CHECK(normrun_plan_tensor(plan, slot, nullptr, nullptr, nullptr, &bytes) == NORMRUN_OK);
  CHECK(bytes == 40);
  normrun_plan_destroy(plan);
  normrun_options_destroy(options);
}
