#include "ops/across_ranks.hpp"

namespace normrun {
namespace {

Value is_part(Builder& builder, int part) {
  return call(Pointwise::eq, {reshape(builder.iota(3), {3, 1}), static_cast<double>(part)});
}

/// One message of shape [3, elements].
Value packed(const std::array<Value, 3>& parts) {
  const auto flat = [&](int part) { return reshape(parts.at(part), {element_count(parts.at(part).shape())}); };
  Builder& builder = parts[0].builder();
  const Value rest = where(is_part(builder, 1), flat(1), flat(2));
  return where(is_part(builder, 0), flat(0), rest).named("message");
}

Value unpacked(Value messages, int part) {
  return sum(where(is_part(messages.builder(), part), messages, 0), {messages.rank() - 2});
}

}  // namespace

Moments merge_across_ranks(const Moments& own) {
  Builder& builder = own.mean.builder();
  const InPrecision precise(builder, DType::float64);
  const Value messages =
      builder.collective(Collective::gather, packed({own.count, own.mean, own.variance * own.count}));
  const Value counts = unpacked(messages, 0).named("counts");
  const Value means = unpacked(messages, 1).named("means");
  const Value squares = unpacked(messages, 2).named("squares");

  const Value count = sum(counts, {0}).named("count");
  const Value mean = (sum(counts * means, {0}) / maximum(count, 1)).named("mean");
  const Value gaps = means - mean;
  const Value variance = (sum(squares + gaps * gaps * counts, {0}) / maximum(count, 1)).named("variance");
  const Shape shape = own.mean.shape();
  return {reshape(count, shape), reshape(mean, shape), reshape(variance, shape)};
}

std::array<Value, 3> sum_across_ranks(const std::array<Value, 3>& own) {
  const InPrecision precise(own[0].builder(), DType::float64);
  const Value totals = own[0].builder().collective(Collective::sum, packed(own));
  const auto total = [&](int part) { return reshape(unpacked(totals, part), own[0].shape()); };
  return {total(0), total(1), total(2)};
}

}  // namespace normrun
