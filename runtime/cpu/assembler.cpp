#include "cpu/assembler.hpp"

#include <map>
#include <set>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cpu/opcodes.hpp"

namespace normrun::cpu {
namespace {

class Assembler {
 public:
  Assembler(const Recipe& recipe, Sweep& sweep)
      : recipe_(recipe), region_(recipe.region), sweep_(sweep), uses_(region_.terms.size()) {}

  void assemble(const Duties& duties) {
    for (const int term : duties.arrays) count_use(term);
    for (const int term : duties.reductions) count_use(region_.terms[term].operands[0]);
    for (const int store : duties.stores) count_use(stored_term(region_.stores[store]));

    for (const int term : duties.arrays) {
      bring(term);
      move(Operand::Kind::array, term, carrier_of(region_.terms[term].dtype), true, true);
    }
    for (const int term : duties.reductions) reduce(term);
    // An input may be overwritten only after all that is computed from it.
    std::vector<int> stores = duties.stores;
    const auto in_place =
        std::stable_partition(stores.begin(), stores.end(), [&](int store) { return !region_.stores[store].in_place; });
    std::for_each(stores.begin(), in_place, [&](int index) { store(index); });
    std::for_each(in_place, stores.end(), [&](int index) { in_memory(stored_term(region_.stores[index])); });
    std::for_each(in_place, stores.end(), [&](int index) { store(index); });
    sweep_.is_repeatable = duties.reductions.empty() && std::ranges::none_of(stores, [&](int index) {
                             return region_.stores[index].in_place || region_.stores[index].partial_stride != 0;
                           });
    std::erase_if(sweep_.code, [&](const Instruction& step) {
      return step.opcode == Opcode::save && step.a < 0 && !read_slots_.contains(step.a);
    });
  }

 private:
  /// Whether this sweep computes the term, rather than reading its array.
  bool is_inline(int index) const {
    const Term& term = region_.terms[index];
    return !is_given(term) && term.kind != Term::Kind::reduce && recipe_.axes_of(index) == sweep_.axes &&
           (region_.is_full(sweep_.axes) || recipe_.levels[index] == sweep_.level);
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
    for (const int operand : region_.terms[term].operands) count_use(operand);
  }

  DType precision() const { return sweep_.is_float64 ? DType::float64 : DType::float32; }
  int new_slot() { return -++sweep_.slots; }

  void emit(Opcode opcode, int a = -1, int b = -1, ScalarFunction function = nullptr) {
    sweep_.code.push_back({opcode, a, b, -1, function});
    if (opcode != Opcode::save) read_slots_.insert({a, b});
  }

  int add_operand(const Operand& operand) {
    sweep_.operands.push_back(operand);
    return count_of(sweep_.operands) - 1;
  }

  bool lies_side_by_side(const Access& access) const {
    Size run;
    for (auto axis = sweep_.line.rbegin(); axis != sweep_.line.rend(); run = run * region_.extents[*axis++]) {
      if (access.strides[*axis] != run) return false;
    }
    return true;
  }

  /// Loads the register or stores it.
  void move(Operand::Kind kind, int index, DType dtype, bool is_contiguous, bool writes) {
    const std::optional<Opcode> opcode = (writes ? store_opcode : load_opcode)(dtype, sweep_.is_float64);
    const Stream::Kind direct = kind == Operand::Kind::array ? Stream::Kind::array : Stream::Kind::tensor;
    const int stream = add_operand({kind, index, dtype, opcode ? dtype : precision(),
                                    opcode && is_contiguous ? direct : Stream::Kind::indirect, !writes, writes});
    emit(opcode.value_or(writes ? Opcode::store : Opcode::load), stream);
  }

  bool is_at_hand(int term) const { return !is_inline(term) || places_.contains(term); }

  /// The stream that holds the term.
  int in_memory(int term) {
    if (places_.contains(term)) return places_[term];
    if (is_inline(term)) {
      bring(term);
      return places_.contains(term) ? places_[term] : save(term);
    }
    const DType dtype = carrier_of(region_.terms[term].dtype);
    const bool varies = (recipe_.axes_of(term) & axis_set(sweep_.line)) != 0;
    const Stream::Kind access = dtype != precision() ? Stream::Kind::indirect
                                : varies             ? Stream::Kind::array
                                                     : Stream::Kind::uniform;
    return places_[term] = add_operand({Operand::Kind::array, term, dtype, precision(), access, true, false});
  }

  int save(int term) {
    emit(Opcode::save, places_[term] = new_slot());
    return places_[term];
  }

  /// Puts the term into the register.
  void bring(int term) {
    if (held_ == term) return;
    if (is_at_hand(term)) {
      emit(Opcode::recall, in_memory(term));
    } else {
      compute(term);
      if (uses_[term] > 1) save(term);
    }
    held_ = term;
  }

  void compute(int index) {
    const Term& term = region_.terms[index];
    if (term.kind == Term::Kind::load)
      return move(Operand::Kind::load, index, term.dtype, lies_side_by_side(term.access), false);
    if (term.kind == Term::Kind::cast) {
      bring(term.operands[0]);
    } else if (term.operands.size() == 1) {
      unary(term);
    } else if (term.function == Function::where) {
      apply(Opcode::select, term.operands[0], term.operands[1], term.operands[2]);
    } else if (!multiply_add(term)) {
      binary(term);
    }
    round(term.dtype);
  }

  void round(DType dtype) {
    if (dtype == precision()) return;
    const std::optional<Opcode> opcode = round_opcode(dtype, sweep_.is_float64);
    emit(opcode.value_or(Opcode::call), -1, -1, opcode ? nullptr : scalar_rounding(dtype));
  }

  void unary(const Term& term) {
    bring(term.operands[0]);
    if (term.function == Function::rsqrt) {
      emit(Opcode::root);
      round(term.dtype);
      return emit(Opcode::reciprocal);
    }
    const std::optional<Opcode> opcode = unary_opcode(term.function, sweep_.is_float64);
    emit(opcode.value_or(Opcode::call), -1, -1, opcode ? nullptr : scalar_function(term.function));
  }

  void apply(Opcode opcode, int x, int a, std::optional<int> b = {}) {
    const int second = b ? in_memory(*b) : -1;
    const int first = in_memory(a);
    bring(x);
    emit(opcode, first, second);
  }

  /// Whether the second of two operands is the better one to have in the register.
  bool prefers_second(int first, int second) const {
    return is_at_hand(first) && (!is_at_hand(second) || held_ == second);
  }

  void binary(const Term& term) {
    const int a = term.operands[0];
    const int b = term.operands[1];
    if (term.function == Function::pow) {
      const int exponent = in_memory(b);
      bring(a);
      return emit(Opcode::call, -1, exponent, scalar_function(term.function));
    }
    if (term.function == Function::mul && a == b) {
      bring(a);
      return emit(Opcode::square);
    }
    const bool is_bound = region_.terms[b].kind == Term::Kind::constant && !std::isnan(region_.terms[b].number);
    if (is_bound && term.function == Function::max) return apply(Opcode::at_least, a, b);
    if (is_bound && term.function == Function::min) return apply(Opcode::at_most, a, b);
    const bool swapped = prefers_second(a, b);
    apply(binary_opcode(term.function, swapped), swapped ? b : a, swapped ? a : b);
  }

  /// A product that has one reader, and has not been computed.
  bool is_lone_product(int index) const {
    const Term& term = region_.terms[index];
    return term.kind == Term::Kind::pointwise && term.function == Function::mul && !is_at_hand(index) &&
           uses_[index] == 1;
  }

  /// Statistics are left unfused, since where they are computed depends on the number of rows.
  bool multiply_add(const Term& term) {
    if ((term.function != Function::add && term.function != Function::sub) || term.dtype != precision()) return false;
    const auto fusable = std::ranges::find_if(
        term.operands, [&](int index) { return is_lone_product(index) && is_walked(region_, index); });
    if (fusable == term.operands.end()) return false;
    const bool is_first = fusable == term.operands.begin();
    const std::vector<int>& factors = region_.terms[*fusable].operands;
    const Opcode opcode = term.function == Function::add ? Opcode::product_plus
                          : is_first                     ? Opcode::product_minus
                                                         : Opcode::minus_product;
    const bool swapped = prefers_second(factors[0], factors[1]);
    apply(opcode, factors[swapped ? 1 : 0], factors[swapped ? 0 : 1], term.operands[is_first ? 1 : 0]);
    return true;
  }

  /// Brings what a reduction takes. Of a product that only it sums, brings one factor and returns the other's stream.
  std::optional<int> bring_summand(const Term& reduction) {
    const int summand = reduction.operands[0];
    const Term& term = region_.terms[summand];
    if (reduction.reduction != Reduction::sum || !is_lone_product(summand) || term.dtype != precision()) {
      bring(summand);
      return std::nullopt;
    }
    const bool swapped = prefers_second(term.operands[0], term.operands[1]);
    const int other = in_memory(term.operands[swapped ? 0 : 1]);
    bring(term.operands[swapped ? 1 : 0]);
    return other;
  }

  void emit_reduction(Reduction reduction, bool along_line, std::optional<int> factor, int a, int b = -1) {
    if (!factor) return emit(reduce_opcode(reduction, along_line), a, b);

    const bool is_square = along_line && places_.contains(held_) && places_[held_] == *factor;
    emit(is_square    ? Opcode::square_sum_along
         : along_line ? Opcode::product_sum_along
                      : Opcode::product_sum_into,
         a, b);
    if (!is_square) read_slots_.insert(sweep_.code.back().c = *factor);
  }

  void reduce(int index) {
    const Term& term = region_.terms[index];
    const auto scratch = [&](Operand::Kind kind) {
      return add_operand({kind, index, precision(), precision(), Stream::Kind::array, true, true});
    };
    const std::optional<int> factor = bring_summand(term);
    sweep_.reductions.push_back(index);
    if (recipe_.columns == 0)
      return emit_reduction(term.reduction, true, factor, new_slot(), scratch(Operand::Kind::totals));
    const int values = scratch(Operand::Kind::column);
    emit_reduction(term.reduction, false, factor, values,
                   is_moment(term.reduction) ? scratch(Operand::Kind::squares) : -1);
  }

  void store(int index) {
    const Store& store = region_.stores[index];
    const Term& term = region_.terms[store.term];
    if (store.partial_stride == 0) {
      bring(stored_term(store));
      return move(Operand::Kind::store, index, term.dtype, lies_side_by_side(store.access), true);
    }
    const std::optional<int> factor = bring_summand(term);
    const bool is_direct = term.dtype == precision() && lies_side_by_side(store.access);
    emit_reduction(term.reduction, false, factor,
                   add_operand({Operand::Kind::store, index, term.dtype, precision(),
                                is_direct ? Stream::Kind::tensor : Stream::Kind::indirect, true, true}));
  }

  const Recipe& recipe_;
  const Region& region_;
  Sweep& sweep_;
  std::vector<int> uses_;
  std::map<int, int> places_;
  std::set<int> read_slots_;
  int held_ = -1;
};

}  // namespace

void assemble(const Recipe& recipe, const Duties& duties, Sweep& sweep) { Assembler(recipe, sweep).assemble(duties); }

}  // namespace normrun::cpu
