#include "cuda/codegen/declarations.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"

namespace normrun::cuda {

namespace {

/// A tensor's name in lower-case ASCII, so that it cannot clash with the headers' types and macros. Empty if the name
/// has no ASCII letter.
std::string as_identifier(const std::string& name) {
  constexpr std::size_t max_length = 32;
  std::string word;
  for (const char letter : lowercase(name.substr(0, max_length))) {
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9' && !word.empty());
    if (is_plain || (!word.empty() && word.back() != '_')) word += is_plain ? letter : '_';
  }
  return word.ends_with('_') ? word.substr(0, word.size() - 1) : word;
}

/// C++'s keywords, and the lower-case names that generated code uses itself.
constexpr std::string_view reserved_words =
    " alignas alignof and and_eq args asm at at_each_element auto bfloat16 bit bitand bitor blocked_offset bool "
    "boolean break case catch char char16_t char32_t char8_t class co_await co_return co_yield compl concept const "
    "const_cast consteval constexpr constinit continue convert count decltype default delete do double dynamic_cast "
    "else enum explicit export extern false finish float float16 float32 float4_e2m1fn float64 float8_e4m3fn "
    "float8_e5m2 float8_e8m0fnu for friend goto if in_bfloat16 infinity inline int int32 int64 int8 integer is_within "
    "last_mentions linux load load_parameters loaded long math matrix modulo mutable namespace narrow narrow_one new "
    "noexcept not not_a_number not_eq nullptr one_hot operator or or_eq parameters params partials place_in prefetch "
    "private product_of products protected public quotient register reinterpret_cast requires return round_to run "
    "short signed sizeof static static_assert static_cast store_vector stored struct sums switch template this "
    "thread_local throw tile totals true try typedef typeid typename typeof union unix unsigned using vector_at "
    "virtual void volatile wchar_t while widen widen_one xor xor_eq zeros ";

std::string numbered(const std::string& word, std::set<std::string>& taken) {
  std::string name = word;
  for (int count = 2; reserved_words.find(" " + name + " ") != std::string_view::npos || !taken.insert(name).second;
       ++count)
    name = fmt::format("{}_{}", word, count);
  return name;
}

}  // namespace

bool needs_64_bit_index(const Region& region, SymbolValues largest) {
  const Extents extents = evaluate(region.extents, largest);
  std::int64_t farthest = element_count(extents);
  const auto reach = [&](const Access& access) {
    std::int64_t further = access.blocked_pitch * blocked_rows;
    for (const Guard& guard : access.guards)
      further += std::max(guard.extent.value(largest), reach_of(guard, largest) * guard.stride.value(largest));
    for_each_affine(access, [&](const Shape& strides, const Shape& offsets) {
      std::int64_t span = span_of(extents, evaluate(strides, largest)) + further;
      for (const Size& offset : offsets) span += std::abs(offset.value(largest));
      farthest = std::max(farthest, span);
    });
  };
  for (const Term& term : region.terms) for_each_access(term, reach);
  for (const Store& store : region.stores) reach(store.access);
  return farthest > max_32_bit_index;
}

std::string type_name(DType dtype) { return dtype == DType::boolean ? "boolean" : name_of(dtype); }

std::string Declarations::word_for(const Term& term) const {
  const std::string word = naming_ == Naming::by_tensor ? as_identifier(term.tensor) : "";
  if (!word.empty() || !term.label.empty()) return !word.empty() ? word : term.label;
  return term.kind == Term::Kind::pointwise ? fmt::format("{}_result", info_of(term.function).name) : "value";
}

std::string Declarations::fresh_name(const std::string& word) { return numbered(word, local_names_); }

std::string Declarations::pointer(int buffer, DType dtype, bool writable, const std::string& word, int alignment) {
  return add({KernelArgument::Kind::buffer, buffer, {}, alignment}, (writable ? "" : "const ") + type_name(dtype) + "*",
             word);
}

std::string Declarations::host_scalar(int binding, DType dtype, const std::string& word) {
  return is_integer(dtype) ? add({KernelArgument::Kind::host_integer, binding}, "int64", word)
                           : add({KernelArgument::Kind::host_real, binding}, "double", word);
}

std::string Declarations::size_argument(const Size& size) {
  std::string& expression = sizes_[size];
  if (expression.empty()) expression = add({KernelArgument::Kind::size, -1, size}, "long long", "size");
  return expression;
}

std::string Declarations::index(const Size& size) {
  return size.is_static() ? std::to_string(size.factor()) : "Index(" + size_argument(size) + ")";
}

std::string Declarations::offset(const Access& access, Slabs slabs) {
  std::string sum = affine(access.strides, access.offsets);
  for (const Guard& guard : access.guards) {
    if (guard.stride == 0) continue;
    std::string digit = "Index(" + number_of(guard, slabs) + ")";
    if (guard.period != 0) digit = fmt::format("modulo({}, {})", digit, index(guard.period));
    if (guard.unit != 1) digit = fmt::format("quotient({}, {})", digit, index(guard.unit));
    sum += fmt::format(" + {} * {}", digit, index(guard.stride));
  }
  return access.blocked_pitch == 0 ? sum : fmt::format("blocked_offset<Index>({}, {})", sum, access.blocked_pitch);
}

std::string Declarations::table_of(const Guard& lookup) {
  std::string& table = tables_[lookup.table];
  if (table.empty()) table = pointer(lookup.table, lookup.index_dtype, false, "indices", 1);
  return table;
}

std::optional<std::string> Declarations::name_last_mentions(const Guard& lookup) {
  const auto [entry, is_new] = last_mentions_.try_emplace({lookup.table, lookup.rivals});
  return is_new ? std::optional(entry->second = fresh_name("is_last")) : std::nullopt;
}

std::string Declarations::number_of(const Guard& guard, Slabs slabs) {
  if (slabs == Slabs::current && has_index(guard)) return indices_.at(place_of(guard));
  const std::string place = affine(guard.strides, guard.offsets);
  return guard.is_lookup() ? fmt::format("{}[{}]", table_of(guard), place) : place;
}

std::string Declarations::condition(const Access& access, Slabs slabs) {
  std::vector<Guard> guards = access.guards;
  std::stable_partition(guards.begin(), guards.end(), [](const Guard& guard) { return !guard.is_lookup(); });
  std::vector<std::string> conditions;
  for (const Guard& guard : guards) {
    const std::string number = number_of(guard, slabs);
    append_once(conditions, fmt::format("is_within({}, {})", number, index(guard.extent)));
    if (guard.rivals == 0) continue;
    const std::string place = affine(guard.strides, guard.offsets);
    append_once(conditions,
                fmt::format("({} >> ({}) & 1) != 0", last_mentions_.at({guard.table, guard.rivals}), place));
  }
  return join(conditions, " && ");
}

std::string Declarations::affine(const Shape& strides, const Shape& offsets) {
  std::vector<std::string> summands;
  for (const auto& [coordinate, axes] : coordinates()) {
    for (int first = 0, end = 1; first < count_of(axes); first = end++) {
      while (end < count_of(axes) && strides[axes[end - 1]] == strides[axes[end]] * region_.extents[axes[end]]) ++end;
      const Size& stride = strides[axes[end - 1]];
      if (stride != 0)
        summands.push_back(digit(coordinate, axes, first, end) + (stride == 1 ? "" : " * " + index(stride)));
    }
  }
  for (const Size& offset : offsets) summands.push_back(index(offset));
  return summands.empty() ? "0" : join(summands, " + ");
}

std::string Declarations::place(const Term& load, Slabs slabs,
                                const std::function<std::string(const Access&)>& pointer_of) {
  std::string choices;
  for_each_access(load, [&](const Access& access) {
    const std::string tensor = pointer_of(access);
    const std::string chosen = condition(access, slabs);
    const std::string own = fmt::format("place_in({}, Index({}))", tensor, offset(access, slabs));
    choices += chosen.empty() ? own : fmt::format("{} ? {} : ", chosen, own);
  });
  return load.access.guards.empty() ? choices : fmt::format("{}zeros<{}, Index>()", choices, type_name(load.dtype));
}

std::string Declarations::store_condition(const Store& store, bool along_loop) {
  std::vector<std::string> conditions;
  for (const auto& [coordinate, own_axes] : coordinates()) {
    for (int axis = 0; axis < count_of(own_axes) && (along_loop || coordinate != "at.loop"); ++axis) {
      if (!has_axis(store.axes, own_axes[axis]))
        conditions.push_back(digit(coordinate, own_axes, axis, axis + 1) + " == 0");
    }
  }
  if (!store.access.guards.empty()) conditions.push_back(condition(store.access));
  return join(conditions, " && ");
}

std::string Declarations::span(const Access& access) {
  std::string sum = "1";
  for (const Size& offset : access.offsets) sum += " + " + index(offset);
  for (int axis = 0; axis < count_of(region_.extents); ++axis) {
    if (access.strides[axis] != 0)
      sum += fmt::format(" + Index({} - 1) * {}", index(region_.extents[axis]), index(access.strides[axis]));
  }
  return sum;
}

std::string Declarations::add(const KernelArgument& argument, const std::string& type, const std::string& name) {
  const std::string field = numbered(name, field_names_);
  arguments_.push_back(argument);
  fields_.push_back(type + " " + field + ";");
  return "args." + field;
}

std::string Declarations::digit(const std::string& coordinate, const std::vector<int>& axes, int first, int end) {
  const Size place = extent_along(region_, axis_set({axes.begin() + end, axes.end()}));
  const Size extent = extent_along(region_, axis_set({axes.begin() + first, axes.begin() + end}));
  const std::string shifted = place == 1 ? coordinate : fmt::format("quotient({}, {})", coordinate, index(place));
  return first == 0 ? shifted : fmt::format("modulo({}, {})", shifted, index(extent));
}

std::vector<std::pair<std::string, std::vector<int>>> Declarations::coordinates() const {
  return {{"at.batch", region_.nest.batch}, {"at.loop", region_.nest.loop}, {"at.column", region_.nest.columns}};
}

}  // namespace normrun::cuda
