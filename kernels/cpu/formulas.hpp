// The heads and tails that normalizations are made of. They only save time: an expression that none of them fits
// runs a step at a time.
#pragma once

#include "cpu/draft.hpp"

namespace normrun::cpu::formulas {

using Draft = PhraseDraft;
using Value = PhraseValue;
using Formula = void (*)(Draft&);

constexpr Value centered(Draft& d) { return d.input() - d.statistic(); }
constexpr Value standardized(Draft& d) { return centered(d) * d.statistic(); }
constexpr Value scaled(Draft& d) { return d.input() * d.statistic(); }
constexpr Value by_channel(Value x) { return multiply_add(x, x.draft->statistic(), x.draft->statistic()); }
constexpr Value relu(Value x) { return apply(Opcode::at_least, x, x.draft->uniform()); }
constexpr Value silu(Value x) { return x * apply(Opcode::sigmoid, x); }
constexpr Value plus_addend(Value x) { return x + x.draft->addend(); }
constexpr Value unchanged(Value x) { return x; }

// Statistics

constexpr void moments(Draft& d) { d.moments(d.input()); }
constexpr void sum(Draft& d) { d.sum(d.input()); }

constexpr void squares(Draft& d) {
  const Value x = d.input();
  d.sum(x, x);
}

template <bool Centers, bool IsOutput>
constexpr void statistics_of_sum(Draft& d) {
  const Value total = plus_addend(d.input());
  const Value x = IsOutput ? d.rounded(total) : total;
  d.keep(x);
  Centers ? d.moments(x) : d.sum(x, x);
  if (IsOutput) d.output(total);
}

// Normalizing

template <Value (*Head)(Draft&)>
constexpr void plain(Draft& d) {
  d.output(Head(d));
}

constexpr void layernorm(Draft& d) { d.output(multiply_add(standardized(d), d.vector(), d.vector())); }
constexpr void rmsnorm(Draft& d) { d.output(scaled(d) * d.vector()); }
constexpr void rmsnorm_by_division(Draft& d) { d.output(d.input() / d.statistic() * d.vector()); }

/// A single row reads its parameters where they lie.
constexpr void layernorm_of_one_row(Draft& d) {
  const Value x = standardized(d);
  const Value scale = d.addend();
  d.output(multiply_add(x, scale, d.addend()));
}

constexpr void rmsnorm_of_one_row(Draft& d) {
  const Value x = scaled(d);
  d.output(x * d.addend());
}

template <Value (*Tail)(Value)>
constexpr void channel_norm(Draft& d) {
  d.output(Tail(by_channel(centered(d))));
}

constexpr void channel_norm_add_relu(Draft& d) { d.output(relu(plus_addend(by_channel(centered(d))))); }

template <Value (*Tail)(Value)>
constexpr void scale_and_shift(Draft& d) {
  d.output(Tail(by_channel(d.input())));
}

template <Value (*Tail)(Value)>
constexpr void ending(Draft& d) {
  d.output(Tail(d.input()));
}

constexpr void product(Draft& d) { d.output(d.input() * d.vector()); }

// Scaling to float8

constexpr void largest_magnitude(Draft& d) { d.finish(Opcode::maximum_along, apply(Opcode::magnitude, d.input())); }
constexpr void quantized(Draft& d) { d.finish(Opcode::store_float8_e4m3, d.input() / d.statistic()); }

// Gradients

enum class Scale { in_rows, by_channel };

template <Scale Kind, bool HasParameterGradients>
constexpr void centered_gradient_sums(Draft& d) {
  const Value x = standardized(d);
  const Value dy = d.input();
  const Value gradient = dy * (Kind == Scale::in_rows ? d.vector() : d.statistic());
  d.sum(gradient, x);
  d.sum(gradient);
  if (!HasParameterGradients) return;
  Kind == Scale::in_rows ? d.finish(Opcode::sum_into, dy) : d.sum(dy);
  Kind == Scale::in_rows ? d.finish(Opcode::product_sum_into, dy, x) : d.sum(dy, x);
}

template <bool HasScaleGradient>
constexpr void rms_gradient_sums(Draft& d) {
  const Value dy = d.input();
  const Value gradient = dy * d.vector();
  const Value x = scaled(d);
  d.sum(gradient, x);
  if (HasScaleGradient) d.finish(Opcode::product_sum_into, dy, x);
}

template <Scale Kind, bool Centers, bool HasAddend>
constexpr void row_gradient(Draft& d) {
  const Value part = (Centers ? standardized(d) : scaled(d)) * d.statistic();
  Value projected = apply(Opcode::product_minus, d.input(), Kind == Scale::in_rows ? d.vector() : d.statistic(), part);
  if (Centers) projected = projected - d.statistic();
  d.output(HasAddend ? multiply_add(projected, d.statistic(), d.addend()) : projected * d.statistic());
}

/// With `AfterRelu`, the forward value is computed again to tell where the gradient passes.
template <bool AfterRelu>
constexpr Value incoming_gradient(Draft& d, Value x) {
  if (!AfterRelu) return d.input();
  const Value is_cut = apply(Opcode::greater_equal, d.uniform(), by_channel(x));
  return apply(Opcode::select, is_cut, d.uniform(), d.input());
}

template <bool AfterRelu>
constexpr void channel_gradient_sums(Draft& d) {
  const Value x = centered(d);
  const Value dy = incoming_gradient<AfterRelu>(d, x);
  d.sum(dy, x);
  d.sum(dy);
}

constexpr void channel_gradient(Draft& d) {
  const Value correction = by_channel(centered(d));
  d.output(multiply_add(d.input(), d.statistic(), correction));
}

constexpr void channel_gradient_after_relu(Draft& d) {
  const Value x = centered(d);
  const Value dy = incoming_gradient<true>(d, x);
  d.output(multiply_add(dy, d.statistic(), by_channel(x)));
}

// In which forms each is compiled, for float32, float16 and bfloat16

/// From tensors to tensors.
inline constexpr auto of_rows = std::to_array<Formula>({
    squares,
    statistics_of_sum<false, false>,
    statistics_of_sum<false, true>,
    statistics_of_sum<true, false>,
    statistics_of_sum<true, true>,
    ending<unchanged>,
    ending<relu>,
    ending<plus_addend>,
    plain<standardized>,
    plain<scaled>,
    layernorm,
    rmsnorm,
    rmsnorm_by_division,
    layernorm_of_one_row,
    rmsnorm_of_one_row,
    centered_gradient_sums<Scale::in_rows, false>,
    centered_gradient_sums<Scale::in_rows, true>,
    rms_gradient_sums<false>,
    rms_gradient_sums<true>,
    row_gradient<Scale::in_rows, true, false>,
    row_gradient<Scale::in_rows, true, true>,
    row_gradient<Scale::in_rows, false, false>,
    row_gradient<Scale::in_rows, false, true>,
});

/// The same, both along lines and across them.
inline constexpr auto of_channels = std::to_array<Formula>({
    moments,
    sum,
    channel_norm<unchanged>,
    channel_norm<relu>,
    channel_norm<silu>,
    channel_norm_add_relu,
    scale_and_shift<unchanged>,
    scale_and_shift<relu>,
    centered_gradient_sums<Scale::by_channel, true>,
    row_gradient<Scale::by_channel, true, false>,
    channel_gradient_sums<false>,
    channel_gradient_sums<true>,
    channel_gradient,
    channel_gradient_after_relu,
});

/// From a tensor to a held value.
inline constexpr auto heads = std::to_array<Formula>({plain<standardized>, layernorm, rmsnorm, product});
inline constexpr auto heads_of_channels = std::to_array<Formula>({channel_norm<unchanged>});

/// From a held value to a tensor.
inline constexpr auto tails =
    std::to_array<Formula>({layernorm, rmsnorm, product, ending<relu>, ending<silu>, ending<plus_addend>});

/// From a held value, whatever the tensors' dtypes.
inline constexpr auto middles =
    std::to_array<Formula>({layernorm, rmsnorm, ending<silu>, largest_magnitude, quantized});

}  // namespace normrun::cpu::formulas
