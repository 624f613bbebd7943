// Fused microkernels for the expressions that are common in norms. They only save time: an expression that none of them
// matches gets a generated microkernel, or runs one opcode at a time.
#pragma once

#include "cpu/microkernel_builder.hpp"

namespace normrun::cpu::fused {

using Builder = MicrokernelBuilder;
using Value = StepValue;
using Formula = void (*)(Builder&);

constexpr Value centered(Builder& kernel) { return kernel.input() - kernel.statistic(); }
constexpr Value standardized(Builder& kernel) { return centered(kernel) * kernel.statistic(); }
constexpr Value scaled(Builder& kernel) { return kernel.input() * kernel.statistic(); }
constexpr Value by_channel(Value x) { return fmadd(x, x.builder->statistic(), x.builder->statistic()); }
constexpr Value relu(Value x) { return apply(Opcode::clamp_min, x, x.builder->uniform()); }
constexpr Value silu(Value x) { return x * apply(Opcode::sigmoid, x); }
constexpr Value plus_addend(Value x) { return x + x.builder->addend(); }
constexpr Value unchanged(Value x) { return x; }

// Statistics

constexpr void moments(Builder& kernel) { kernel.moments(kernel.input()); }
constexpr void sum(Builder& kernel) { kernel.sum(kernel.input()); }

constexpr void squares(Builder& kernel) {
  const Value x = kernel.input();
  kernel.sum(x, x);
}

template <bool Centers, bool IsOutput>
constexpr void statistics_of_sum(Builder& kernel) {
  const Value total = plus_addend(kernel.input());
  const Value x = IsOutput ? kernel.rounded(total) : total;
  kernel.keep(x);
  Centers ? kernel.moments(x) : kernel.sum(x, x);
  if (IsOutput) kernel.output(total);
}

// Normalizing

template <Value (*Prologue)(Builder&)>
constexpr void plain(Builder& kernel) {
  kernel.output(Prologue(kernel));
}

constexpr void layernorm(Builder& kernel) {
  kernel.output(fmadd(standardized(kernel), kernel.vector(), kernel.vector()));
}
constexpr void rmsnorm(Builder& kernel) { kernel.output(scaled(kernel) * kernel.vector()); }
constexpr void rmsnorm_by_division(Builder& kernel) {
  kernel.output(kernel.input() / kernel.statistic() * kernel.vector());
}

/// With a single row, the parameters are loaded from their tensors: a float32 copy would be used only once.
constexpr void layernorm_of_one_row(Builder& kernel) {
  const Value x = standardized(kernel);
  const Value scale = kernel.addend();
  kernel.output(fmadd(x, scale, kernel.addend()));
}

constexpr void rmsnorm_of_one_row(Builder& kernel) {
  const Value x = scaled(kernel);
  kernel.output(x * kernel.addend());
}

template <Value (*Epilogue)(Value)>
constexpr void channel_norm(Builder& kernel) {
  kernel.output(Epilogue(by_channel(centered(kernel))));
}

constexpr void channel_norm_add_relu(Builder& kernel) {
  kernel.output(relu(plus_addend(by_channel(centered(kernel)))));
}

template <Value (*Epilogue)(Value)>
constexpr void scale_and_shift(Builder& kernel) {
  kernel.output(Epilogue(by_channel(kernel.input())));
}

template <Value (*Epilogue)(Value)>
constexpr void epilogue(Builder& kernel) {
  kernel.output(Epilogue(kernel.input()));
}

constexpr void product(Builder& kernel) { kernel.output(kernel.input() * kernel.vector()); }

// Scaling to float8

constexpr void amax(Builder& kernel) { kernel.finish(Opcode::horizontal_max, apply(Opcode::abs, kernel.input())); }
constexpr void quantized(Builder& kernel) {
  kernel.finish(Opcode::store_float8_e4m3, kernel.input() / kernel.statistic());
}

// Gradients

enum class Scale { in_rows, by_channel };

template <Scale Kind, bool HasParameterGradients>
constexpr void centered_gradient_sums(Builder& kernel) {
  const Value x = standardized(kernel);
  const Value dy = kernel.input();
  const Value gradient = dy * (Kind == Scale::in_rows ? kernel.vector() : kernel.statistic());
  kernel.sum(gradient, x);
  kernel.sum(gradient);
  if (!HasParameterGradients) return;
  Kind == Scale::in_rows ? kernel.finish(Opcode::vertical_sum, dy) : kernel.sum(dy);
  Kind == Scale::in_rows ? kernel.finish(Opcode::vertical_dot, dy, x) : kernel.sum(dy, x);
}

template <bool HasScaleGradient>
constexpr void rms_gradient_sums(Builder& kernel) {
  const Value dy = kernel.input();
  const Value gradient = dy * kernel.vector();
  const Value x = scaled(kernel);
  kernel.sum(gradient, x);
  if (HasScaleGradient) kernel.finish(Opcode::vertical_dot, dy, x);
}

template <Scale Kind, bool Centers, bool HasAddend>
constexpr void row_gradient(Builder& kernel) {
  const Value x = Centers ? standardized(kernel) : scaled(kernel);
  const Value gradient = kernel.input() * (Kind == Scale::in_rows ? kernel.vector() : kernel.statistic());
  Value projected = apply(Opcode::fnmadd, x, kernel.statistic(), gradient);
  if (Centers) projected = projected - kernel.statistic();
  kernel.output(HasAddend ? fmadd(projected, kernel.statistic(), kernel.addend()) : projected * kernel.statistic());
}

/// With `AfterRelu`, the forward value is recomputed to mask the gradient.
template <bool AfterRelu>
constexpr Value incoming_gradient(Builder& kernel, Value x) {
  if (!AfterRelu) return kernel.input();
  const Value is_cut = apply(Opcode::ge, kernel.uniform(), by_channel(x));
  return apply(Opcode::select, is_cut, kernel.uniform(), kernel.input());
}

template <bool AfterRelu>
constexpr void channel_gradient_sums(Builder& kernel) {
  const Value x = centered(kernel);
  const Value dy = incoming_gradient<AfterRelu>(kernel, x);
  kernel.sum(dy, x);
  kernel.sum(dy);
}

constexpr void channel_gradient(Builder& kernel) {
  const Value correction = by_channel(centered(kernel));
  kernel.output(fmadd(kernel.input(), kernel.statistic(), correction));
}

constexpr void channel_gradient_after_relu(Builder& kernel) {
  const Value x = centered(kernel);
  const Value dy = incoming_gradient<true>(kernel, x);
  kernel.output(fmadd(dy, kernel.statistic(), by_channel(x)));
}

// The instantiations. The catalog compiles each for float32, float16 and bfloat16.

/// From tensors to tensors.
inline constexpr auto of_rows = std::to_array<Formula>({
    squares,
    statistics_of_sum<false, false>,
    statistics_of_sum<false, true>,
    statistics_of_sum<true, false>,
    statistics_of_sum<true, true>,
    epilogue<unchanged>,
    epilogue<relu>,
    epilogue<plus_addend>,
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

/// From tensors to tensors, both horizontal and vertical.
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

/// From a tensor to scratch memory.
inline constexpr auto prologues = std::to_array<Formula>({plain<standardized>, layernorm, rmsnorm, product});
inline constexpr auto channel_prologues = std::to_array<Formula>({channel_norm<unchanged>});

/// From scratch memory to a tensor.
inline constexpr auto epilogues =
    std::to_array<Formula>({layernorm, rmsnorm, product, epilogue<relu>, epilogue<silu>, epilogue<plus_addend>});

/// From scratch memory, and compiled once because they do not depend on the tensors' dtype.
inline constexpr auto from_scratch = std::to_array<Formula>({layernorm, rmsnorm, epilogue<silu>, amax, quantized});

}  // namespace normrun::cpu::fused
