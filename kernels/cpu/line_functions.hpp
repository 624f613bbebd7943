// The work that has no opcode: rarer functions, integers, and rounding to narrow dtypes. A microkernel calls one of
// these for each line. They are compiled for each instruction set, and each look-up gives the one in use.
#pragma once

#include <normrun/dtype.hpp>

#include "cpu/loops.hpp"
#include "program/functions.hpp"

namespace normrun::cpu {

/// A function of values of `dtype`. `in_float64` says how the loop holds them. Integers are the bits of an int64 there.
LineFunction pointwise_line(Pointwise function, DType dtype, bool in_float64);
/// Rounds to a dtype that is neither int32 nor int64.
LineFunction rounding_line(DType dtype, bool in_float64);
/// The part of a cast that involves an integer dtype. A result that is no integer must still be rounded to `to`.
LineFunction integer_conversion_line(DType from, DType to);
/// Adds a line of integers to their sum, maximum or minimum, which is the one element of the result.
LineFunction integer_reduction_line(Reduction reduction);
/// Exchanges the elements of each pair, or else the line's two halves.
LineFunction swap_line(bool within_pairs, bool in_float64);

/// Random words for `count` adjacent elements, from the element `first` on.
void draw_words(std::uint64_t seed, std::uint64_t offset, std::int64_t first, std::int64_t count, std::uint32_t* words);

}  // namespace normrun::cpu
