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

Value without_scatter_add(const FlatScatter& flat, bool is_in_place) {
  Builder& builder = flat.builder;
  const Value last = flat.last_indices();
  // An update should touch only the rows that are named.
  if (is_in_place) return builder.scatter(flat.x, last, builder.gather(flat.x, last, 0) + flat.sums(), true);
  // Otherwise each row looks its own sum up, which fuses with whatever reads the result.
  const Value nowhere = builder.constant(-1, {flat.rows}, DType::int64);
  const Value places = builder.scatter(nowhere, last, builder.iota(flat.count), true).named("places");
  const Value added = builder.gather(flat.sums(), places, 0);
  const Instruction& start = builder[flat.x.id()];
  return start.primitive == Primitive::constant && start.number == 0 ? added : flat.x + added;
}

}  // namespace

Program resolve_repeated_indices(const Program& program, bool across_nodes, int most_rivals) {
  const Extents largest = program.largest_sizes();
  const auto resolve = [&](Rewriter& rewriter, const Instruction& scatter) -> std::optional<Value> {
    if (scatter.primitive == Primitive::scatter_add)
      return without_scatter_add({rewriter, scatter}, is_updated_input(program, rewriter.operand(scatter, 0)));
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
