#include "cuda/repeats.hpp"

#include <spdlog/fmt/fmt.h>

#include <bit>

#include "cuda/codegen/declarations.hpp"

namespace normrun::cuda {
namespace {

constexpr int key_bytes = 8;

/// One launch in windows is quickest, as long as its blocks need not read too many indices, each and together.
bool uses_windows(const RepeatsCall& work, SymbolValues largest) {
  const std::int64_t count = work.count.value(largest);
  return !work.sums && count <= 1 << 16 && count * divide_up(work.rows.value(largest), window_rows) <= 1 << 22;
}

int count_merges(std::int64_t count) {
  return count <= sort_tile ? 0 : 1 + count_merges(divide_up(count, merged_runs));
}

Size divided_up(const Size& size, std::int64_t divisor) { return size.rounded_up(divisor).over(divisor).value(); }

class ChainWriter {
 public:
  ChainWriter(const LibraryCall& call, SymbolValues largest, int scratch)
      : call_(call), work_(std::get<RepeatsCall>(call.work)), largest_(largest), scratch_(scratch) {}

  KernelChain write() && {
    if (uses_windows(work_, largest_)) {
      add("drop_in_windows", divided_up(work_.rows, window_rows / window_threads), window_threads, 4 * window_rows);
      return std::move(chain_);
    }
    add("sort_tiles", work_.count, sort_tile, key_bytes * sort_tile);
    for (; merges_ < count_merges(work_.count.value(largest_)); ++merges_) add("merge_runs", work_.count);
    if (work_.sums) {
      const Size items = divided_up(work_.count, sum_chunk) * work_.sums->width;
      add("sum_chunks", items);
      if (work_.count.value(largest_) > sum_chunk) add("sum_across_chunks", items);
    } else {
      add("drop_sorted", work_.count);
    }
    return std::move(chain_);
  }

 private:
  void add(const std::string& method, const Size& threads, int block = sort_tile, int shared_bytes = 0) {
    const std::string name = "normrun_" + method;
    const std::string text =
        fmt::format(R"(#include "repeats.cuh"

using namespace normrun;
using Arguments = Repeats<{}, {}, {}>;

NORMRUN_KERNEL({}, {}, 1)(const Arguments args) {{ args.{}(); }}
)",
                    type_name(work_.index_dtype), type_name(work_.sums ? work_.sums->values : work_.index_dtype),
                    type_name(work_.sums ? work_.sums->totals : work_.index_dtype), name, block, method);
    chain_.kernels.push_back({{}, {name, text, arguments()}, {block, shared_bytes, 1, false}});
    chain_.threads.push_back(threads);
  }

  /// In the order of the fields of `Repeats`. A pointer that the kernel does not use gets any buffer.
  std::vector<KernelArgument> arguments() const {
    std::vector<KernelArgument> all;
    for (const int buffer :
         {call_.reads.front(), call_.reads.back(), call_.write, scratch_ >= 0 ? scratch_ : call_.write})
      all.push_back({KernelArgument::Kind::buffer, buffer});
    const auto place_bits = static_cast<std::int64_t>(std::bit_width<std::uint64_t>(work_.count.value(largest_)));
    for (const Size& size : Shape{work_.count, work_.rows, work_.sums ? work_.sums->width : 1, place_bits, merges_})
      all.push_back({KernelArgument::Kind::size, -1, size});
    return all;
  }

  const LibraryCall& call_;
  const RepeatsCall& work_;
  SymbolValues largest_;
  int scratch_;
  int merges_ = 0;
  KernelChain chain_;
};

}  // namespace

std::int64_t repeats_scratch_bytes(const RepeatsCall& work, SymbolValues largest) {
  return uses_windows(work, largest) ? 0 : 2 * work.count.value(largest) * key_bytes;
}

KernelChain repeats_kernels(const LibraryCall& call, SymbolValues largest, int scratch) {
  return ChainWriter(call, largest, scratch).write();
}

double expected_microseconds(const RepeatsCall& work, const Target& target, SymbolValues sizes) {
  constexpr double launch_microseconds = 3;
  if (uses_windows(work, sizes)) return launch_microseconds;
  const std::int64_t count = work.count.value(sizes);
  const std::int64_t row_bytes =
      work.sums ? work.sums->width.value(sizes) * (bytes_of(work.sums->values) + bytes_of(work.sums->totals)) : 0;
  return (3 + count_merges(count)) * launch_microseconds +
         target.microseconds_to_move(static_cast<double>(count * row_bytes));
}

}  // namespace normrun::cuda
