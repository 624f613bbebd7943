#include "reference/reference.hpp"

#include <chrono>

#include "base/dtype.hpp"
#include "base/strided.hpp"

namespace normrun::reference {
namespace {

/// Contiguous, in logical order.
struct Array {
  Extents extents;
  std::shared_ptr<double[]> values;  // NOLINT(*-avoid-c-arrays): a vector would write every element twice.

  static Array of(const Extents& extents) { return {extents, decltype(values)(new double[element_count(extents)])}; }
};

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

Array pointwise(Function function, std::vector<Array> operands, const Extents& extents) {
  operands.resize(3, operands[0]);
  std::array<Extents, 3> strides;
  std::ranges::transform(operands, strides.begin(),
                         [&](const Array& operand) { return broadcast_strides(operand.extents, extents); });
  Array result = Array::of(extents);
  for_each_strided(extents, strides, [&](std::int64_t index, const auto& at) {
    result.values[index] =
        apply(function, operands[0].values[at[0]], operands[1].values[at[1]], operands[2].values[at[2]]);
  });
  return result;
}

/// `for_each` hands each of the `count` values to the function that it is given.
template <class ForEach>
double reduce_values(Reduction reduction, std::int64_t count, ForEach for_each) {
  if (reduction == Reduction::max || reduction == Reduction::min) {
    double extreme = identity_of(reduction);
    for_each([&](double value) {
      extreme = apply(reduction == Reduction::max ? Function::max : Function::min, extreme, value);
    });
    return extreme;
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
      result.values[index] = reduce_values(instruction.reduction, count, [&](auto take) {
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

Array read_input(const Program& program, int index, const Call& call) {
  const Binding& binding = program.bindings[index];
  return gather(evaluate(binding.shape, call.sizes), evaluate(binding.strides, call.sizes), [&](std::int64_t offset) {
    if (binding.role == Binding::Role::constant) return binding.elements[offset];
    return binding.host ? call.scalars[index] : load_element(binding.dtype, call.pointers[index], offset);
  });
}

Array compute(const Program& program, const Instruction& instruction, const std::vector<Array>& operands,
              const Call& call) {
  const Extents extents = evaluate(instruction.shape, call.sizes);
  const auto filled = [&](double number) {
    return gather(extents, Extents(extents.size()), [=](std::int64_t) { return number; });
  };
  switch (instruction.primitive) {
    case Primitive::input: return read_input(program, instruction.binding, call);
    case Primitive::constant: return filled(instruction.number);
    case Primitive::size: return filled(static_cast<double>(instruction.size.value(call.sizes)));
    case Primitive::pointwise: return pointwise(instruction.function, operands, extents);
    case Primitive::reshape: return {extents, operands[0].values};
    case Primitive::reduce: return reduce(instruction, operands[0], extents);
    case Primitive::matmul: return multiply(operands[0], operands[1], extents);
    case Primitive::collective: return exchange(instruction.collective, operands[0], extents, *call.ranks);
    case Primitive::cast:
      return gather(extents, contiguous_strides(extents),
                    [&](std::int64_t at) { return round_to(instruction.dtype, operands[0].values[at]); });
    case Primitive::transpose:
      return gather(extents, permuted(contiguous_strides(operands[0].extents), instruction.axes),
                    [&](std::int64_t at) { return operands[0].values[at]; });
  }
  return {};
}

class Interpreter final : public Executable {
 public:
  explicit Interpreter(std::shared_ptr<const Program> program)
      : program_(std::move(program)), last_reader_(program_->instructions.size(), unused) {
    for (const ValueId collective : program_->collectives) last_reader_[collective] = collective;
    for (const Binding& binding : program_->bindings) {
      if (is_written(binding)) last_reader_[binding.value] = count_of(last_reader_);
    }
    for (ValueId value = count_of(last_reader_) - 1; value >= 0; --value) {
      if (last_reader_[value] == unused) continue;
      for (const ValueId operand : (*program_)[value].operands)
        last_reader_[operand] = std::max(last_reader_[operand], value);
    }
  }

  const PlanSummary& summary() const override { return summary_; }
  std::unique_ptr<Runner> make_runner() const override { return std::make_unique<Run>(*this); }

  std::int64_t scratch_bytes() const override {
    const Extents sizes = program_->largest_sizes();
    std::vector<std::int64_t> freed_after(last_reader_.size() + 1);
    std::int64_t live = 0;
    std::int64_t peak = 0;
    for (ValueId value = 0; value < count_of(last_reader_); ++value) {
      if (last_reader_[value] == unused) continue;
      const std::int64_t bytes = element_count((*program_)[value].shape).value(sizes) * 8;
      freed_after[last_reader_[value]] += bytes;
      peak = std::max(peak, live + bytes);
      live += bytes - freed_after[value];
    }
    return peak;
  }

 private:
  static constexpr ValueId unused = -1;

  struct Run final : Runner {
    explicit Run(const Interpreter& owner) : interpreter(owner) {}
    void run(const Call& call) override { interpreter.run(call); }
    std::vector<Interval> trace(const Call& call) override {
      run(call);
      return {};
    }
    const Interpreter& interpreter;
  };

  /// An empty output can come from statistics that are not empty, and that would take long.
  bool is_written(const Binding& binding) const {
    return binding.role == Binding::Role::output && element_count(binding.shape).value(program_->largest_sizes()) != 0;
  }

  void run(const Call& call) const {
    const Program& program = *program_;
    std::vector<Array> values(last_reader_.size());
    for (ValueId value = 0; value < count_of(values); ++value) {
      if (last_reader_[value] == unused) continue;
      const Instruction& instruction = program[value];
      values[value] =
          compute(program, instruction,
                  map_to_vector(instruction.operands, [&](ValueId operand) { return values[operand]; }), call);
      for (const ValueId operand : instruction.operands) {
        if (last_reader_[operand] == value) values[operand] = {};
      }
    }
    // Outputs are written last, so that updates take effect together.
    for (int index = 0; index < count_of(program.bindings); ++index) {
      const Binding& output = program.bindings[index];
      if (!is_written(output)) continue;
      const Array& result = values[output.value];
      void* const memory = call.pointers[output.updates.value_or(index)];
      for_each_strided<1>(result.extents, {evaluate(output.strides, call.sizes)},
                          [&](std::int64_t element, const auto& at) {
                            store_element(output.dtype, memory, at[0], result.values[element]);
                          });
    }
  }

  std::shared_ptr<const Program> program_;
  std::vector<ValueId> last_reader_;
  PlanSummary summary_;
};

class ReferenceBackend final : public HostBackend {
 public:
  std::string name() const override { return "reference"; }

  CompileResult compile(const CompileRequest& request) const override {
    return {std::make_shared<Prepared>(
        Prepared{request.program, std::make_shared<Host>(name()), prepare(request.program)})};
  }
};

}  // namespace

std::shared_ptr<const Backend> make_backend() { return std::make_shared<ReferenceBackend>(); }

std::shared_ptr<const Executable> prepare(std::shared_ptr<const Program> program) {
  return std::make_shared<Interpreter>(std::move(program));
}

}  // namespace normrun::reference
