#include "cpu/accumulators.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "program/evaluation.hpp"

namespace normrun::cpu {
namespace {

inline void merge(const Term& term, Accumulator& total, const Accumulator& other) {
  if (is_moment(term.reduction)) return total.merge_moments(other);
  if (term.reduction == Reduction::sum && !is_integer(term.dtype)) {
    total.value += other.value;
  } else {
    total.value = formula_of(combiner_of(term.reduction), term.dtype)(total.value, other.value, 0);
  }
}

double empty_total(const Term& term) { return held_as(term.dtype, identity_of(term.reduction)); }

template <class Action>
void with_precision(bool is_float64, Action action) {
  is_float64 ? action(double{}) : action(float{});
}

/// The columns that belong to one result: `outer` runs of `inner`, which start `period` apart.
struct Fold {
  Accumulator* first;
  std::int64_t outer;
  std::int64_t inner;
  std::int64_t period;

  template <class Visit>
  void for_each(Visit visit) const {
    for (std::int64_t run = 0; run < outer; ++run) std::for_each_n(first + run * period, inner, visit);
  }
};

/// All columns have the same count, which saves the division of each `merge_moments`.
Accumulator fold_moments(const Fold& fold) {
  double gaps = 0;
  double squared_gaps = 0;
  double squares = 0;
  fold.for_each([&, pivot = fold.first->value](const Accumulator& column) {
    const double gap = column.value - pivot;
    gaps += gap;
    squared_gaps += gap * gap;
    squares += column.squares;
  });
  const auto columns = static_cast<double>(fold.outer * fold.inner);
  const double shift = gaps / columns;
  return {fold.first->count * columns, fold.first->value + shift,
          squares + fold.first->count * (squared_gaps - gaps * shift)};
}

Accumulator total_of(const Term& term, const Fold& fold) {
  if (is_moment(term.reduction)) return fold_moments(fold);
  Accumulator total{0, empty_total(term), 0};
  fold.for_each([&](const Accumulator& column) { merge(term, total, column); });
  return total;
}

/// Merges the columns that belong to one result, and writes it back to each of them.
void fold_line(const Term& term, Accumulator* line, std::int64_t width, std::int64_t outer_fold,
               std::int64_t inner_fold) {
  const std::int64_t period = width / outer_fold;
  for (std::int64_t first = 0; first < period; first += inner_fold) {
    const Fold fold{line + first, outer_fold, inner_fold, period};
    fold.for_each([total = total_of(term, fold)](Accumulator& column) { column = total; });
  }
}

void write_results(const Term& term, std::span<const Accumulator> accumulators, std::byte* array) {
  with_precision(term.dtype != DType::float32, [&]<class T>(T /*kind*/) {
    std::ranges::transform(accumulators, reinterpret_cast<T*>(array), [&](const Accumulator& total) {
      return static_cast<T>(
          term.reduction == Reduction::variance ? apply(Pointwise::max, total.squares, 0) / total.count : total.value);
    });
  });
}

}  // namespace

void clear_accumulators(const Term& term, std::span<Accumulator> accumulators) {
  std::ranges::fill(accumulators, Accumulator{0, empty_total(term), 0});
}

void clear_columns(const Term& term, const ColumnValues& columns, std::int64_t width) {
  with_precision(columns.is_float64, [&]<class T>(T /*kind*/) {
    std::fill_n(reinterpret_cast<T*>(columns.values), width, static_cast<T>(empty_total(term)));
    if (is_moment(term.reduction)) std::fill_n(reinterpret_cast<T*>(columns.squares), width, 0);
  });
}

void merge_columns(const Term& term, const ColumnValues& columns, std::int64_t lines,
                   std::span<Accumulator> accumulators) {
  with_precision(columns.is_float64, [&]<class T>(T /*kind*/) {
    const auto* const values = reinterpret_cast<const T*>(columns.values);
    const auto* const squares = reinterpret_cast<const T*>(columns.squares);
    for (std::size_t column = 0; column < accumulators.size(); ++column) {
      merge(term, accumulators[column],
            {static_cast<double>(lines), values[column], is_moment(term.reduction) ? squares[column] : 0});
    }
  });
}

void finish_accumulators(const TileProgram& program, const Tiling& tiling, int accumulator, std::byte* scratch,
                         std::int64_t width) {
  const Region& region = program.region;
  const Term& term = region.terms[accumulator];
  const Tiling::Scratch& place = tiling.terms[accumulator];
  const std::span accumulators(reinterpret_cast<Accumulator*>(scratch + place.accumulators), place.elements);
  for (std::int64_t chunk = 1; place.accumulates_by_chunk && chunk < tiling.chunks; ++chunk) {
    for (Accumulator& total : accumulators) merge(term, total, (&total)[chunk * place.elements]);
  }
  const int inner_fold = term.scope == ReductionScope::slab ? region.nest.inner_fold : 1;
  if (region.nest.outer_fold * inner_fold > 1) {
    const int first_column = region.nest.columns.front();
    for (std::int64_t start = 0; start < place.elements;
         start += place.strides[first_column] * tiling.shape[first_column]) {
      fold_line(term, &accumulators[start], width, region.nest.outer_fold, inner_fold);
    }
  }
  for (int index = accumulator; index < count_of(region.terms); ++index) {
    if (region.terms[index].kind == Term::Kind::reduce && accumulator_of(program.region, index) == accumulator) {
      write_results(region.terms[index], accumulators, scratch + tiling.terms[index].array);
    }
  }
}

}  // namespace normrun::cpu
