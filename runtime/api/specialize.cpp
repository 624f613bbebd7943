#include "api/specialize.hpp"

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

using SizesByName = std::map<std::string, std::int64_t>;

std::string describe_dims(const Dims& dims) {
  const auto words = map_to_vector(dims, [](const Dim& dim) {
    return std::visit([](const auto& size) { return printable(fmt::format("{}", size)); }, dim);
  });
  return "[" + join(words) + "]";
}

void check_shape(const Model& model, const std::string& name, const Extents& shape, const SizesByName& sizes,
                 const std::map<std::string, GivenSize>& given) {
  const Dims& declared = *model.inputs.at(name).shape;
  bool fits = declared.size() == shape.size();
  std::string conflict;
  for (std::size_t axis = 0; fits && axis < declared.size(); ++axis) {
    fits = shape[axis] == value_of(declared[axis], model, sizes);
    for (const std::string& symbol : symbols_in(declared[axis], model)) {
      if (fits || !given.contains(symbol)) continue;
      conflict +=
          fmt::format(", and {} makes {} {}", quote(given.at(symbol).input), printable(symbol), sizes.at(symbol));
    }
  }
  if (!fits) {
    refuse("input " + quote(name), "its shape is {}, but the graph says {}{}", format_list(shape),
           describe_dims(declared), conflict);
  }
}

/// Sets the sizes that the arrays' shapes give, and the range of each symbol.
void settle_symbols(const Model& model, const ArrayLayouts& arrays, Specialization& result) {
  const std::map<std::string, GivenSize> given = given_sizes(model, arrays);
  for (const auto& [symbol, fallback] : model.symbols) {
    const Range& range = result.source.options.dims.try_emplace(symbol, fallback).first->second;
    result.sizes[symbol] = given.contains(symbol) ? given.at(symbol).size : range.most;
  }
  for (const auto& [name, array] : arrays) {
    if (model.inputs.contains(name)) check_shape(model, name, array.shape, result.sizes, given);
  }
  for (const auto& [symbol, size] : result.sizes) {
    Range& range = result.source.options.dims.at(symbol);
    if (range.least <= size && size <= range.most) continue;
    if (result.source.asked.contains(symbol)) {
      refuse("input " + quote(given.at(symbol).input), "it makes {} {}, but the plan is for {}..{}", printable(symbol),
             size, range.least, range.most);
    }
    range = size;
    result.key += fmt::format("{}={} ", quote(symbol), size);
  }
}

bool lies_as_declared(const ArrayLayout& array, const Extents& strides) {
  return array.strides.empty() || element_count(array.shape) == 0 ||
         std::ranges::all_of(indices(0, count_of(strides)),
                             [&](int axis) { return array.shape[axis] == 1 || array.strides[axis] == strides[axis]; });
}

/// Where an axis steps over exactly the next inner one, its stride follows that one's symbols. One plan then serves
/// such a view, as of a packed QKV tensor, at every size of a range.
Shape symbolic_strides(const ArrayLayout& array, const Shape& shape) {
  std::vector<int> axes = indices(0, count_of(shape));
  std::ranges::reverse(axes);
  std::ranges::stable_sort(axes, {}, [&](int axis) { return array.strides[axis]; });
  Shape strides(array.strides.begin(), array.strides.end());
  std::optional<int> inner;
  for (const int axis : axes) {
    if (shape[axis] == 1 || array.strides[axis] == 0) continue;
    if (inner && array.strides[axis] == array.strides[*inner] * array.shape[*inner])
      strides[axis] = strides[*inner] * shape[*inner];
    inner = axis;
  }
  return strides;
}

Json strides_to_json(const Shape& strides, const Program& program) {
  return map_to_vector(strides, [&](const Size& stride) {
    Json factors = map_to_vector(stride.symbols(), [&](int symbol) { return program.symbols[symbol].name; });
    factors.push_back(stride.factor());
    return stride.is_static() ? factors[0] : factors;
  });
}

/// By binding: its strides in this call. Empty if all arrays lie as the graph says.
std::vector<Shape> find_strides(const Program& program, const ArrayLayouts& arrays, const SizesByName& sizes) {
  const Extents values = map_to_vector(program.symbols, [&](const Symbol& symbol) { return sizes.at(symbol.name); });
  bool differs = false;
  std::vector<Shape> strides;
  for (const Binding& binding : program.bindings) {
    strides.push_back(binding.updates ? strides[*binding.updates] : binding.strides);
    const auto array = arrays.find(binding.name);
    if (array == arrays.end()) continue;
    if (const Extents shape = evaluate(binding.shape, values); array->second.shape != shape) {
      refuse("output " + quote(binding.name), "its shape is {}, but the result has {}",
             format_list(array->second.shape), format_list(shape));
    }
    if (lies_as_declared(array->second, evaluate(binding.strides, values))) continue;
    strides.back() = symbolic_strides(array->second, binding.shape);
    differs = true;
  }
  return differs ? strides : std::vector<Shape>();
}

void declare_strides(const Model& model, const ArrayLayouts& arrays, Specialization& result) {
  const Program program = lower(model, result.source.options);
  const std::vector<Shape> strides = find_strides(program, arrays, result.sizes);
  if (strides.empty()) return;
  Json document = Json::parse(result.source.graph.expanded().to_json());
  for (std::size_t index = 0; index < strides.size(); ++index) {
    const Binding& binding = program.bindings[index];
    const bool is_input = binding.role == Binding::Role::input;
    if (binding.role == Binding::Role::constant) continue;
    Json& spec = document[is_input ? "inputs" : "outputs"][binding.name];
    // Any other output's layout would follow the inputs' new ones.
    const bool is_settled = is_input || binding.updates || binding.is_blocked || spec.contains("strides");
    if (is_settled && strides[index] == binding.strides) continue;
    spec.erase("layout");
    spec["strides"] = strides_to_json(strides[index], program);
    result.key += fmt::format("{}:{} ", index, to_text(spec["strides"]));
  }
  result.source.graph = Graph::parse(to_text(document), model.source);
}

}  // namespace

ArrayLayouts checked_layouts(const Model& model, std::span<const ArrayView> arrays) {
  std::set<std::string> missing;
  for (const auto& [name, spec] : model.inputs) {
    if (!spec.value) missing.insert(name);
  }
  std::vector<std::string> names(missing.begin(), missing.end());
  for (const auto& [name, spec] : model.outputs) {
    if (!spec.updates) names.push_back(name);
  }
  ArrayLayouts layouts;
  std::set<std::string> seen;
  for (const ArrayView& array : arrays) {
    const std::string name(array.name);
    if (!contains(names, name)) refuse(model.source, "{}", unknown("array", name, names));
    const std::string place = (missing.erase(name) != 0 ? "input " : "output ") + quote(name);
    if (!seen.insert(name).second) refuse("array " + quote(name), "it is given twice");
    const ArrayLayout layout{{array.shape.begin(), array.shape.end()}, {array.strides.begin(), array.strides.end()}};
    const auto is_negative = [](std::int64_t number) { return number < 0; };
    if (std::ranges::any_of(layout.shape, is_negative) || std::ranges::any_of(layout.strides, is_negative) ||
        (!layout.strides.empty() && layout.strides.size() != layout.shape.size())) {
      refuse(place, "its shape is {} and its strides {}; each axis needs one stride, and neither may be negative",
             format_list(layout.shape), format_list(layout.strides));
    }
    if (!layout.shape.empty()) layouts[name] = layout;
  }
  if (!missing.empty()) refuse("input " + quote(*missing.begin()), "it was not given");
  return layouts;
}

std::map<std::string, GivenSize> given_sizes(const Model& model, const ArrayLayouts& arrays) {
  std::map<std::string, Extents> shapes;
  for (const auto& [name, array] : arrays) {
    if (model.inputs.contains(name)) shapes[name] = array.shape;
  }
  return sizes_from_shapes(model, shapes);
}

Specialization specialize(const Source& source, const ArrayLayouts& arrays) {
  const auto model = Internals::model_of(source.graph);
  Specialization result{source, {}, {}};
  settle_symbols(*model, arrays, result);
  Specialization exact = result;
  try {
    declare_strides(*model, arrays, result);
    lower(*Internals::model_of(result.source.graph), result.source.options);
    return result;
  } catch (const Error&) {
    // At the top of a range, an updated view would overlap itself.
    for (const auto& [symbol, size] : exact.sizes) {
      exact.source.options.dims[symbol] = size;
      exact.key += fmt::format("{}={} ", quote(symbol), size);
    }
    declare_strides(*model, arrays, exact);
    return exact;
  }
}

}  // namespace normrun
