#include "cpu/emitter.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "cpu/addressed_lines.hpp"
#include "cpu/line_functions.hpp"
#include "cpu/opcodes.hpp"
#include "cpu/selection.hpp"
#include "program/evaluation.hpp"

namespace normrun::cpu {
namespace {

class Emitter {
 public:
  Emitter(const TileProgram& program, TileLoop& loop)
      : program_(program), region_(program.region), loop_(loop), uses_(region_.terms.size()), heights_(uses_.size()) {}

  void emit_loop(const LoopOutputs& outputs) {
    for (const int term : outputs.arrays) count_use(term);
    for (const int term : outputs.reductions) count_use(region_.terms[term].operands[0]);
    for (const int store : outputs.stores) count_use(stored_term(region_.stores[store]));

    for (const int term : outputs.arrays) materialize(term);
    for (const int term : outputs.reductions) reduce(term);

    // An input may be overwritten only after all that is computed from it.
    std::vector<int> stores = outputs.stores;
    const auto in_place =
        std::stable_partition(stores.begin(), stores.end(), [&](int store) { return !region_.stores[store].in_place; });
    std::for_each(stores.begin(), in_place, [&](int index) { store(index); });
    std::for_each(in_place, stores.end(), [&](int index) { value_of(stored_term(region_.stores[index])); });
    std::for_each(in_place, stores.end(), [&](int index) { store(index); });

    loop_.chain = select_microkernels(statements_, count_of(loop_.operands), microkernels_for(loop_.is_float64),
                                      region_.is_full(loop_.axes));
    if ((loop_.axes & program_.swapped) != 0) loop_.chain.period = extent_along(region_, program_.swapped).factor();
  }

 private:
  /// Whether this loop computes the term, rather than reading its array.
  bool is_inline(int index) const {
    const Term& term = region_.terms[index];
    return !is_known_scalar(term) && term.kind != Term::Kind::reduce && program_.axes_of(index) == loop_.axes &&
           (program_.passes[index] == loop_.pass || (region_.is_full(loop_.axes) && !program_.is_materialized[index]));
  }

  /// The term whose value a store needs. It skips a cast, since the store rounds, and a reduction over the batch, since
  /// the store accumulates into the partial.
  int stored_term(const Store& store) const {
    const Term& term = region_.terms[store.term];
    const bool only_rounds = term.kind == Term::Kind::cast && is_inline(store.term) && !converts_integers(term);
    return store.partial_stride != 0 || only_rounds ? term.operands[0] : store.term;
  }

  bool converts_integers(const Term& cast) const {
    return is_integer(cast.dtype) || is_integer(region_.terms[cast.operands[0]].dtype);
  }

  void count_use(int term) {
    if (carrier_of(region_.terms[term].dtype) != DType::float32) loop_.is_float64 = true;
    if (uses_[term]++ != 0 || !is_inline(term)) return;
    heights_[term] = 1;
    if (region_.terms[term].kind == Term::Kind::random) return;  // Its stream reads its operands' arrays.
    for (const int operand : region_.terms[term].operands) {
      count_use(operand);
      heights_[term] = std::max(heights_[term], heights_[operand] + 1);
    }
  }

  DType precision() const { return loop_.is_float64 ? DType::float64 : DType::float32; }
  /// The dtype in which this loop holds values of `dtype`. Integers take the lanes of a float64 loop.
  DType lanes_for(DType dtype) const { return is_integer(dtype) ? DType::int64 : precision(); }

  int add_operand(const Operand& operand) {
    loop_.operands.push_back(operand);
    return count_of(loop_.operands) - 1;
  }

  Argument emit(const Statement& statement) { return append_statement(statements_, statement); }

  /// The microkernel takes three vectors, so the first argument also stands in for those that the function lacks.
  Argument emit_call(LineFunction function, std::array<Argument, 3> arguments) {
    ensure(function != nullptr, "a function of floats was applied to integers");
    for (Argument& argument : arguments) {
      if (argument.kind == Argument::Kind::uniform) argument = emit({Opcode::copy, {argument}});
      if (argument.kind == Argument::Kind::none) argument = arguments[0];
    }
    return emit({Opcode::call, arguments, -1, function});
  }

  /// Emits the deepest operand first, which keeps each chain of statements contiguous for the fused microkernels.
  std::array<Argument, 3> values_of(const std::vector<int>& terms) {
    std::vector<int> order = terms;
    std::ranges::stable_sort(order, std::greater{}, [&](int term) { return heights_[term]; });
    for (const int term : order) value_of(term);
    std::array<Argument, 3> arguments;
    std::ranges::transform(terms, arguments.begin(), [&](int term) { return value_of(term); });
    return arguments;
  }

  Argument value_of(int term) {
    if (!values_.contains(term)) values_[term] = is_inline(term) ? compute(term) : read_array(term);
    return values_[term];
  }

  Argument read_array(int term) {
    const DType dtype = carrier_of(region_.terms[term].dtype);
    const bool varies = loop_.line.empty() || (program_.axes_of(term) & axis_set(loop_.line)) != 0;
    const Stream::Kind access = dtype != lanes_for(dtype) ? Stream::Kind::indirect
                                : varies                  ? Stream::Kind::array
                                                          : Stream::Kind::uniform;
    return {access == Stream::Kind::uniform ? Argument::Kind::uniform : Argument::Kind::vector,
            add_operand({Operand::Kind::array, term, dtype, lanes_for(dtype), access, true, false})};
  }

  void materialize(int term) {
    const DType dtype = carrier_of(region_.terms[term].dtype);
    Argument value = value_of(term);
    if (value.kind != Argument::Kind::result || statements_[value.index].target >= 0)
      value = emit({Opcode::copy, {value}});
    statements_[value.index].target =
        add_operand({Operand::Kind::array, term, dtype, lanes_for(dtype),
                     dtype == lanes_for(dtype) ? Stream::Kind::array : Stream::Kind::indirect, false, true});
  }

  bool is_contiguous(const Access& access) const {
    Size run;
    for (auto axis = loop_.line.rbegin(); axis != loop_.line.rend(); run = run * region_.extents[*axis++]) {
      if (access.strides[*axis] != run) return false;
    }
    return true;
  }

  /// A dtype without an opcode is converted by the gather or scatter.
  int add_tensor(Operand::Kind kind, int index, DType dtype, const Access& access, bool has_opcode) {
    const bool writes = kind == Operand::Kind::store;
    Operand operand{kind, index, dtype, has_opcode ? dtype : lanes_for(dtype), Stream::Kind::indirect, !writes, writes};
    if (has_opcode && is_contiguous(access) && !is_addressed(region_, operand)) operand.access = Stream::Kind::tensor;
    return add_operand(operand);
  }

  Argument compute(int index) {
    const Term& term = region_.terms[index];
    if (term.has_access()) {
      const auto opcode = term.kind != Term::Kind::random ? load_opcode(term.dtype, loop_.is_float64) : std::nullopt;
      const int stream = add_tensor(Operand::Kind::load, index, term.dtype, term.access, opcode.has_value());
      return emit({opcode.value_or(Opcode::load), {Argument{Argument::Kind::vector, stream}}});
    }
    if (term.kind == Term::Kind::swap)
      return emit_call(swap_line(swap_distance(region_, term) == 1, loop_.is_float64), {value_of(term.operands[0])});
    if (term.kind == Term::Kind::cast && converts_integers(term)) return convert_integers(term);
    if (term.kind == Term::Kind::cast) return round(term.dtype, value_for(term.dtype, term.operands[0]));
    if (is_fma(term.function) && term.dtype != precision()) return fma_in_float32(term);
    return round(term.dtype, pointwise(term));
  }

  Argument convert_integers(const Term& cast) {
    const int operand = cast.operands[0];
    const LineFunction conversion = integer_conversion_line(region_.terms[operand].dtype, cast.dtype);
    return round(cast.dtype, emit_call(conversion, {value_of(operand)}));
  }

  /// Whether the term may be a signalling NaN that rounding to bfloat16 would turn into an infinity. Only float32 loads
  /// bring one in, and any arithmetic makes it quiet.
  bool may_signal(int index, int depth = 0) const {
    const Term& term = region_.terms[index];
    if (term.kind == Term::Kind::load) return term.dtype == DType::float32;
    if (term.kind == Term::Kind::pointwise && !only_moves_bits(term.function)) return false;
    return depth > 4 || std::ranges::any_of(term.operands, [&](int operand) { return may_signal(operand, depth + 1); });
  }

  /// The term, ready to be rounded to `dtype`.
  Argument value_for(DType dtype, int term) {
    const bool needs_quieting = dtype == DType::bfloat16 && !loop_.is_float64 && may_signal(term);
    return needs_quieting ? emit({Opcode::quiet_nan, {value_of(term)}}) : value_of(term);
  }

  Argument round(DType dtype, Argument value) {
    if (dtype == precision() || is_integer(dtype)) return value;
    const std::optional<Opcode> opcode = round_opcode(dtype, loop_.is_float64);
    return opcode ? emit({*opcode, {value}}) : emit_call(rounding_line(dtype, loop_.is_float64), {value});
  }

  Argument pointwise(const Term& term) {
    const std::array<Argument, 3> arguments = values_of(term.operands);
    if (term.function == Pointwise::rsqrt)
      return emit({Opcode::reciprocal, {round(term.dtype, emit({Opcode::sqrt, arguments}))}});
    const std::optional<Opcode> opcode = function_opcode(term.function, term.dtype);
    if (!opcode) return emit_call(pointwise_line(term.function, term.dtype, loop_.is_float64), arguments);
    const Term& last = region_.terms[term.operands.back()];
    const bool has_bound = last.kind == Term::Kind::constant && !std::isnan(last.number.real());
    if (has_bound && opcode == Opcode::min) return emit({Opcode::clamp_max, arguments});
    if (has_bound && opcode == Opcode::max) return emit({Opcode::clamp_min, arguments});
    return emit({*opcode, arguments});
  }

  /// A product in the loop's precision that has one reader, so a sum of it can be a dot product.
  bool is_single_use_product(int index) const {
    const Term& term = region_.terms[index];
    return term.kind == Term::Kind::pointwise && term.function == Pointwise::mul && term.dtype == precision() &&
           is_inline(index) && uses_[index] == 1;
  }

  /// A float32 multiply-add in a float64 loop must round once, to float32, to give the bits that a float32 loop does.
  Argument fma_in_float32(const Term& term) {
    std::array<Argument, 3> arguments = values_of(term.operands);
    if (term.function != Pointwise::fmadd) {
      Argument& negated = arguments[term.function == Pointwise::fmsub ? 2 : 0];
      negated = emit({Opcode::neg, {negated}});
    }
    return emit({Opcode::fmadd_float32, arguments});
  }

  void emit_reduction(const Term& term, bool is_horizontal, int target, Argument squares = {}) {
    const int summand = term.operands[0];
    if (is_integer(term.dtype)) {
      emit({is_horizontal ? Opcode::horizontal_call : Opcode::vertical_call,
            {value_of(summand)},
            target,
            is_horizontal ? integer_reduction_line(term.reduction)
                          : pointwise_line(combiner_of(term.reduction), term.dtype, true)});
    } else if (term.reduction == Reduction::sum && is_single_use_product(summand)) {
      emit({is_horizontal ? Opcode::horizontal_dot : Opcode::vertical_dot, values_of(region_.terms[summand].operands),
            target});
    } else {
      emit({reduce_opcode(term.reduction, is_horizontal), {value_of(summand), squares}, target});
    }
  }

  void reduce(int index) {
    const Term& term = region_.terms[index];
    const auto scratch = [&](Operand::Kind kind, Stream::Kind access) {
      return add_operand({kind, index, precision(), precision(), access, true, true});
    };
    loop_.reductions.push_back(index);
    if (program_.columns == 0)
      return emit_reduction(term, true, scratch(Operand::Kind::accumulators, Stream::Kind::uniform));
    const int values = scratch(Operand::Kind::column, Stream::Kind::array);
    emit_reduction(term, false, values,
                   is_moment(term.reduction)
                       ? Argument{Argument::Kind::vector, scratch(Operand::Kind::squares, Stream::Kind::array)}
                       : Argument{});
  }

  void store(int index) {
    const Store& store = region_.stores[index];
    const Term& term = region_.terms[store.term];
    if (store.partial_stride != 0) {
      const int partial =
          add_tensor(Operand::Kind::store, index, term.dtype, store.access, term.dtype == lanes_for(term.dtype));
      loop_.operands[partial].reads = true;
      return emit_reduction(term, false, partial);
    }
    // Zero is the same byte in all dtypes of that size, so padding is stored as the one that needs no conversion.
    const bool is_zero = term.kind == Term::Kind::constant && term.number == 0 && !std::signbit(term.number.real());
    const DType dtype = is_zero && bits_of(term.dtype) == 8 ? DType::boolean : term.dtype;
    const std::optional<Opcode> opcode = store_opcode(dtype, loop_.is_float64);
    const Argument value = value_for(term.dtype, stored_term(store));
    const int stream = add_tensor(Operand::Kind::store, index, dtype, store.access, opcode.has_value());
    emit({opcode.value_or(Opcode::store), {value}, stream, nullptr, store.in_place});
  }

  const TileProgram& program_;
  const Region& region_;
  TileLoop& loop_;
  /// By term.
  std::vector<int> uses_;
  std::vector<int> heights_;
  std::map<int, Argument> values_;
  std::vector<Statement> statements_;
};

}  // namespace

void emit_loop(const TileProgram& program, const LoopOutputs& outputs, TileLoop& loop) {
  Emitter(program, loop).emit_loop(outputs);
}

}  // namespace normrun::cpu
