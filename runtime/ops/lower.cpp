#include "ops/lower.hpp"

#include <set>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "graph/symbols.hpp"
#include "ops/bindings.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

using Names = std::set<std::string>;

/// The symbols that open the shape of an input of the highest rank, short of any that sizes a row or a channel.
Names leading_symbols(const Model& model) {
  std::size_t rank = 0;
  Names trailing;
  for (const auto& [name, spec] : model.inputs) {
    rank = std::max(rank, spec.shape->size());
    if (spec.shape->empty()) continue;
    for (const std::string& symbol : symbols_in(spec.shape->back(), model)) trailing.insert(symbol);
  }
  Names leading;
  for (const auto& [name, spec] : model.inputs) {
    for (std::size_t axis = 0; spec.shape->size() == rank && axis + 1 < rank; ++axis) {
      if ((*spec.shape)[axis] == Dim(1)) continue;
      const std::vector<std::string> symbols = symbols_in((*spec.shape)[axis], model);
      const bool is_trailing = std::ranges::find_first_of(symbols, trailing) != symbols.end();
      if (symbols.empty() || (axis > 0 && (is_trailing || spec.layout == Layout::channels_last))) break;
      leading.insert(symbols.begin(), symbols.end());
    }
  }
  return leading;
}

std::vector<Symbol> sized_symbols(const Model& model, const SymbolRanges& dims) {
  for (const auto& [name, range] : dims) {
    if (!model.symbols.contains(name)) refuse(model.source, "{}", unknown("symbol", name, keys_of(model.symbols)));
    const std::string place = model.source + ", symbol " + quote(name);
    if (range.first < 0) refuse(place, "the size {} is negative", range.first);
    if (range.first > range.second || (range.first == 0 && range.second != 0)) {
      refuse(place, "{}..{} is no range: it must rise, from 1 or more", range.first, range.second);
    }
  }
  return map_to_vector(model.symbols, [&](const auto& entry) {
    const auto given = dims.find(entry.first);
    const auto [least, most] = given != dims.end() ? given->second : std::pair(entry.second, entry.second);
    return Symbol{entry.first, least, most};
  });
}

/// Arithmetic on float64 sums stays in float64 until it meets a larger tensor.
DType node_precision(const Scope& scope, const Node& node, DType fallback) {
  if (node.compute_dtype) return *node.compute_dtype;
  std::pair<std::int64_t, bool> largest{0, false};
  for (const Operand& operand : node.inputs) {
    if (const auto* name = std::get_if<std::string>(&operand)) {
      const LoweredTensor& tensor = scope.tensors.at(*name);
      largest = std::max(largest, {element_count(tensor.value.shape()).nominal(), tensor.is_precise});
    }
  }
  return largest.second ? DType::float64 : fallback;
}

Value declared_as(const TensorSpec& spec, Value value) {
  const DType dtype = *spec.dtype;
  const std::optional<double> number = value.literal();
  const bool is_whole = !is_float(value.dtype()) || (number && round_to(dtype, *number) == *number);
  if (is_integer(dtype) && !is_whole)
    refuse(spec.place, "{} is for integers, and its node gives {}", name_of(dtype), name_of(value.dtype()));
  if (dtype == DType::float8_e8m0fnu && value.dtype() != dtype)
    refuse(spec.place, "{} is only for inputs, and for the scale of a quantize with that scale_dtype", name_of(dtype));
  return value.builder().cast(value, dtype);
}

void apply_declaration(const Scope& scope, const TensorSpec& spec, LoweredTensor& tensor) {
  if (spec.shape) {
    const Shape declared = scope.resolve(*spec.shape);
    if (!same_but_for_ones(declared, tensor.value.shape())) {
      refuse(spec.place, "the declared shape {} differs from the shape {} that its node gives",
             scope.describe(declared), scope.describe(tensor.value.shape()));
    }
    tensor.value = reshape(tensor.value, declared);
  }
  if (spec.dtype) tensor.value = declared_as(spec, tensor.value);
  tensor.declared = tensor.declared || spec.dtype;
  if (spec.layout) tensor.channels_last = spec.layout == Layout::channels_last;
  if (spec.strides) tensor.channels_last = has_channels_last_strides(scope, spec, tensor.value.shape());
}

void lower_node(Scope& scope, int index, DType precision) {
  const Node& node = scope.model.nodes[index];
  precision = node_precision(scope, node, precision);
  scope.builder.begin_node(index, precision);
  NodeContext context(scope, node);
  static_cast<const Op*>(node.op)->lower(context);
  for (std::size_t port = 0; port < node.outputs.size(); ++port) {
    if (!node.outputs[port]) continue;
    const std::string& name = *node.outputs[port];
    LoweredTensor tensor = context.results()[port].value();
    check_element_limit(scope, scope.model.place_of(node) + ", " + quote(name), tensor.value.shape());
    for (const TensorSpecs* specs : {&scope.model.intermediates, &scope.model.outputs}) {
      if (const auto spec = specs->find(name); spec != specs->end()) apply_declaration(scope, spec->second, tensor);
    }
    tensor.is_precise = (is_integer(tensor.value.dtype()) ? precision : tensor.value.dtype()) == DType::float64;
    tensor.value.named(node.op->outputs[port]);
    scope.program.tensors.push_back({name, tensor.value.id(), tensor.channels_last});
    scope.tensors.emplace(name, tensor);
  }
}

Program lower_with(const Model& model, const std::vector<Symbol>& symbols, const Names& symbolic, bool fuse,
                   int ranks) {
  Program program;
  program.ranks = ranks;
  program.symbols = symbols;
  Builder builder(program, fuse);
  Scope scope{model, program, builder};
  for (int index = 0; index < count_of(symbols); ++index) {
    Symbol& symbol = program.symbols[index];
    symbol.is_free = symbolic.contains(symbol.name);
    scope.symbols.emplace(symbol.name, symbol.is_free ? Size::symbol(index) : Size(symbol.most));
  }
  bind_inputs(scope);
  const DType precision = graph_precision(model);
  for (int index = 0; index < count_of(model.nodes); ++index) lower_node(scope, index, precision);
  bind_outputs(scope);
  if (!program.collectives.empty()) {
    const std::vector<bool> live = find_live_nodes(model);
    std::erase_if(program.collectives, [&](ValueId value) { return !live[program[value].node]; });
  }
  return program;
}

}  // namespace

std::vector<bool> find_live_nodes(const Model& model) {
  const std::vector<std::string> outputs = keys_of(model.outputs);
  Names needed(outputs.begin(), outputs.end());
  std::vector<bool> live(model.nodes.size());
  for (int index = count_of(live) - 1; index >= 0; --index) {
    const Node& node = model.nodes[index];
    live[index] = std::ranges::any_of(node.outputs, [&](const auto& name) { return name && needed.contains(*name); });
    if (live[index]) std::ranges::copy(node.tensors_read(), std::inserter(needed, needed.end()));
  }
  return live;
}

DType graph_precision(const Model& model) {
  const bool has_float64 =
      std::ranges::any_of(model.inputs, [](const auto& entry) { return entry.second.dtype == DType::float64; });
  return model.compute_dtype.value_or(has_float64 ? DType::float64 : DType::float32);
}

Program lower_in_general(const Model& model) {
  constexpr int several_ranks = 2;
  std::vector<Symbol> symbols = sized_symbols(model, {});
  // At a size of 0, work would fold away.
  for (Symbol& symbol : symbols) symbol.least = symbol.most = std::max<std::int64_t>(symbol.most, 1);
  Names symbolic;
  Program program = lower_with(model, symbols, symbolic, false, several_ranks);
  for (const Symbol& symbol : symbols) {
    try {
      symbolic.insert(symbol.name);
      program = lower_with(model, symbols, symbolic, false, several_ranks);
    } catch (const Error&) {
      symbolic.erase(symbol.name);
    }
  }
  return program;
}

Program lower(const Model& model, const SymbolRanges& dims, bool fuse, int ranks) {
  const std::vector<Symbol> symbols = sized_symbols(model, dims);
  Names ranged;
  Names ranged_or_empty;  // An empty size stays symbolic so that a reshape's -1 can cancel it.
  for (const Symbol& symbol : symbols) {
    if (symbol.least != symbol.most) ranged.insert(symbol.name);
    if (symbol.least != symbol.most || symbol.most == 0) ranged_or_empty.insert(symbol.name);
  }
  Names widest = leading_symbols(model);
  widest.insert(ranged_or_empty.begin(), ranged_or_empty.end());

  // Shapes may fit only at the sizes in hand, as where a symbol meets an equal number: then those sizes are fixed.
  for (const Names* symbolic : {&widest, &ranged_or_empty}) {
    if (*symbolic == ranged) break;
    try {
      return lower_with(model, symbols, *symbolic, fuse, ranks);
    } catch (const Error&) {
      continue;
    }
  }
  return lower_with(model, symbols, ranged, fuse, ranks);
}

}  // namespace normrun
