// The C++ interface of release 0.1. Options are given in order, so that a field in a new place would not compile.
#include <cstdio>
#include <normrun/normrun.hpp>

using namespace normrun;

static Graph every_op() {
  Graph g;
  const Tensor x = g.input("x", {g.symbol("n", 2), 4, 4}, DType::float32, {Layout::contiguous, {}, 7, false, {}});
  const Tensor w = g.input("w", {4}, DType::float32, {.value = {{1, 2, 3, 4}}});
  const auto [ln, mean, inv] = g.layernorm(x, w, w, {0.5, {2}});
  const auto [rms, rms_inv] = g.rmsnorm(x, w, {}, {.epsilon = 0.5, .axes = {2}});
  const auto [bn, bn_mean, bn_inv, next_mean, next_variance] = g.batchnorm(x, w, w, {0.5, w, w, 0.25, false, false});
  const auto [sum, sq_sum, count] = g.genstats(x);
  const auto [eq_scale, eq_bias, final_mean, final_inv, final_next_mean, final_next_variance] =
      g.bn_finalize(sum, sq_sum, count, w, w, {.running_mean = w, .running_variance = w});
  const auto [dx, dscale, dbias] = g.layernorm_backward(x, x, w, mean, inv, {0.5, {2}, w});
  const Normalized in = g.instancenorm(x, w, w, {0.5});
  const Normalized gn = g.groupnorm(x, 2, w, w, {0.5});
  int index = 0;
  const auto keep = [&](std::initializer_list<Tensor> results) {
    for (const Tensor result : results) g.output("y" + std::to_string(index++), result, DType::float32);
  };
  keep({ln, rms, bn, next_mean, next_variance, eq_scale, eq_bias, final_next_variance, dx, dscale, dbias, in.y, gn.y});
  keep({g.rmsnorm_backward(x, x, w, rms_inv).dx, g.batchnorm_inference(x, w, w, w, {w, {}, 0.5}),
        g.batchnorm_backward(x, x, w, w, {}, {0.5, w, true, false}).dscale,
        g.instancenorm_backward(x, x, w, in.mean, in.inv_variance).dbias,
        g.groupnorm_backward(x, x, 2, w, gn.mean, gn.inv_variance).dx, g.matmul(x, x, {w, 2, 3})});
  keep({g.add(x, 1), g.sub(1, x), g.mul(x, w), g.div(x, w), g.pow(x, 2), g.min(x, 0), g.max(x, 0), g.gt(x, 0),
        g.ge(x, 0), g.lt(x, 0), g.le(x, 0), g.eq(x, 0), g.clamp(x, 0, {}), g.where(x, w, 0)});
  keep({g.identity(x), g.neg(x), g.abs(x), g.sqrt(w), g.rsqrt(w), g.reciprocal(w), g.exp(x), g.log(w), g.erf(x),
        g.all_reduce(x), g.relu(x), g.leaky_relu(x, 0.5), g.gelu(x, Approximation::tanh), g.silu(x), g.sigmoid(x),
        g.tanh(x), g.hardswish(x)});
  keep({g.relu_backward(x, x), g.leaky_relu_backward(x, x, 0.5), g.gelu_backward(x, x, Approximation::none),
        g.silu_backward(x, x), g.sigmoid_backward(x, x), g.tanh_backward(x, x), g.hardswish_backward(x, x)});
  keep({g.reduce_sum(x), g.reduce_mean(x, {{1}, false}), g.reduce_max(x, {{0}}), g.reduce_min(x),
        g.reshape(x, {"n", -1}), g.transpose(x, {2, 0, 1})});
  g.output("rounded", g.neg(g.declare(g.mul(g.tensor("w"), 1.001), DType::float16)), DType::float64,
           {Dims{4}, Layout::contiguous, {}, 8, {}});
  return g;
}

int main(int count, char** words) {
  set_log_handler(LogLevel::warning, [](LogLevel, std::string_view) { std::puts("a warning"); });
  every_op().validate();
  every_op().save("every_op.json");

  const Graph loaded = Graph::load(words[count - 1]);
  const Graph graph = Graph::parse(loaded.to_json(), "copy");
  graph.grad({"y"}, {"x"}, {true, Optimizer::none, 1e-3, 0, 0, 0.9, 0.999, 1e-8}).validate();
  Plan::compile(graph, {"cpu", "", {{"rows", {1, 5}}}, true, true, 8, false, "", 1, {nullptr, 0}}).save("norm.plan");
  const Plan plan = Plan::load("norm.plan", {.device = "cpu"});
  const TensorInfo info = plan.tensor(plan.slot_of_uid(2));
  [[maybe_unused]] const auto& [name, dtype, shape, strides, bytes, uid, host, updates] = info;
  std::printf("%d %s %s %zu %zu %ld %ld %ld\n", graph.hash() == loaded.hash(), plan.device().c_str(), info.name.c_str(),
              plan.inputs().size(), plan.outputs().size(), info.shape[0], info.strides[0], info.bytes);

  float x[4] = {2, -2, 2, 2};
  float y[4] = {};
  std::vector<long double> workspace(plan.workspace_bytes() / 16 + 1);
  Executor executor(plan, Workspace::given_by_caller);
  executor.bind("x", y);
  executor.bind_uid(1, x);
  executor.bind(plan.slot("y"), y);
  executor.set("gain", 1);
  executor.set(plan.slot("gain"), 3);
  executor.resize("rows", 2);
  executor.resize(plan.symbol("rows"), 1);
  executor.execute(nullptr, workspace.data());
  std::printf("%g %g %ld %d\n", y[0], y[1], executor.tensor(plan.slot("y")).bytes, plan.describe().front() == '{');
  try {
    Graph::load("absent.json");
  } catch (const Error& error) {
    std::printf("%d %s\n", error.kind() == ErrorKind::bad_input, error.place().c_str());
  }
}
