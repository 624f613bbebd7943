// A gradient is taken as whole rows and a tail. Each of those has a sum of its own, so no blocks need to cooperate.
#include "optim/gradient_norm.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::optim {
namespace {

constexpr std::int64_t row_length = 4096;
static_assert(row_length * sizeof(double) <= spare_bytes);
/// As many as a kernel's arguments hold.
constexpr int sums_a_launch = 34;

std::int64_t partials_for_rows(std::int64_t length) { return round_up(length / row_length, scratch_pitch); }

void write_sum_of_squares(SetWriter& set, DType dtype, const Json& shape) {
  const Json values = set.input("grad", dtype, shape);
  const Json squares = set.nodes().apply("mul", {values, values});
  set.output("sums", set.nodes().apply("reduce_sum", {squares}, {{"axes", Json::array({-1})}}), DType::float64);
}

void sum_tails(const TensorLists& lists, ListPlans& plans, double* partials) {
  const auto write = [&](SetWriter& set) { write_sum_of_squares(set, lists.dtype, Json::array({set.length()})); };
  ForEach& each = plans.begin("tails", write, sums_a_launch, row_length, carrier_of(lists.dtype));
  for (int index = 0; index < count_of(lists.lengths); ++index) {
    const std::int64_t length = lists.lengths[index] % row_length;
    const void* const tail = lists.address("grad", index, lists.lengths[index] - length);
    each.add(length, std::array<const void*, 2>{tail, partials + index * scratch_pitch});
  }
  each.finish();
}

void sum_rows(const TensorLists& lists, ListPlans& plans, double* partials) {
  const auto write = [&](SetWriter& set) {
    write_sum_of_squares(set, lists.dtype, Json::array({set.length(), row_length}));
  };
  ForEach& each = plans.begin("rows", write, sums_a_launch, longest_piece / row_length, carrier_of(lists.dtype));
  for (int index = 0; index < count_of(lists.lengths); ++index) {
    for (std::int64_t start = 0; start < lists.lengths[index]; start += longest_piece) {
      const std::int64_t length = std::min(lists.lengths[index] - start, longest_piece);
      each.add(length / row_length, std::array<const void*, 2>{lists.address("grad", index, start), partials});
      partials += partials_for_rows(length);
    }
  }
  each.finish();
}

}  // namespace

std::int64_t count_partials(const TensorLists& lists) {
  std::int64_t count = 0;
  for (const std::int64_t length : lists.lengths) count += scratch_pitch + partials_for_rows(length);
  return count;
}

void sum_squares(const TensorLists& lists, double* partials) {
  ListPlans plans(lists);
  sum_tails(lists, plans, partials);
  sum_rows(lists, plans, partials + count_of(lists.lengths) * scratch_pitch);
}

}  // namespace normrun::optim
