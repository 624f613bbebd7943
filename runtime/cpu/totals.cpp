#include "cpu/totals.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

inline void merge(Reduction reduction, Total& total, const Total& other) {
  if (is_moment(reduction)) return total.merge_moments(other);
  if (reduction == Reduction::sum) total.value += other.value;
  if (reduction == Reduction::max) total.value = apply(Function::max, total.value, other.value);
  if (reduction == Reduction::min) total.value = apply(Function::min, total.value, other.value);
}

template <class Action>
void with_precision(bool is_float64, Action action) {
  is_float64 ? action(double{}) : action(float{});
}

/// Leaves the merged total of each result in all of its columns.
void fold_line(Reduction reduction, Total* line, std::int64_t width, std::int64_t outer_fold, std::int64_t inner_fold) {
  const std::int64_t period = width / outer_fold;
  for (std::int64_t first = 0; first < period; first += inner_fold) {
    Total total = line[first];
    for (std::int64_t start = first; start < width; start += period) {
      for (std::int64_t column = std::max(start, first + 1); column < start + inner_fold; ++column)
        merge(reduction, total, line[column]);
    }
    for (std::int64_t start = first; start < width; start += period) std::fill_n(line + start, inner_fold, total);
  }
}

void write_results(const Term& term, std::span<const Total> totals, std::byte* array) {
  with_precision(term.dtype == DType::float64, [&]<class T>(T /*kind*/) {
    std::ranges::transform(totals, reinterpret_cast<T*>(array), [&](const Total& total) {
      return static_cast<T>(term.reduction == Reduction::variance ? apply(Function::max, total.squares, 0) / total.count
                                                                  : total.value);
    });
  });
}

}  // namespace

void clear_totals(Reduction reduction, std::span<Total> totals) {
  std::ranges::fill(totals, Total{0, identity_of(reduction), 0});
}

void clear_columns(Reduction reduction, const ColumnValues& columns, std::int64_t width) {
  with_precision(columns.is_float64, [&]<class T>(T /*kind*/) {
    std::fill_n(reinterpret_cast<T*>(columns.values), width, static_cast<T>(identity_of(reduction)));
    if (is_moment(reduction)) std::fill_n(reinterpret_cast<T*>(columns.squares), width, 0);
  });
}

void merge_columns(Reduction reduction, const ColumnValues& columns, std::int64_t lines, std::span<Total> totals) {
  with_precision(columns.is_float64, [&]<class T>(T /*kind*/) {
    const auto* const values = reinterpret_cast<const T*>(columns.values);
    const auto* const squares = reinterpret_cast<const T*>(columns.squares);
    for (std::size_t column = 0; column < totals.size(); ++column) {
      merge(reduction, totals[column],
            {static_cast<double>(lines), values[column], is_moment(reduction) ? squares[column] : 0});
    }
  });
}

void finish_totals(const Recipe& recipe, const Tiling& tiling, int accumulator, std::byte* scratch,
                   std::int64_t width) {
  const Region& region = recipe.region;
  const Term& term = region.terms[accumulator];
  const Tiling::Scratch& place = tiling.terms[accumulator];
  const std::span totals(reinterpret_cast<Total*>(scratch + place.totals), place.elements);
  for (std::int64_t piece = 1; place.totals_by_piece && piece < tiling.pieces; ++piece) {
    for (Total& total : totals) merge(term.reduction, total, (&total)[piece * place.elements]);
  }
  const int inner_fold = term.scope == ReductionScope::slab ? region.nest.inner_fold : 1;
  if (region.nest.outer_fold * inner_fold > 1) {
    const int first_column = region.nest.columns.front();
    for (std::int64_t start = 0; start < place.elements;
         start += place.strides[first_column] * tiling.box[first_column]) {
      fold_line(term.reduction, &totals[start], width, region.nest.outer_fold, inner_fold);
    }
  }
  for (int index = accumulator; index < count_of(region.terms); ++index) {
    if (region.terms[index].kind == Term::Kind::reduce && accumulator_of(recipe.region, index) == accumulator) {
      write_results(region.terms[index], totals, scratch + tiling.terms[index].array);
    }
  }
}

}  // namespace normrun::cpu
