#include "reference/arrays.hpp"

#include <cstring>

#include "base/blocked_layout.hpp"
#include "base/dtype.hpp"
#include "base/strided.hpp"
#include "program/evaluation.hpp"

namespace normrun::reference {
namespace {

Extents broadcast_strides(const Extents& own, const Extents& target) {
  Extents strides = contiguous_strides(own);
  for (std::size_t axis = 0; axis < own.size(); ++axis) strides[axis] *= own[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), target.size() - own.size(), 0);
  return strides;
}

Extents permuted(const Extents& values, const std::vector<int>& axes) {
  return map_to_vector(axes, [&](int axis) { return values[axis]; });
}

template <class Element>
Array gather(const Extents& extents, const Extents& strides, Element element) {
  Array result = Array::of(extents);
  for_each_strided<1>(extents, {strides},
                      [&](std::int64_t index, const auto& offsets) { result.values[index] = element(offsets[0]); });
  return result;
}

Array pointwise(HostFunction formula, std::vector<Array> operands, const Extents& extents) {
  operands.resize(3, operands[0]);
  std::array<Extents, 3> strides;
  std::ranges::transform(operands, strides.begin(),
                         [&](const Array& operand) { return broadcast_strides(operand.extents, extents); });
  Array result = Array::of(extents);
  for_each_strided(extents, strides, [&](std::int64_t index, const auto& at) {
    result.values[index] = formula(operands[0].values[at[0]], operands[1].values[at[1]], operands[2].values[at[2]]);
  });
  return result;
}

/// `for_each` hands each of the `count` values to the function that it is given.
template <class ForEach>
double reduce_values(Reduction reduction, DType dtype, std::int64_t count, ForEach for_each) {
  if (reduction == Reduction::max || reduction == Reduction::min || is_integer(dtype)) {
    const HostFunction combine = formula_of(combiner_of(reduction), dtype);
    double total = held_as(dtype, identity_of(reduction));
    for_each([&](double value) { total = combine(total, value, 0); });
    return total;
  }
  long double sum = 0;
  for_each([&](double value) { sum += value; });
  const long double mean = sum / static_cast<long double>(count);
  if (reduction != Reduction::variance) return static_cast<double>(reduction == Reduction::sum ? sum : mean);
  long double squares = 0;
  for_each([&](double value) { squares += (value - mean) * (value - mean); });
  return static_cast<double>(squares / static_cast<long double>(count));
}

Array reduce(const Instruction& instruction, const Array& x, const Extents& extents) {
  std::vector<int> order = indices(0, count_of(extents));
  std::stable_partition(order.begin(), order.end(), [&](int axis) { return !contains(instruction.axes, axis); });
  const Extents walked = permuted(x.extents, order);
  const std::array strides{permuted(contiguous_strides(x.extents), order)};
  const std::int64_t count = element_count(permuted(x.extents, instruction.axes));
  Array result = Array::of(extents);
  parallel_for(element_count(extents), divide_up(element_grain, count), [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t index = first; index < end; ++index) {
      result.values[index] = reduce_values(instruction.reduction, instruction.dtype, count, [&](auto take) {
        walk_strided(walked, strides, index * count, (index + 1) * count,
                     [&](std::int64_t, const auto& at) { take(x.values[at[0]]); });
      });
    }
  });
  return result;
}

Array multiply(const Array& a, const Array& b, const Extents& extents) {
  const std::int64_t rows = extents.end()[-2];
  const std::int64_t columns = extents.back();
  const std::int64_t depth = a.extents.back();
  Array result = Array::of(extents);
  parallel_for(element_count(extents) / columns, divide_up(element_grain, columns * depth),
               [&](std::int64_t first, std::int64_t end) {
                 for (std::int64_t row = first; row < end; ++row) {
                   // An operand without batch axes starts over.
                   const double* const left = &a.values[row * depth % element_count(a.extents)];
                   const double* const right = &b.values[row / rows * depth * columns % element_count(b.extents)];
                   double* const sums = &result.values[row * columns];
                   std::fill_n(sums, columns, 0);
                   for (std::int64_t step = 0; step < depth; ++step) {
                     for (std::int64_t column = 0; column < columns; ++column)
                       sums[column] += left[step] * right[step * columns + column];
                   }
                 }
               });
  return result;
}

Array exchange(Collective collective, const Array& own, const Extents& extents, const Ranks& ranks) {
  Array result = Array::of(extents);
  ranks.exchange(collective, DType::float64, own.values.get(), result.values.get(), element_count(own.extents),
                 nullptr);
  return result;
}

/// The elements before an axis, along it and after it.
struct AroundAxis {
  AroundAxis(const Extents& extents, int axis)
      : outer(element_count(Extents(extents.begin(), extents.begin() + axis))),
        length(extents[axis]),
        inner(element_count(Extents(extents.begin() + axis + 1, extents.end()))) {}

  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

Array slice(const Instruction& instruction, const Array& x, const Extents& extents) {
  Extents strides = contiguous_strides(x.extents);
  const std::int64_t first = instruction.start * strides[instruction.axes[0]];
  strides[instruction.axes[0]] *= instruction.step;
  return gather(extents, strides, [&](std::int64_t at) { return x.values[first + at]; });
}

Array concat(const std::vector<Array>& parts, int axis, const Extents& extents) {
  Array result = Array::of(extents);
  double* next = result.values.get();
  for (std::int64_t outer = 0; outer < AroundAxis(extents, axis).outer; ++outer) {
    for (const Array& part : parts) {
      const AroundAxis around(part.extents, axis);
      const std::int64_t run = around.length * around.inner;
      next = std::copy_n(part.values.get() + outer * run, run, next);
    }
  }
  return result;
}

/// The index at `place`, or nothing if it lies outside `length`.
std::optional<std::int64_t> index_at(const Array& indices, std::int64_t place, std::int64_t length) {
  const std::int64_t index = as_int64(indices.values[place]);
  return index >= 0 && index < length ? std::optional(index) : std::nullopt;
}

Array take(const Array& x, const Array& indices, int axis, const Extents& extents) {
  const AroundAxis around(x.extents, axis);
  const std::int64_t count = element_count(indices.extents);
  return gather(extents, contiguous_strides(extents), [&](std::int64_t at) {
    const std::int64_t row = at / around.inner;
    const auto index = index_at(indices, row % count, around.length);
    return index ? x.values[(row / count * around.length + *index) * around.inner + at % around.inner] : 0;
  });
}

/// Merges each row of `values` into the row of x that its index names, in order.
Array put(const Array& x, const Array& indices, const Array& values, HostFunction merge) {
  const AroundAxis around(x.extents, 0);
  Array result = Array::of(x.extents);
  std::copy_n(x.values.get(), element_count(x.extents), result.values.get());
  for (std::int64_t place = 0; place < element_count(indices.extents); ++place) {
    const std::optional<std::int64_t> index = index_at(indices, place, around.length);
    for (std::int64_t column = 0; index && column < around.inner; ++column) {
      double& element = result.values[*index * around.inner + column];
      element = merge(element, values.values[place * around.inner + column], 0);
    }
  }
  return result;
}

double replacement(double /*old*/, double next, double /*unused*/) { return next; }

Array convert(const Array& x, DType from, DType to) {
  const HostFunction conversion = is_integer(from) || is_integer(to) ? integer_conversion(from, to) : nullptr;
  return gather(x.extents, contiguous_strides(x.extents), [&](std::int64_t at) {
    const double value = conversion != nullptr ? conversion(x.values[at], 0, 0) : x.values[at];
    return is_integer(to) ? value : round_to(to, value);
  });
}

std::int64_t place_in(const Binding& binding, std::int64_t offset) {
  return binding.is_blocked ? blocked_offset(offset, blocked_pitch(binding.shape).factor()) : offset;
}

Array read_input(const Program& program, int index, const Call& call) {
  const Binding& binding = program.bindings[index];
  return gather(evaluate(binding.shape, call.sizes), evaluate(binding.strides, call.sizes), [&](std::int64_t offset) {
    if (binding.role == Binding::Role::constant) return held_as(binding.dtype, binding.elements[offset]);
    if (binding.host) return held_as(binding.dtype, call.scalars[index]);
    const std::int64_t place = place_in(binding, offset);
    if (!is_integer(binding.dtype)) return load_element(binding.dtype, call.pointers[index], place);
    return held_as(binding.dtype, load_number(binding.dtype, call.pointers[index], place));
  });
}

}  // namespace

Array compute(const Program& program, const Instruction& instruction, const std::vector<Array>& operands,
              const Call& call) {
  const Extents extents = evaluate(instruction.shape, call.sizes);
  const auto filled = [&](double number) {
    return gather(extents, Extents(extents.size()), [=](std::int64_t) { return number; });
  };
  switch (instruction.primitive) {
    case Primitive::input: return read_input(program, instruction.binding, call);
    case Primitive::constant: return filled(held_as(instruction.dtype, instruction.number));
    case Primitive::size: return filled(int64_bits(instruction.size.value(call.sizes)));
    case Primitive::iota: return gather(extents, {1}, int64_bits);
    case Primitive::pointwise: return pointwise(formula_of(instruction.function, instruction.dtype), operands, extents);
    case Primitive::reshape: return {extents, operands[0].values};
    case Primitive::reduce: return reduce(instruction, operands[0], extents);
    case Primitive::matmul: return multiply(operands[0], operands[1], extents);
    case Primitive::collective: return exchange(instruction.collective, operands[0], extents, *call.ranks);
    case Primitive::slice: return slice(instruction, operands[0], extents);
    case Primitive::concat: return concat(operands, instruction.axes[0], extents);
    case Primitive::gather: return take(operands[0], operands[1], instruction.axes[0], extents);
    case Primitive::scatter: return put(operands[0], operands[1], operands[2], replacement);
    case Primitive::scatter_add:
      return put(operands[0], operands[1], operands[2], formula_of(Pointwise::add, instruction.dtype));
    case Primitive::expand:
      return gather(extents, broadcast_strides(operands[0].extents, extents),
                    [&](std::int64_t at) { return operands[0].values[at]; });
    case Primitive::random:
      return gather(extents, contiguous_strides(extents), [&](std::int64_t at) {
        const PhiloxWords words = philox(at / 4, as_int64(operands[1].values[0]), as_int64(operands[0].values[0]));
        if (!is_boolean(instruction.dtype)) return static_cast<double>(fraction_of(words.word[at % 4]));
        return words.word[at % 4] >= instruction.number.real() ? 1.0 : 0.0;
      });
    case Primitive::cast: return convert(operands[0], program[instruction.operands[0]].dtype, instruction.dtype);
    case Primitive::transpose:
      return gather(extents, permuted(contiguous_strides(operands[0].extents), instruction.axes),
                    [&](std::int64_t at) { return operands[0].values[at]; });
    case Primitive::drop_repeats:
    case Primitive::sum_repeats: break;  // The reference runs programs as they were lowered.
  }
  return {};
}

void write_output(const Binding& output, const Array& result, std::byte* memory, SymbolValues sizes) {
  const std::array strides{evaluate(output.strides, sizes)};
  // Padding and unused bits become 0.
  if (output.is_blocked) std::memset(memory, 0, bytes_of(output.dtype, span_of(output, sizes)));
  if (is_packed(output.dtype)) {
    walk_strided(result.extents, strides, 0, element_count(result.extents),
                 [&](std::int64_t, const auto& at) { memory[at[0] / elements_per_byte(output.dtype)] = {}; });
  }
  for_each_strided(result.extents, strides, [&](std::int64_t element, const auto& at) {
    const double value = result.values[element];
    is_integer(output.dtype)
        ? store_number(output.dtype, memory, place_in(output, at[0]), number_held(output.dtype, value))
        : store_element(output.dtype, memory, place_in(output, at[0]), value);
  });
}

}  // namespace normrun::reference
