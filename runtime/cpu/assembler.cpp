#include "cpu/assembler.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cpu/opcodes.hpp"
#include "cpu/phrasing.hpp"

namespace normrun::cpu {
namespace {

class Assembler {
 public:
  Assembler(const Recipe& recipe, Sweep& sweep)
      : recipe_(recipe), region_(recipe.region), sweep_(sweep), uses_(region_.terms.size()), heights_(uses_.size()) {}

  void assemble(const Duties& duties) {
    for (const int term : duties.arrays) count_use(term);
    for (const int term : duties.reductions) count_use(region_.terms[term].operands[0]);
    for (const int store : duties.stores) count_use(stored_term(region_.stores[store]));

    for (const int term : duties.arrays) keep(term);
    for (const int term : duties.reductions) reduce(term);

    // An input may be overwritten only after all that is computed from it.
    std::vector<int> stores = duties.stores;
    const auto in_place =
        std::stable_partition(stores.begin(), stores.end(), [&](int store) { return !region_.stores[store].in_place; });
    std::for_each(stores.begin(), in_place, [&](int index) { store(index); });
    std::for_each(in_place, stores.end(), [&](int index) { value_of(stored_term(region_.stores[index])); });
    std::for_each(in_place, stores.end(), [&](int index) { store(index); });

    sweep_.routine = phrase(statements_, count_of(sweep_.operands), loops_for(sweep_.is_float64));
  }

 private:
  /// Whether this sweep computes the term, rather than reading its array.
  bool is_inline(int index) const {
    const Term& term = region_.terms[index];
    return !is_given(term) && term.kind != Term::Kind::reduce && recipe_.axes_of(index) == sweep_.axes &&
           (recipe_.levels[index] == sweep_.level || (region_.is_full(sweep_.axes) && !recipe_.is_kept[index]));
  }

  /// A store rounds by itself, and a reduction over the batch adds its operand to the partial.
  int stored_term(const Store& store) const {
    const Term& term = region_.terms[store.term];
    return store.partial_stride != 0 || (term.kind == Term::Kind::cast && is_inline(store.term)) ? term.operands[0]
                                                                                                 : store.term;
  }

  void count_use(int term) {
    if (carrier_of(region_.terms[term].dtype) == DType::float64) sweep_.is_float64 = true;
    if (uses_[term]++ != 0 || !is_inline(term)) return;
    heights_[term] = 1;
    for (const int operand : region_.terms[term].operands) {
      count_use(operand);
      heights_[term] = std::max(heights_[term], heights_[operand] + 1);
    }
  }

  DType precision() const { return sweep_.is_float64 ? DType::float64 : DType::float32; }

  int add_operand(const Operand& operand) {
    sweep_.operands.push_back(operand);
    return count_of(sweep_.operands) - 1;
  }

  Argument emit(Statement statement) {
    std::array<Argument, 3>& arguments = statement.arguments;
    if (commutes(statement.opcode) && arguments[0] < arguments[1]) std::swap(arguments[0], arguments[1]);
    for (Argument& argument : arguments) {
      if (argument.kind == Argument::Kind::uniform && !has_loop(statement)) argument = emit({Opcode::copy, {argument}});
    }
    statements_.push_back(statement);
    return {Argument::Kind::result, count_of(statements_) - 1};
  }

  /// Where there is no opcode, the function is called for each element.
  Argument emit_or_call(std::optional<Opcode> opcode, Argument argument, ScalarFunction function) {
    return opcode ? emit({*opcode, {argument}}) : emit({Opcode::call, {argument, argument}, -1, function});
  }

  /// The deepest comes first, which keeps each chain of steps in one piece.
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
    const bool varies = sweep_.line.empty() || (recipe_.axes_of(term) & axis_set(sweep_.line)) != 0;
    const Stream::Kind access = dtype != precision() ? Stream::Kind::indirect
                                : varies             ? Stream::Kind::array
                                                     : Stream::Kind::uniform;
    return {access == Stream::Kind::uniform ? Argument::Kind::uniform : Argument::Kind::vector,
            add_operand({Operand::Kind::array, term, dtype, precision(), access, true, false})};
  }

  void keep(int term) {
    const DType dtype = carrier_of(region_.terms[term].dtype);
    Argument value = value_of(term);
    if (value.kind != Argument::Kind::result || statements_[value.index].target >= 0)
      value = emit({Opcode::copy, {value}});
    statements_[value.index].target =
        add_operand({Operand::Kind::array, term, dtype, precision(),
                     dtype == precision() ? Stream::Kind::array : Stream::Kind::indirect, false, true});
  }

  bool lies_side_by_side(const Access& access) const {
    Size run;
    for (auto axis = sweep_.line.rbegin(); axis != sweep_.line.rend(); run = run * region_.extents[*axis++]) {
      if (access.strides[*axis] != run) return false;
    }
    return true;
  }

  /// With no opcode for the dtype, the mover converts it.
  int add_tensor(Operand::Kind kind, int index, DType dtype, const Access& access, bool has_opcode) {
    const bool writes = kind == Operand::Kind::store;
    return add_operand({kind, index, dtype, has_opcode ? dtype : precision(),
                        has_opcode && lies_side_by_side(access) ? Stream::Kind::tensor : Stream::Kind::indirect,
                        !writes, writes});
  }

  Argument compute(int index) {
    const Term& term = region_.terms[index];
    if (term.kind == Term::Kind::load) {
      const std::optional<Opcode> opcode = load_opcode(term.dtype, sweep_.is_float64);
      const int stream = add_tensor(Operand::Kind::load, index, term.dtype, term.access, opcode.has_value());
      return emit({opcode.value_or(Opcode::load), {Argument{Argument::Kind::vector, stream}}});
    }
    if (term.kind == Term::Kind::cast) return round(term.dtype, value_for(term.dtype, term.operands[0]));
    if (term.operands.size() == 1) return round(term.dtype, unary(term));
    if (is_fma(term.function) && term.dtype != precision()) return fma_in_float32(term);
    if (term.function == Function::pow)
      return round(term.dtype, emit({Opcode::call, values_of(term.operands), -1, scalar_function(term.function)}));
    const Term& second = region_.terms[term.operands[1]];
    const bool has_bound = second.kind == Term::Kind::constant && !std::isnan(second.number);
    return round(term.dtype, emit({opcode_of(term.function, has_bound), values_of(term.operands)}));
  }

  /// Arithmetic makes NaNs quiet, and narrow ones keep their payload clear of the bits that rounding drops.
  bool may_signal(int index, int depth = 0) const {
    const Term& term = region_.terms[index];
    if (term.kind == Term::Kind::load) return term.dtype == DType::float32;
    if (term.kind == Term::Kind::pointwise && !only_moves_bits(term.function)) return false;
    return depth > 4 || std::ranges::any_of(term.operands, [&](int operand) { return may_signal(operand, depth + 1); });
  }

  /// The term, ready to be rounded to `dtype`.
  Argument value_for(DType dtype, int term) {
    const bool needs_care = dtype == DType::bfloat16 && !sweep_.is_float64 && may_signal(term);
    return needs_care ? emit({Opcode::quiet, {value_of(term)}}) : value_of(term);
  }

  Argument round(DType dtype, Argument value) {
    return dtype == precision() ? value
                                : emit_or_call(round_opcode(dtype, sweep_.is_float64), value, scalar_rounding(dtype));
  }

  Argument unary(const Term& term) {
    const Argument value = value_of(term.operands[0]);
    if (term.function == Function::rsqrt)
      return emit({Opcode::reciprocal, {round(term.dtype, emit({Opcode::root, {value}}))}});
    return emit_or_call(unary_opcode(term.function, term.dtype == DType::float64), value,
                        scalar_function(term.function));
  }

  /// A product in the sweep's precision that has one reader.
  bool is_lone_product(int index) const {
    const Term& term = region_.terms[index];
    return term.kind == Term::Kind::pointwise && term.function == Function::mul && term.dtype == precision() &&
           is_inline(index) && uses_[index] == 1;
  }

  /// For a float32 term in a float64 sweep, which must give the bits that a float32 sweep does.
  Argument fma_in_float32(const Term& term) {
    std::array<Argument, 3> arguments = values_of(term.operands);
    if (term.function != Function::fmadd) {
      Argument& negated = arguments[term.function == Function::fmsub ? 2 : 0];
      negated = emit({Opcode::negate, {negated}});
    }
    return emit({Opcode::product_plus_float32, arguments});
  }

  void emit_reduction(const Term& term, bool along_line, int target, Argument squares = {}) {
    const int summand = term.operands[0];
    if (term.reduction == Reduction::sum && is_lone_product(summand)) {
      emit({along_line ? Opcode::product_sum_along : Opcode::product_sum_into,
            values_of(region_.terms[summand].operands), target});
    } else {
      emit({reduce_opcode(term.reduction, along_line), {value_of(summand), squares}, target});
    }
  }

  void reduce(int index) {
    const Term& term = region_.terms[index];
    const auto scratch = [&](Operand::Kind kind, Stream::Kind access) {
      return add_operand({kind, index, precision(), precision(), access, true, true});
    };
    sweep_.reductions.push_back(index);
    if (recipe_.columns == 0) return emit_reduction(term, true, scratch(Operand::Kind::totals, Stream::Kind::uniform));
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
      const int partial = add_tensor(Operand::Kind::store, index, term.dtype, store.access, term.dtype == precision());
      sweep_.operands[partial].reads = true;
      return emit_reduction(term, false, partial);
    }
    const std::optional<Opcode> opcode = store_opcode(term.dtype, sweep_.is_float64);
    const Argument value = value_for(term.dtype, stored_term(store));
    const int stream = add_tensor(Operand::Kind::store, index, term.dtype, store.access, opcode.has_value());
    emit({opcode.value_or(Opcode::store), {value}, stream, nullptr, store.in_place});
  }

  const Recipe& recipe_;
  const Region& region_;
  Sweep& sweep_;
  /// By term.
  std::vector<int> uses_;
  std::vector<int> heights_;
  std::map<int, Argument> values_;
  std::vector<Statement> statements_;
};

}  // namespace

void assemble(const Recipe& recipe, const Duties& duties, Sweep& sweep) { Assembler(recipe, sweep).assemble(duties); }

}  // namespace normrun::cpu
