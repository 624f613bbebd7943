#include "ops/bindings.hpp"

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "base/dtype.hpp"
#include "base/strided.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

/// Strides of axes of size 1 mean nothing.
bool same_strides(const Shape& shape, const Shape& left, const Shape& right) {
  return std::ranges::all_of(indices(0, count_of(shape)),
                             [&](int axis) { return shape[axis] == 1 || left[axis] == right[axis]; });
}

bool is_blocked(const TensorSpec& spec) { return spec.layout == Layout::blocked_128x4; }

Size resolve(const Scope& scope, const Stride& stride) {
  const Size product = element_count(scope.resolve(stride.factors));
  return stride.multiple == 0 ? product
                              : product * element_count(scope.resolve(stride.rounded)).rounded_up(stride.multiple);
}

Shape strides_of(const Scope& scope, const TensorSpec& spec, const Shape& shape, bool channels_last) {
  if (is_blocked(spec)) {
    if (shape.empty() || !shape.back().is_static())
      refuse(spec.place, "blocked_128x4 needs a last axis of fixed size, and the shape is {}", scope.describe(shape));
    if (spec.dtype && is_packed(*spec.dtype))
      refuse(spec.place, "blocked_128x4 is for dtypes of whole bytes, not for {}", name_of(*spec.dtype));
    return blocked_strides(shape);
  }
  if (!spec.strides) return channels_last ? channels_last_strides(shape) : contiguous_strides(shape);
  Shape strides = map_to_vector(*spec.strides, [&](const Stride& stride) { return resolve(scope, stride); });
  if (strides.size() != shape.size()) {
    refuse(spec.place, "strides {} need one entry for each axis of shape {}", scope.describe(strides),
           scope.describe(shape));
  }
  if (span_of(scope.builder.extents(shape), scope.builder.extents(strides)) > most_elements)
    refuse(spec.place, "strides {} span more than the limit of 2^40 elements", scope.describe(strides));
  return strides;
}

bool overlaps_itself(const Extents& extents, const Extents& strides) {
  if (element_count(extents) == 0) return false;
  std::vector<int> axes = indices(0, count_of(extents));
  std::ranges::sort(axes, {}, [&](int axis) { return strides[axis]; });
  std::int64_t reach = 1;
  bool nested = true;
  for (const int axis : axes) {
    nested = nested && (extents[axis] == 1 || strides[axis] >= reach);
    reach += (extents[axis] - 1) * strides[axis];
  }
  // Axes that interleave may still miss each other; small tensors are tried element by element.
  constexpr std::int64_t largest_tried = 1 << 24;
  if (nested || reach > largest_tried || element_count(extents) > reach) return !nested;
  std::vector<bool> taken(reach);
  bool overlaps = false;
  walk_strided<1>(extents, {strides}, 0, element_count(extents), [&](std::int64_t, const auto& offsets) {
    overlaps = overlaps || taken[offsets[0]];
    taken[offsets[0]] = true;
  });
  return overlaps;
}

/// Whether each run of adjacent elements starts a byte. Else the bits between two runs would have to be kept.
bool has_runs_of_whole_bytes(const Binding& output) {
  std::vector<int> axes = indices(0, count_of(output.shape));
  std::ranges::sort(axes, {}, [&](int axis) { return output.strides[axis].nominal(); });
  Size run;
  return std::ranges::all_of(axes, [&](int axis) {
    if (output.shape[axis] != 1 && output.strides[axis] != run)
      return Size(elements_per_byte(output.dtype)).divides(output.strides[axis]);
    run = run * output.shape[axis];
    return true;
  });
}

void check_constant(const Scope& scope, const TensorSpec& spec, const Shape& shape) {
  const Shape given(spec.value_shape.begin(), spec.value_shape.end());
  const bool is_flat = given.size() == 1 && given[0] == element_count(shape);
  if (!given.empty() && !is_flat && !same_but_for_ones(given, shape)) {
    refuse(spec.place, R"("value" has shape {}, not the declared {})", scope.describe(given), scope.describe(shape));
  }
}

Value bind(Scope& scope, Binding binding) {
  scope.program.bindings.push_back(std::move(binding));
  const Value value = scope.builder.input(count_of(scope.program.bindings) - 1);
  scope.program.bindings.back().value = value.id();
  return value;
}

Value bind_constant(Scope& scope, const std::string& name, const TensorSpec& spec, const Shape& shape) {
  check_constant(scope, spec, shape);
  const DType dtype = *spec.dtype;
  auto elements = map_to_vector(*spec.value, [&](const Number& number) { return number.rounded_to(dtype); });
  if (elements.size() == 1) return scope.builder.constant(elements[0], shape, dtype);
  return bind(scope, {.name = name,
                      .role = Binding::Role::constant,
                      .dtype = dtype,
                      .shape = shape,
                      .strides = contiguous_strides(shape),
                      .elements = std::move(elements)});
}

void link_update(Scope& scope, const TensorSpec& spec, Binding& output) {
  std::vector<Binding>& bindings = scope.program.bindings;
  output.updates = scope.builder[scope.tensors.at(*spec.updates).value.id()].binding;
  const Binding& input = bindings[*output.updates];
  if (input.shape != output.shape || input.dtype != output.dtype) {
    refuse(spec.place, "it is {} {}, but updates {}, which is {} {}", name_of(output.dtype),
           scope.describe(output.shape), quote(input.name), name_of(input.dtype), scope.describe(input.shape));
  }
  if ((spec.layout || spec.strides) && output.is_blocked != input.is_blocked)
    refuse(spec.place, "it updates {}, and only one of the two is blocked_128x4", quote(input.name));
  if ((spec.layout || spec.strides) && !same_strides(input.shape, input.strides, output.strides)) {
    refuse(spec.place, "it has strides {}, but updates {}, which has {}", scope.describe(output.strides),
           quote(input.name), scope.describe(input.strides));
  }
  output.strides = input.strides;
  output.is_blocked = input.is_blocked;
}

}  // namespace

void check_element_limit(const Scope& scope, const std::string& place, const Shape& shape) {
  Extents extents = scope.builder.extents(shape);
  std::erase(extents, 0);  // An empty tensor's other sizes still reach strides and statistics.
  if (element_count(extents) > most_elements) {
    refuse(place, "shape {} is over the limit of 2^40 elements", format_list(scope.builder.extents(shape)));
  }
}

bool has_channels_last_strides(const Scope& scope, const TensorSpec& spec, const Shape& shape) {
  const Shape strides = strides_of(scope, spec, shape, spec.layout == Layout::channels_last);
  if (!spec.strides) return spec.layout == Layout::channels_last;
  return same_strides(shape, strides, channels_last_strides(shape)) &&
         !same_strides(shape, strides, contiguous_strides(shape));
}

void bind_inputs(Scope& scope) {
  for (const auto& [name, spec] : scope.model.inputs) {
    const Shape shape = scope.resolve(*spec.shape);
    check_element_limit(scope, spec.place, shape);
    if (spec.host && element_count(shape) != 1) {
      refuse(spec.place, R"("host" is for inputs of one element, not of shape {})", scope.describe(shape));
    }
    const bool channels_last = has_channels_last_strides(scope, spec, shape);
    const Value value = spec.value ? bind_constant(scope, name, spec, shape)
                                   : bind(scope, {.name = name,
                                                  .role = Binding::Role::input,
                                                  .dtype = *spec.dtype,
                                                  .shape = shape,
                                                  .strides = strides_of(scope, spec, shape, channels_last),
                                                  .uid = spec.uid,
                                                  .host = spec.host,
                                                  .init = spec.init,
                                                  .is_blocked = is_blocked(spec) && !spec.host});
    scope.program.tensors.push_back({name, value.id(), channels_last});
    scope.tensors.emplace(name, LoweredTensor{.value = value, .channels_last = channels_last, .declared = true});
  }
}

void bind_outputs(Scope& scope) {
  for (const auto& [name, spec] : scope.model.outputs) {
    const LoweredTensor& tensor = scope.tensors.at(name);
    const Shape shape = tensor.value.shape();
    Binding output{.name = name,
                   .role = Binding::Role::output,
                   .dtype = *spec.dtype,
                   .shape = shape,
                   .strides = strides_of(scope, spec, shape, tensor.channels_last),
                   .value = tensor.value.id(),
                   .uid = spec.uid,
                   .is_blocked = is_blocked(spec)};
    if (spec.updates) link_update(scope, spec, output);
    if (overlaps_itself(scope.builder.extents(shape), scope.builder.extents(output.strides))) {
      refuse(spec.place, "strides {} make shape {} overlap itself", scope.describe(output.strides),
             scope.describe(shape));
    }
    if (!scope.builder.is_empty(shape) && !has_runs_of_whole_bytes(output)) {
      refuse(spec.place, "strides {} leave gaps inside bytes; each run of {} elements must start at a multiple of {}",
             scope.describe(output.strides), name_of(output.dtype), elements_per_byte(output.dtype));
    }
    scope.program.bindings.push_back(std::move(output));
  }
}

}  // namespace normrun
