#include "base/algorithms.hpp"
#include "ops/op.hpp"

namespace normrun {

const std::vector<const Signature*>& all_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> table;
    for (const auto family : {row_norm_ops, batchnorm_ops, sample_norm_ops, matmul_ops, pointwise_ops, activation_ops,
                              shape_ops, indexing_ops, class_ops, window_ops, quantization_ops, dropout_ops}) {
      append_all(table, family());
    }
    return table;
  }();
  static const auto signatures = map_to_vector(ops, [](const Op& op) -> const Signature* { return &op; });
  return signatures;
}

}  // namespace normrun
