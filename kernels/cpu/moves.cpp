#include "cpu/moves.hpp"

#include <array>
#include <cstring>

#include "cpu/loops.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/moves.cpp"
#include <hwy/foreach_target.h>

#include "cpu/pair-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

void copy_non_temporal(const std::byte* from, std::byte* to, std::int64_t count) {
  // A cache line must get stores of one kind only, so the partial ones at both ends get ordinary stores.
  const std::int64_t head = HWY_MIN(-reinterpret_cast<std::intptr_t>(to) & (cache_line - 1), count);
  const std::int64_t tail = count - (count - head) % cache_line;
  std::memcpy(to, from, head);
  for (std::int64_t done = head; done < tail; done += sizeof(Vector<float>)) {
    hn::Stream(hn::LoadU(tag<float>, reinterpret_cast<const float*>(from + done)), tag<float>,
               reinterpret_cast<float*>(to + done));
  }
  std::memcpy(to + tail, from + tail, count - tail);
}

template <class T>
void copy_strided_as(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step,
                     std::int64_t count) {
  using Unaligned [[gnu::aligned(1)]] = T;
  const auto* const source = reinterpret_cast<const Unaligned*>(from);
  auto* const target = reinterpret_cast<Unaligned*>(to);
  // The compiler vectorizes the steps that it knows: a broadcast's, and pooling's.
  const auto gather = [&](auto step) HWY_ATTR {
#pragma omp simd
    for (std::int64_t index = 0; index < count; ++index) target[index] = source[index * step];
  };
  if (to_step == 1 && from_step == 0) return gather(std::integral_constant<int, 0>());
  if (to_step == 1 && from_step == 2) return gather(std::integral_constant<int, 2>());
  for (std::int64_t index = 0; index < count; ++index) target[index * to_step] = source[index * from_step];
}

void copy_strided(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step,
                  std::int64_t count, int element_bytes) {
  if (from_step == 1 && to_step == 1) return static_cast<void>(std::memcpy(to, from, count * element_bytes));
  if (element_bytes == 1) copy_strided_as<std::uint8_t>(from, from_step, to, to_step, count);
  if (element_bytes == 2) copy_strided_as<std::uint16_t>(from, from_step, to, to_step, count);
  if (element_bytes == 4) copy_strided_as<std::uint32_t>(from, from_step, to, to_step, count);
  if (element_bytes == 8) copy_strided_as<std::uint64_t>(from, from_step, to, to_step, count);
}

/// Transposes a square in registers.
template <class T, int Side>
HWY_INLINE void transpose_block(const std::byte* from, std::int64_t from_stride, std::byte* to,
                                std::int64_t to_stride) {
  constexpr hn::FixedTag<T, Side> lanes;
  using Rows = std::array<hn::Vec<hn::FixedTag<T, Side>>, Side>;
  Rows rows;
#pragma GCC unroll 16
  for (int row = 0; row < Side; ++row)
    rows[row] = hn::LoadU(lanes, reinterpret_cast<const T*>(from + row * from_stride));
#if HWY_TARGET != HWY_SCALAR
    // log2(Side) perfect shuffles make a transposition.
#pragma GCC unroll 4
  for (int done = 1; done < Side; done *= 2) {
    const Rows before = rows;
#pragma GCC unroll 8
    for (int row = 0; row < Side / 2; ++row) {
      rows[2 * row] = hn::InterleaveLower(lanes, before[row], before[row + Side / 2]);
      rows[2 * row + 1] = hn::InterleaveUpper(lanes, before[row], before[row + Side / 2]);
    }
  }
#endif
#pragma GCC unroll 16
  for (int row = 0; row < Side; ++row) hn::StoreU(rows[row], lanes, reinterpret_cast<T*>(to + row * to_stride));
}

template <class T, int Side>
void transpose_in_blocks(const Transposition& work) {
  if constexpr (Side > 1) {
    if (work.rows < Side || work.columns < Side) return transpose_in_blocks<T, Side / 2>(work);
  }
  // Rows that lie far apart share few cache sets, so the outer loop goes over those.
  const bool by_rows = work.from_stride > work.to_stride;
  for (std::int64_t outer = 0; outer < (by_rows ? work.rows : work.columns); outer += Side) {
    for (std::int64_t inner = 0; inner < (by_rows ? work.columns : work.rows); inner += Side) {
      // The last blocks overlap those before them.
      const std::int64_t row = HWY_MIN(by_rows ? outer : inner, work.rows - Side);
      const std::int64_t column = HWY_MIN(by_rows ? inner : outer, work.columns - Side);
      transpose_block<T, Side>(work.from + row * work.from_stride + column * sizeof(T), work.from_stride,
                               work.to + column * work.to_stride + row * sizeof(T), work.to_stride);
    }
  }
}

template <class T>
void transpose_as(const Transposition& work) {
  transpose_in_blocks<T, HWY_TARGET == HWY_SCALAR ? 1 : 16 / sizeof(T)>(work);
}

void transpose(const Transposition& work, int element_bytes) {
  if (element_bytes == 1) transpose_as<std::uint8_t>(work);
  if (element_bytes == 2) transpose_as<std::uint16_t>(work);
  if (element_bytes == 4) transpose_as<std::uint32_t>(work);
  if (element_bytes == 8) transpose_as<std::uint64_t>(work);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace normrun::cpu {

HWY_EXPORT(copy_non_temporal);
HWY_EXPORT(copy_strided);
HWY_EXPORT(transpose);

void copy_strided(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step,
                  std::int64_t count, int element_bytes) {
  HWY_DYNAMIC_DISPATCH(copy_strided)(from, from_step, to, to_step, count, element_bytes);
}

void copy_non_temporal(const std::byte* from, std::byte* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(copy_non_temporal)(from, to, count);
}

void transpose(const Transposition& work, int element_bytes) { HWY_DYNAMIC_DISPATCH(transpose)(work, element_bytes); }

}  // namespace normrun::cpu
#endif
