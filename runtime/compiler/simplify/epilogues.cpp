#include "compiler/simplify/epilogues.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

/// Matches an epilogue, from the cast of its result back to the matmul, over values that nothing else reads.
class Matcher {
 public:
  Matcher(const Program& program, const std::vector<int>& uses, const Instruction& rounding)
      : program_(program), uses_(uses), rounding_(rounding), at_(rounding.operands[0]) {}

  std::optional<Instruction> match(GemmSupport support) && {
    if (uses_[at_] != 1) return std::nullopt;
    if (support == GemmSupport::fused) {
      take_activation();
      take_addend();
    }
    take_alpha();
    Instruction product = program_[at_];
    if (product.primitive != Primitive::matmul || product.dtype != DType::float32 || product.shape != rounding_.shape)
      return std::nullopt;
    const bool narrows = support == GemmSupport::fused && rounding_.dtype == program_[product.operands[0]].dtype;
    if (rounding_.dtype != DType::float32 && !narrows) return std::nullopt;
    if (addend_) product.operands.push_back(*addend_);
    product.dtype = rounding_.dtype;
    product.epilogue = epilogue_;
    product.label = rounding_.label;
    return product;
  }

 private:
  /// The operand on `side`, if `value` applies `function` in float32.
  std::optional<ValueId> operand(std::optional<ValueId> value, Pointwise function, int side = 0) const {
    if (!value) return std::nullopt;
    const Instruction& instruction = program_[*value];
    const bool fits = instruction.primitive == Primitive::pointwise && instruction.function == function &&
                      instruction.dtype == DType::float32;
    return fits ? std::optional(instruction.operands[side]) : std::nullopt;
  }

  std::optional<double> number(std::optional<ValueId> value) const {
    return value && program_[*value].primitive == Primitive::constant ? std::optional(program_[*value].number.real())
                                                                      : std::nullopt;
  }

  void step_to(ValueId value) {
    append_once(epilogue_.nodes, program_[at_].node);
    at_ = value;
  }

  bool is_tanh_gelu_of(ValueId x) const {
    const auto gate = operand(at_, Pointwise::mul, 1);
    const auto exponent = operand(gate, Pointwise::sigmoid);
    const auto factor = operand(exponent, Pointwise::mul, 1);
    const auto cubic = operand(factor, Pointwise::add);
    const auto square = operand(cubic, Pointwise::mul);
    return operand(exponent, Pointwise::mul) == x && operand(square, Pointwise::mul) == x &&
           operand(square, Pointwise::mul, 1) == x && number(operand(factor, Pointwise::add, 1)) == gelu_linear &&
           number(operand(cubic, Pointwise::mul, 1)) == gelu_cubic &&
           std::ranges::all_of(std::array{gate, exponent, factor, cubic, square},
                               [&](auto value) { return uses_[*value] == 1; });
  }

  void take_activation() {
    constexpr int uses_in_gelu = 4;
    if (const auto x = operand(at_, Pointwise::max);
        x && uses_[*x] == 1 && number(operand(at_, Pointwise::max, 1)) == 0.0) {
      epilogue_.activation = Epilogue::Activation::relu;
      return step_to(*x);
    }
    // The library's tanh is too coarse for float32.
    const auto x = operand(at_, Pointwise::mul);
    if (x && uses_[*x] == uses_in_gelu && bytes_of(rounding_.dtype) == 2 && is_tanh_gelu_of(*x)) {
      epilogue_.activation = Epilogue::Activation::gelu;
      step_to(*x);
    }
  }

  bool is_product(ValueId value) const {
    return uses_[value] == 1 && program_[operand(value, Pointwise::mul).value_or(value)].primitive == Primitive::matmul;
  }

  void take_addend() {
    if (!operand(at_, Pointwise::add)) return;
    const int side = is_product(*operand(at_, Pointwise::add)) ? 0 : 1;
    const ValueId product = *operand(at_, Pointwise::add, side);
    ValueId addend = *operand(at_, Pointwise::add, 1 - side);
    const std::optional<double> beta = number(operand(addend, Pointwise::mul, 1));
    // With a beta of 0 the library would not read c, so NaNs in c would be lost.
    if (beta.value_or(0) != 0) addend = *operand(addend, Pointwise::mul);
    const Shape& shape = program_[addend].shape;
    const bool is_bias =
        !beta && !shape.empty() && shape.back() == rounding_.shape.back() && element_count(shape) == shape.back();
    if (!is_product(product) || program_[addend].dtype != rounding_.dtype || !(is_bias || shape == rounding_.shape))
      return;
    addend_ = addend;
    epilogue_.has_bias = is_bias;
    epilogue_.beta = is_bias ? 0 : beta.value_or(0) != 0 ? *beta : 1;
    step_to(product);
  }

  void take_alpha() {
    const std::optional<double> alpha = number(operand(at_, Pointwise::mul, 1));
    if (alpha.value_or(0) == 0 || uses_[*operand(at_, Pointwise::mul)] != 1) return;
    epilogue_.alpha = *alpha;
    step_to(*operand(at_, Pointwise::mul));
  }

  const Program& program_;
  const std::vector<int>& uses_;
  const Instruction& rounding_;
  ValueId at_;
  Epilogue epilogue_;
  std::optional<ValueId> addend_;
};

}  // namespace

void absorb_epilogues(Program& program, GemmSupport support, bool across_nodes) {
  const std::vector<int> uses = count_uses(program);
  // From the end, so that a matmul that has its epilogue is never matched again.
  for (ValueId value = count_of(uses) - 1; value >= 0; --value) {
    const Instruction& rounding = program[value];
    if (rounding.primitive != Primitive::cast || uses[value] == 0) continue;
    std::optional<Instruction> product = Matcher(program, uses, rounding).match(support);
    if (product && (across_nodes || product->node == rounding.node)) program.instructions[value] = *std::move(product);
  }
}

}  // namespace normrun
