// Parts of a model's layers: products, with norms before them, and elementwise work or column sums after them.
#include <spdlog/fmt/fmt.h>

#include "base/text.hpp"
#include "support/checks.hpp"
#include "support/random_choices.hpp"
#include "support/random_graph.hpp"

namespace testing {
namespace {

using normrun::join;

class ProductGraphWriter : RandomChoices {
 public:
  explicit ProductGraphWriter(unsigned seed) : RandomChoices(seed) {}

  normrun::Graph write() && {
    const int depth = pick({32, 64, 96, 320, 544});
    std::string a = input("'rows'", depth);
    if (chance(2))
      a = normalized(chance(2) ? node("add", {a, input("'rows'", depth)}, dtype_) : a, depth);
    else if (chance(2))
      a = node("relu", {node("mul", {a, tensor(std::to_string(depth), "float32")})}, dtype_);
    if (chance(6)) output(a);
    const int parts = 1 + below(3);
    for (int part = 0; part < parts; ++part) add_part(a, depth);
    return graph_of(fmt::format(
        "'symbols': {{'rows': 3}}, 'inputs': {{{}}}, 'intermediates': {{{}}}, 'nodes': [{}], 'outputs': {{{}}}",
        join(inputs_), join(intermediates_), join(nodes_), join(outputs_)));
  }

 private:
  std::string tensor(const std::string& shape, const std::string& dtype, const std::string& more = "") {
    std::string name = fresh("in");
    inputs_.push_back(fmt::format("'{}': {{'shape': [{}], 'dtype': '{}'{}}}", name, shape, dtype, more));
    return name;
  }
  std::string input(const std::string& rows, int columns) {
    return tensor(fmt::format("{}{}, {}", batch_, rows, columns), dtype_);
  }

  std::string node(const char* op, const std::vector<std::string>& operands, const std::string& dtype = "",
                   const std::string& more = "") {
    std::string name = fresh("t");
    nodes_.push_back(
        fmt::format("{{'op': '{}', 'inputs': ['{}'], 'outputs': ['{}']{}}}", op, join(operands, "', '"), name, more));
    if (!dtype.empty()) intermediates_.push_back(fmt::format("'{}': {{'dtype': '{}'}}", name, dtype));
    return name;
  }

  void output(const std::string& value, const std::string& more = "") {
    outputs_.push_back(fmt::format("'{}': {{'dtype': '{}'{}}}", node("identity", {value}), dtype_, more));
  }

  std::string normalized(const std::string& x, int width) {
    if (chance(4)) return node("softmax", {x}, dtype_);
    return node(pick({"rmsnorm", "layernorm"}), {x, tensor(std::to_string(width), dtype_)}, dtype_);
  }

  std::string weights(int depth, int columns) {
    const std::string init = fmt::format(", 'init': {{'normal': [0, {}]}}", 1 / std::sqrt(depth));
    const auto shape = [&](int along_depth) {
      return is_along_depth_ ? fmt::format("{}, {}", columns, along_depth)
                             : fmt::format("{}, {}", along_depth, columns);
    };
    const bool is_batched = !batch_.empty() && stored_.empty() && chance(2);
    std::string b = stored_.empty() ? tensor((is_batched ? batch_ : "") + shape(depth), dtype_, init)
                                    : tensor(shape(depth), stored_);
    if (!stored_.empty()) {
      const std::string scale = tensor(shape(pick({1, depth / 32, depth / 16})), pick({"float32", "float8_e8m0fnu"}),
                                       ", 'init': {'uniform': [0.01, 0.05]}");
      b = node("dequantize", {b, scale}, chance(2) ? dtype_ : "", is_along_depth_ ? "" : ", 'axis': 0");
    }
    return is_along_depth_ ? node("transpose", {b}, "", is_batched ? ", 'perm': [0, 2, 1]" : ", 'perm': [1, 0]") : b;
  }

  std::string product(const std::string& a, int depth, int columns) {
    std::vector operands{a, weights(depth, columns)};
    if (chance(3)) operands.push_back(chance(2) ? tensor(std::to_string(columns), dtype_) : input("'rows'", columns));
    return node("matmul", operands, chance(3) ? dtype_ : "");
  }

  std::string rotated(const std::string& x, int columns) {
    const int head = pick({8, 16, 32});
    const std::string angles = fmt::format("'rows', 1, {}", head / 2);
    const std::string heads =
        node("reshape", {x}, "", fmt::format(", 'shape': [{}'rows', {}, {}]", batch_, columns / head, head));
    const std::string turned = node("rope", {heads, tensor(angles, "float32"), tensor(angles, "float32")}, "",
                                    chance(3) ? ", 'interleaved': true" : "");
    return node("reshape", {turned}, "", fmt::format(", 'shape': [{}'rows', {}]", batch_, columns));
  }

  std::string over_rows() const { return batch_.empty() ? ", 'axes': [0]" : ", 'axes': [0, 1]"; }

  void add_part(const std::string& a, int depth) {
    const int kind = below(11);
    const int columns = kind >= 7 ? pick({32, 96, 160}) : pick({8, 13, 40, 64, 192, 264});
    std::string y = product(a, depth, columns);
    if (chance(8)) output(y);
    switch (kind) {
      case 0: return output(y);
      case 1: return output(node(pick({"relu", "silu", "gelu"}), {y}));
      case 2: return output(node("gelu", {y}, "", ", 'approximate': 'tanh'"));
      case 3: return output(node("mul", {node("silu", {y}), product(a, depth, columns)}));
      case 4: {
        const std::string residual = input("'rows'", columns);
        return output(node("add", {y, residual}), ", 'updates': '" + residual + "'");
      }
      case 5:
        y = node("mul", {y, input("'rows'", columns)}, dtype_);
        output(y);
        return output(node(pick({"reduce_sum", "reduce_max"}), {y}, "", over_rows()));
      case 6: return output(node("mul", {y, product(a, depth, columns)}));
      case 7: {
        const std::string mean = node("reduce_mean", {y}, "", over_rows());
        output(mean);
        y = batch_.empty() ? node("batchnorm", {y, tensor(std::to_string(columns), "float32")})
                           : node("sub", {y, mean});
        return output(product(node("relu", {y}, dtype_), columns, 64));
      }
      case 8: return output(rotated(y, columns));
      case 9: {
        if (!batch_.empty()) return output(node("transpose", {y}, "", ", 'perm': [1, 0, 2]"));
        const std::string cache = tensor(fmt::format("40, {}", columns), dtype_);
        const std::string slots = tensor("'rows'", "int64", ", 'init': {'sequence': [12, 1]}");
        return output(node("scatter", {cache, slots, rotated(y, columns)}, "", ", 'unique': true"),
                      ", 'updates': '" + cache + "'");
      }
      default:
        y = node("add", {y, input("'rows'", columns)}, chance(2) ? dtype_ : "");
        if (chance(2)) output(y);
        output(product(normalized(y, columns), columns, 32));
    }
  }

  const std::string dtype_ = pick({"bfloat16", "bfloat16", "float16", "float32"});
  const std::string stored_ = pick({"", "", "", "", "int8", "float8_e4m3fn", "float4_e2m1fn"});
  const std::string batch_ = chance(4) ? "3, " : "";
  const bool is_along_depth_ = !chance(3);
  std::vector<std::string> inputs_;
  std::vector<std::string> intermediates_;
  std::vector<std::string> nodes_;
  std::vector<std::string> outputs_;
};

}  // namespace

normrun::Graph random_product_graph(unsigned seed) { return ProductGraphWriter(seed).write(); }

}  // namespace testing
