#include "cuda/codegen/expressions.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "cuda/schedule/workload.hpp"

namespace normrun::cuda {
namespace {

std::string carrier_name(DType dtype) {
  return is_integer(dtype) ? "int64" : dtype == DType::float64 ? "double" : "float";
}

/// An operator, or the function of math.cuh.
std::string spelling(Pointwise function, DType dtype) {
  const std::map<Pointwise, std::string> operators{{Pointwise::add, "+"}, {Pointwise::sub, "-"}, {Pointwise::mul, "*"}};
  const bool may_overflow = operators.contains(function) || function == Pointwise::neg || function == Pointwise::abs;
  if (is_integer(dtype) && may_overflow) return fmt::format("integer::{}", info_of(function).name);
  return operators.contains(function) ? operators.at(function) : fmt::format("math::{}", info_of(function).name);
}

/// Expressions come in parentheses only if those enclose all of them.
std::string bare(const std::string& expression) {
  return expression.starts_with('(') ? expression.substr(1, expression.size() - 2) : expression;
}

/// Whether the term is a cast to bfloat16 that a kernel computes with its operand, two lanes to an instruction: the
/// sum, difference or product of two bfloat16 values, which nothing reads unrounded.
bool rounds_in_pairs(const Region& region, int term) {
  const Term& cast = region.terms[term];
  if (cast.kind != Term::Kind::cast || cast.dtype != DType::bfloat16) return false;
  const int unrounded = cast.operands[0];
  const Term& arithmetic = region.terms[unrounded];
  const auto is_bfloat16 = [&](int operand) {
    return region.terms[operand].dtype == DType::bfloat16 && region.terms[operand].kind != Term::Kind::host;
  };
  const auto reads_unrounded = [&](const Term& other) {
    return &other != &cast && contains(other.operands, unrounded);
  };
  return arithmetic.kind == Term::Kind::pointwise && arithmetic.dtype == DType::float32 &&
         contains(std::array{Pointwise::add, Pointwise::sub, Pointwise::mul}, arithmetic.function) &&
         std::ranges::all_of(arithmetic.operands, is_bfloat16) && std::ranges::none_of(region.terms, reads_unrounded);
}

}  // namespace

std::string literal(const Number& number, DType dtype) {
  // The least int64 has no literal, since its magnitude is none.
  if (is_integer(dtype))
    return number.integer() == INT64_MIN ? "int64(1ULL << 63)" : fmt::format("{}LL", number.integer());
  const bool is_double = dtype == DType::float64;
  const double value = is_double ? number.real() : round_to(DType::float32, number.real());
  if (!std::isfinite(value)) {
    return fmt::format("{}({})", carrier_name(dtype),
                       std::isnan(value) ? "not_a_number()"
                       : value > 0       ? "infinity()"
                                         : "-infinity()");
  }
  std::string text = is_double ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text + (is_double ? "" : "F");
}

const char* result_member(Reduction reduction) {
  return !is_moment(reduction) ? ".value" : reduction == Reduction::mean ? ".mean" : ".variance()";
}

std::string accumulator_type(const Term& reduction) {
  const char* kind = is_moment(reduction.reduction)          ? "Welford"
                     : reduction.reduction == Reduction::sum ? "Sum"
                     : reduction.reduction == Reduction::max ? "Max"
                                                             : "Min";
  return fmt::format("{}<{}>", kind, carrier_name(reduction.dtype));
}

Expressions::Expressions(const Region& region, Declarations& declarations, Lines& slab_lines, bool is_interleaved)
    : region_(region),
      declarations_(declarations),
      slab_lines_(slab_lines),
      is_interleaved_(is_interleaved),
      uses_(region.terms.size()),
      is_read_in_loop_(uses_.size()) {
  const auto read = [&](int term, bool in_loop) {
    ++uses_[term];
    is_read_in_loop_[term] = in_loop;
  };
  for (const Term& term : region.terms) {
    const bool reads_in_loop = term.kind == Term::Kind::reduce || region.varies_along_loop(term.axes);
    for (const int operand : term.operands) read(operand, reads_in_loop);
  }
  for (const Store& store : region.stores) {
    const bool in_loop = region.varies_along_loop(store.axes);
    // A store does its own rounding, so it reads the operand of a cast again.
    if (uses_[store.term] != 0 && unrounded(store.term) != store.term) read(unrounded(store.term), in_loop);
    read(store.term, in_loop);
  }
}

void Expressions::begin_pass() {
  pass_lines_.clear();
  in_pass_.clear();
  // Broadcast columns again in each pass. Keeping the previous pass's copies would cost too many registers.
  broadcast_.clear();
}

std::string Expressions::in_slab(int term) {
  if (!in_slab_.contains(term)) in_slab_[term] = bind(term, false);
  return in_slab_[term];
}

std::string Expressions::in_pass(int term) {
  if (varies_in_loop(region_, term)) {
    if (!in_pass_.contains(term)) in_pass_[term] = bind(term, true);
    return in_pass_[term];
  }
  if ((region_.terms[term].axes & axis_set(region_.nest.columns)) == 0) return in_slab(term);
  if (!broadcast_.contains(term)) {
    const std::string own = in_slab(term);
    broadcast_[term] = declarations_.fresh_name(names_.at(term) + "_columns");
    slab_lines_.push_back(fmt::format("const auto {} = tile.broadcast({});", broadcast_[term], own));
  }
  return broadcast_[term];
}

std::string Expressions::summand(const Term& reduction) {
  const int term = reduction.operands[0];
  if (reduction.reduction != Reduction::sum || !is_lone_product(term)) return bare(in_pass(term));
  return fmt::format("product_of({})", join(map_to_vector(region_.terms[term].operands,
                                                          [&](int factor) { return bare(in_pass(factor)); })));
}

int Expressions::unrounded(int term) const {
  const bool is_redundant = region_.terms[term].kind == Term::Kind::cast && !rounds_in_pairs(region_, term);
  return is_redundant ? region_.terms[term].operands[0] : term;
}

std::string Expressions::bind(int index, bool in_loop) {
  const Term& term = region_.terms[index];
  std::string expression = formula(index, in_loop);
  constexpr std::size_t longest_inline = 60;
  // A reduction has barriers in it and a swap has shuffles, so neither may stand inside a condition.
  const bool is_minor = term.label.empty() && term.kind != Term::Kind::reduce && term.kind != Term::Kind::swap &&
                        uses_[index] == 1 && expression.size() <= longest_inline;
  if (term.kind == Term::Kind::constant || (is_minor && in_loop == is_read_in_loop_[index])) return expression;
  if (!names_.contains(index)) names_[index] = declarations_.fresh_name(declarations_.word_for(term));
  (in_loop ? pass_lines_ : slab_lines_).push_back(fmt::format("const auto {} = {};", names_[index], bare(expression)));
  return names_[index];
}

std::string Expressions::formula(int index, bool in_loop) {
  if (const auto defined = definitions_.find(index); defined != definitions_.end()) return defined->second;
  const Term& term = region_.terms[index];
  switch (term.kind) {
    case Term::Kind::host:
      return fmt::format("{}({})", carrier_name(term.dtype),
                         declarations_.host_scalar(term.binding, term.dtype, declarations_.word_for(term)));
    case Term::Kind::size: return declarations_.size_argument(term.size);
    case Term::Kind::cast:
      if (rounds_in_pairs(region_, index)) return in_pairs(region_.terms[term.operands[0]], in_loop);
      return fmt::format("round_to<{}>({})", type_name(term.dtype), bare(operand(term.operands[0], in_loop)));
    case Term::Kind::pointwise: return pointwise(index, in_loop);
    case Term::Kind::reduce:
      if (term.scope == ReductionScope::fold)
        return fmt::format("tile.fold_value<{}>({})", accumulator_type(term), bare(in_slab(term.operands[0])));
      return fmt::format("tile.segment<{}, {}>({})", accumulator_type(term),
                         extent_along(region_, term.reduced).factor(), summand(term));
    case Term::Kind::inside:
    case Term::Kind::coordinate:
    case Term::Kind::random: return from_position(term, in_loop);
    case Term::Kind::swap:
      return fmt::format("tile.swap<{}>({})", swap_distance(region_, term).factor(), bare(in_pass(term.operands[0])));
    case Term::Kind::constant:
    case Term::Kind::load: break;  // Loads are defined by their readers.
  }
  return literal(term.number, term.dtype);
}

std::string Expressions::from_position(const Term& term, bool in_loop) {
  const AccessPattern pattern = is_interleaved_ ? AccessPattern::scattered : pattern_of(region_, term);
  std::string value = declarations_.condition(term.access);
  if (term.kind == Term::Kind::coordinate) {
    const std::string offset = declarations_.offset(term.access);
    value = value.empty() ? offset : fmt::format("{} ? {} : 0", value, offset);
  }
  if (term.kind == Term::Kind::random) {
    const std::string seed = in_slab(term.operands[0]);
    const std::string state = fmt::format("{}, {}", seed, in_slab(term.operands[1]));
    const std::string values = is_boolean(term.dtype)
                                   ? fmt::format("RandomValues<KeptFrom>{{{}, {{{}U}}}}", state, term.number.integer())
                                   : fmt::format("RandomValues<Fraction>{{{}, {{}}}}", state);
    const std::string index = declarations_.offset(term.access);
    if (in_loop && pattern == AccessPattern::aligned && region_.nest.vector % 4 == 0 && !term.access.has_lookup())
      return fmt::format("{}.run<{}>({})", values, region_.nest.vector, index);
    value = value.empty() ? fmt::format("{}[{}]", values, index) : fmt::format("{} ? {}[{}] : 0", value, values, index);
  }
  const std::string function =
      fmt::format("[&](Coordinates<Index> at) {{ return {}; }}", value.empty() ? "true" : value);
  if (!in_loop) return fmt::format("{}({}(tile.place()))", carrier_name(term.dtype), function);
  return fmt::format("at_each_element<Config, AccessPattern::{}, {}>(at, {})",
                     pattern == AccessPattern::uniform ? "uniform" : "scattered", carrier_name(term.dtype), function);
}

bool Expressions::is_lone_product(int term) const {
  const Term& product = region_.terms[term];
  return varies_in_loop(region_, term) && product.kind == Term::Kind::pointwise && product.function == Pointwise::mul &&
         !is_integer(product.dtype) && uses_[term] == 1;
}

bool Expressions::is_only_quantized(int term) const {
  constexpr std::array formats{DType::int8, DType::float8_e4m3fn, DType::float8_e5m2, DType::float4_e2m1fn};
  return uses_[term] == 1 && std::ranges::any_of(region_.terms, [&](const Term& reader) {
           return reader.kind == Term::Kind::cast && reader.operands[0] == term && contains(formats, reader.dtype);
         });
}

std::optional<std::string> Expressions::as_one_hot(const Term& term) {
  if (!term.compares_integers() || term.function != Pointwise::eq || region_.nest.has_columns()) return std::nullopt;
  for (const int side : {0, 1}) {
    const Term& place = region_.terms[term.operands[side]];
    const int index = term.operands[1 - side];
    if (place.kind != Term::Kind::coordinate || !place.access.is_affine() || varies_in_loop(region_, index)) continue;
    return fmt::format("one_hot<Config>(at, {}, [&](Coordinates<Index> at) {{ return {}; }})", bare(in_slab(index)),
                       declarations_.offset(place.access));
  }
  return std::nullopt;
}

std::string Expressions::in_pairs(const Term& arithmetic, bool in_loop) {
  const Lines operands = map_to_vector(arithmetic.operands, [&](int source) { return bare(operand(source, in_loop)); });
  return fmt::format("in_bfloat16::{}({})", info_of(arithmetic.function).name, join(operands));
}

std::string Expressions::pointwise(int index, bool in_loop) {
  const Term& term = region_.terms[index];
  if (const std::optional<std::string> one_hot = in_loop ? as_one_hot(term) : std::nullopt) return *one_hot;
  const Lines operands = map_to_vector(term.operands, [&](int source) { return operand(source, in_loop); });
  const std::string function = term.function == Pointwise::div && is_only_quantized(index)
                                   ? "math::div_to_quantize"
                                   : spelling(term.function, term.dtype);
  return function.size() == 1 ? fmt::format("({} {} {})", operands[0], function, operands[1])
                              : fmt::format("{}({})", function, join(map_to_vector(operands, bare)));
}

}  // namespace normrun::cuda
