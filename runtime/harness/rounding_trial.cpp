#include "harness/rounding_trial.hpp"

#include <bit>
#include <cmath>

#include "base/algorithms.hpp"
#include "base/parallel.hpp"
#include "harness/magnitudes.hpp"
#include "session/draw.hpp"

namespace normrun {
namespace {

using reference::Array;

bool is_declared_rounding(const Instruction& instruction) {
  return instruction.primitive == Primitive::cast && bits_of(instruction.dtype) < 32 && !is_boolean(instruction.dtype);
}

bool fits_float32(double value) { return std::isnan(value) || round_to(DType::float32, value) == value; }

bool computes_any(const Instruction& instruction, std::initializer_list<Pointwise> functions) {
  return instruction.primitive == Primitive::pointwise && contains(functions, instruction.function);
}

/// For each value: whether it is a product or a quotient that is then quantized. A block's scale may magnify the error
/// of a small value far beyond that of its new peers.
std::vector<bool> find_scaled_blocks(const Program& program) {
  std::vector<bool> is_scaled(program.instructions.size());
  for (const Instruction& rounding : program.instructions) {
    if (!is_declared_rounding(rounding) || bits_of(rounding.dtype) > 8) continue;
    ValueId source = rounding.operands[0];
    while (program[source].is_view()) source = program[source].operands[0];
    is_scaled[source] = computes_any(program[source], {Pointwise::mul, Pointwise::div});
  }
  return is_scaled;
}

/// How far a device's value may lie from the reference's.
struct Doubt {
  /// As a share of the size of the element and its peers. 0 for a tensor that every device computes exactly.
  double share = 0;
  /// The tensor is one correctly rounded operation on exact operands, so its elements that fit float32 are exact.
  bool is_rounded_once = false;
};

/// A few units in the last place for pointwise arithmetic, and four times as many for a sum.
double error_of(const Instruction& instruction) {
  const bool is_pointwise = instruction.primitive != Primitive::reduce && !instruction.is_library_call();
  return (instruction.dtype == DType::float64 ? 0x1p-50 : 0x1p-21) * (is_pointwise ? 1 : 4);
}

class RoundingTrial {
 public:
  RoundingTrial(int trial, std::int64_t steps) : round_((trial - 1) / 2), is_mirrored_(trial % 2 == 0), steps_(steps) {}

  Array operator()(const Program& program, ValueId value, std::vector<Array> operands, const Call& call) {
    const Instruction& instruction = program[value];
    if (doubts_.empty()) is_scaled_block_ = find_scaled_blocks(program);
    doubts_.resize(program.instructions.size());
    if ((is_declared_rounding(instruction) || is_scaled_block_[value]) && doubts_[instruction.operands[0]].share != 0)
      operands[0] = pushed(operands[0], doubts_[instruction.operands[0]], value);
    Array result = reference::compute(program, instruction, operands, call);
    doubts_[value] = doubt_of(program, instruction, result);
    return result;
  }

 private:
  Doubt doubt_of(const Program& program, const Instruction& instruction, const Array& result) const {
    using enum Pointwise;
    const bool decides = instruction.primitive == Primitive::pointwise && is_step_function(instruction.function);
    if (!is_float(instruction.dtype) || bits_of(instruction.dtype) < 32 || decides) return {};
    if (instruction.primitive == Primitive::input) {
      const bool is_carried = steps_ > 1 && std::ranges::any_of(program.bindings, [&](const Binding& binding) {
                                return binding.updates == instruction.binding;
                              });
      return {is_carried ? error_of(instruction) : 0};
    }
    if (instruction.is_view()) return doubts_[instruction.operands[0]];
    if (instruction.primitive == Primitive::cast && doubts_[instruction.operands[0]].is_rounded_once) return {};
    double inherited = 0;
    for (const ValueId operand : instruction.operands) inherited = std::max(inherited, doubts_[operand].share);
    if (inherited != 0) return {std::max(inherited, error_of(instruction))};
    if (std::all_of(result.values.get(), result.values.get() + element_count(result.extents), fits_float32)) return {};
    return {error_of(instruction), computes_any(instruction, {add, sub, mul, Pointwise::div})};
  }

  Array pushed(const Array& x, const Doubt& doubt, ValueId value) const {
    const std::int64_t count = element_count(x.extents);
    const Magnitudes magnitudes(count, [&](std::int64_t index) { return x.values[index]; });
    const std::uint64_t key = random_bits(round_, value + 1);
    Array result = Array::of(x.extents);
    parallel_for(count, element_grain, [&](std::int64_t first, std::int64_t end) {
      for (std::int64_t index = first; index < end; ++index) {
        const double number = result.values[index] = x.values[index];
        if (!std::isfinite(number) || (doubt.is_rounded_once && fits_float32(number))) continue;
        const double size = std::fabs(number) + (doubt.is_rounded_once ? 0 : magnitudes.around(number));
        // The cap keeps zeros and signs, on which later comparisons may depend.
        const double distance = std::min(doubt.share * size, std::fabs(number) / 256);
        // Equal values fall the same way if they have the same origin, so every other round pushes them alike.
        const std::uint64_t counter = round_ % 2 == 0 ? index : std::bit_cast<std::uint64_t>(number);
        result.values[index] += (random_bits(key, counter) % 2 == 0) == is_mirrored_ ? distance : -distance;
      }
    });
    return result;
  }

  int round_;
  bool is_mirrored_;
  std::int64_t steps_;
  /// By value.
  std::vector<Doubt> doubts_;
  std::vector<bool> is_scaled_block_;
};

}  // namespace

bool has_declared_rounding(const Program& program) {
  return std::ranges::any_of(program.instructions, is_declared_rounding);
}

reference::Evaluate rounding_trial(int trial, std::int64_t steps) {
  return trial == 0 ? reference::Evaluate() : RoundingTrial(trial, steps);
}

}  // namespace normrun
