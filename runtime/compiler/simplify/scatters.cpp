#include "compiler/simplify/scatters.hpp"

#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

/// A scatter's operands, with its indices as a vector.
struct FlatScatter {
  FlatScatter(Rewriter& rewriter, const Instruction& scatter)
      : builder(rewriter.builder()),
        x(rewriter.operand(scatter, 0)),
        rows(x.shape()[0]),
        count(element_count(rewriter.operand(scatter, 1).shape())),
        indices(reshape(rewriter.operand(scatter, 1), {count})),
        values(reshape(rewriter.operand(scatter, 2), with_rows(x.shape(), count))) {}

  static Shape with_rows(Shape shape, const Size& rows) {
    shape[0] = rows;
    return shape;
  }

  Value last_indices() const {
    return builder
        .add({.primitive = Primitive::drop_repeats,
              .dtype = indices.dtype(),
              .shape = {count},
              .operands = {indices.id()},
              .size = rows})
        .named("last_indices");
  }

  /// For each of `last_indices` that is not -1: the sum of all the rows that go where it points.
  Value sums() const {
    const Shape matrix{count, element_count(with_rows(x.shape(), 1))};
    const Value totals = builder.add({.primitive = Primitive::sum_repeats,
                                      .dtype = builder.precision(),
                                      .shape = matrix,
                                      .operands = {indices.id(), reshape(values, matrix).id()},
                                      .size = rows});
    return reshape(totals.named("row_sums"), values.shape());
  }

  Builder& builder;
  Value x;
  Size rows;
  Size count;
  Value indices;
  Value values;
};

bool is_updated_input(const Program& program, Value x) {
  const Instruction& source = x.builder()[x.id()];
  if (source.primitive == Primitive::reshape) return is_updated_input(program, {x.builder(), source.operands[0]});
  return std::ranges::count(program.bindings, std::optional(source.binding), &Binding::updates) != 0;
}

bool is_output(const Program& program, ValueId value) {
  return std::ranges::any_of(program.bindings, [&](const Binding& binding) {
    if (binding.role != Binding::Role::output) return false;
    ValueId stored = binding.value;
    while (program[stored].primitive == Primitive::cast) stored = program[stored].operands[0];
    return stored == value;
  });
}

Value without_scatter_add(const FlatScatter& flat, bool is_in_place, bool is_stored) {
  constexpr std::int64_t least_rows_for_each_index = 4;
  Builder& builder = flat.builder;
  const Instruction start = builder[flat.x.id()];
  const bool starts_at_zero = start.primitive == Primitive::constant && start.number == 0;
  const Value last = flat.last_indices();
  // Most rows of a large table stay 0, and filling them is quicker than looking each one up.
  if (is_stored && starts_at_zero && flat.rows.nominal() >= least_rows_for_each_index * flat.count.nominal())
    return builder.scatter(flat.x, last, flat.sums(), true);
  // An update should touch only the rows that are named.
  if (is_in_place) return builder.scatter(flat.x, last, builder.gather(flat.x, last, 0) + flat.sums(), true);
  // Otherwise each row looks its own sum up, which fuses with whatever reads the result.
  const Value nowhere = builder.constant(-1, {flat.rows}, DType::int64);
  const Value places = builder.scatter(nowhere, last, builder.iota(flat.count), true).named("places");
  const Value added = builder.gather(flat.sums(), places, 0);
  return starts_at_zero ? added : flat.x + added;
}

}  // namespace

Program resolve_repeated_indices(const Program& program, bool across_nodes, int most_rivals) {
  const Extents largest = program.largest_sizes();
  const auto resolve = [&](Rewriter& rewriter, const Instruction& scatter) -> std::optional<Value> {
    if (scatter.primitive == Primitive::scatter_add) {
      return without_scatter_add({rewriter, scatter}, is_updated_input(program, rewriter.operand(scatter, 0)),
                                 is_output(program, rewriter.original()));
    }
    if (scatter.primitive != Primitive::scatter || scatter.has_unique_indices) return std::nullopt;
    const FlatScatter flat(rewriter, scatter);
    // Rows of one constant may be written in any order.
    if (flat.count.value(largest) == 1 || flat.builder[flat.values.id()].primitive == Primitive::constant)
      return flat.builder.scatter(flat.x, flat.indices, flat.values, true);
    if (flat.count.value(largest) <= most_rivals) return std::nullopt;
    return flat.builder.scatter(flat.x, flat.last_indices(), flat.values, true);
  };
  return Rewriter::run(program, across_nodes, resolve);
}

}  // namespace normrun
