// Builds a layernorm in code and runs it for two batch sizes with one plan.
// It uses host memory. For a GPU, pick the device "cuda", bind device pointers and pass a stream to execute.
#include <iostream>
#include <normrun/normrun.hpp>
#include <vector>

int main() try {
  using normrun::DType;
  normrun::Graph graph;
  const auto x = graph.input("x", {graph.symbol("rows", 1), 4}, DType::float32);
  const auto scale = graph.input("scale", {4}, DType::float32);
  const auto bias = graph.input("bias", {4}, DType::float32);
  auto [y, mean, inv_variance] = graph.layernorm(x, scale, bias, {.epsilon = 1e-3});
  graph.output("y", y, DType::float32);
  graph.output("mean", mean, DType::float32);

  const auto plan = normrun::Plan::compile(graph, {.device = "reference", .dims = {{"rows", {1, 8192}}}});

  const std::vector<float> xs{1, 2, 3, 4, 10, 10, 30, 30};
  const std::vector<float> ones(4, 1);
  const std::vector<float> zeros(4, 0);
  std::vector<float> ys(8);
  std::vector<float> means(2);
  normrun::Executor executor(plan);  // One for each thread.
  executor.bind("x", xs.data());
  executor.bind("scale", ones.data());
  executor.bind("bias", zeros.data());
  executor.bind("y", ys.data());
  executor.bind("mean", means.data());

  const auto rows = plan.symbol("rows");
  for (const int count : {1, 2}) {
    executor.resize(rows, count);
    executor.execute();
    std::cout << "row " << count << " has mean " << means[count - 1] << '\n';
  }
} catch (const normrun::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
