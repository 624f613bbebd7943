#include "cpu/repeats.hpp"

#include <array>

#include "base/algorithms.hpp"

namespace normrun::cpu {
namespace {

/// An index that names a row, and its place among the indices.
struct Mention {
  std::int64_t row;
  std::int64_t place;

  friend auto operator<=>(const Mention&, const Mention&) = default;  // NOLINT(modernize-use-nullptr)
};

std::span<const Mention> sorted_mentions(const RepeatsCall& call, SymbolValues sizes, const RepeatsPointers& memory) {
  auto* const first = reinterpret_cast<Mention*>(memory.scratch);
  Mention* end = first;
  const std::int64_t rows = call.rows.value(sizes);
  for (std::int64_t place = 0, count = call.count.value(sizes); place < count; ++place) {
    const std::int64_t row = load_number(call.index_dtype, memory.indices, place).integer();
    if (row >= 0 && row < rows) *end++ = {row, place};
  }
  std::sort(first, end);
  return {first, end};
}

bool is_last_mention(std::span<const Mention> mentions, std::int64_t at) {
  return at + 1 == std::ssize(mentions) || mentions[at + 1].row != mentions[at].row;
}

/// One thread adds up all rows of an index, from the last to the first, so the bits do not depend on the threads.
template <class Element, class Total>
void sum_rows(std::span<const Mention> mentions, std::int64_t width, const RepeatsPointers& memory, int threads) {
  constexpr std::int64_t strip = 256;
  constexpr std::int64_t least_shared_elements = 1 << 16;
  const auto* const values = reinterpret_cast<const Element*>(memory.values);
  auto* const sums = reinterpret_cast<Element*>(memory.result);
  const std::int64_t count = std::ssize(mentions);
#pragma omp parallel for schedule(static, 16) num_threads(threads) if (count * width >= least_shared_elements)
  for (std::int64_t last = 0; last < count; ++last) {
    for (std::int64_t start = 0; start < width && is_last_mention(mentions, last); start += strip) {
      const std::int64_t length = std::min(strip, width - start);
      std::array<Total, strip> totals;  // NOLINT(*-member-init): a narrow row clears only its own part.
      std::fill_n(totals.begin(), length, 0);
      for (std::int64_t at = last; at >= 0 && mentions[at].row == mentions[last].row; --at) {
        const Element* const row = values + mentions[at].place * width + start;
#pragma omp simd
        for (std::int64_t column = 0; column < length; ++column) totals[column] += row[column];
      }
      std::copy_n(totals.begin(), length, sums + mentions[last].place * width + start);
    }
  }
}

}  // namespace

std::int64_t repeats_scratch_bytes(const RepeatsCall& call, SymbolValues largest) {
  return call.count.value(largest) * static_cast<std::int64_t>(sizeof(Mention));
}

void run_repeats(const RepeatsCall& call, SymbolValues sizes, const RepeatsPointers& memory, int threads) {
  const std::span<const Mention> mentions = sorted_mentions(call, sizes, memory);
  if (call.sums) {
    const auto sum = call.sums->totals == DType::float32   ? sum_rows<float, double>
                     : call.sums->totals == DType::float64 ? sum_rows<double, double>
                                                           : sum_rows<std::uint64_t, std::uint64_t>;
    return sum(mentions, call.sums->width.value(sizes), memory, threads);
  }
  // All bits set are -1 in either integer dtype.
  std::fill_n(memory.result, bytes_of(call.index_dtype, call.count.value(sizes)), std::byte{0xff});
  for (std::int64_t at = 0; at < std::ssize(mentions); ++at) {
    if (is_last_mention(mentions, at))
      copy_element(call.index_dtype, memory.result, mentions[at].place, memory.indices, mentions[at].place);
  }
}

}  // namespace normrun::cpu
