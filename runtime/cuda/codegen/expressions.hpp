#pragma once

#include "cuda/codegen/declarations.hpp"

namespace normrun::cuda {

using Lines = std::vector<std::string>;

/// Writes terms as C++, each once in its scope: the slab's body, or the pass that is being written.
class Expressions {
 public:
  /// With `is_interleaved`, the elements of a thread's vector are not adjacent.
  Expressions(const Region& region, Declarations& declarations, Lines& slab_lines, bool is_interleaved);

  /// Says how a load or a finished reduction is read.
  void define(int term, std::string expression) { definitions_[term] = std::move(expression); }

  /// Between these two, terms that vary along the loop go to the returned lines.
  void begin_pass();
  Lines end_pass() { return std::move(pass_lines_); }
  void add_to_pass(std::string line) { pass_lines_.push_back(std::move(line)); }

  /// An expression for the term in the slab's body, or in the pass.
  std::string in_slab(int term);
  std::string in_pass(int term);

  /// The expression that a reduction accumulates at each step of the pass.
  std::string summand(const Term& reduction);
  /// The term without its final cast. A store converts to its dtype anyway, so that cast is redundant.
  int unrounded(int term) const;

 private:
  std::string operand(int term, bool in_loop) { return in_loop ? in_pass(term) : in_slab(term); }
  std::string bind(int index, bool in_loop);
  std::string formula(int index, bool in_loop);
  /// For a coordinate that is compared with an index of the slab's.
  std::optional<std::string> as_one_hot(const Term& term);
  std::string in_pairs(const Term& arithmetic, bool in_loop);
  std::string pointwise(int index, bool in_loop);
  std::string from_position(const Term& term, bool in_loop);
  bool is_lone_product(int term) const;
  bool is_only_quantized(int term) const;

  const Region& region_;
  Declarations& declarations_;
  Lines& slab_lines_;
  bool is_interleaved_;
  Lines pass_lines_;
  std::vector<int> uses_;
  /// For each term: whether its last reader is inside the loop.
  std::vector<bool> is_read_in_loop_;
  std::map<int, std::string> definitions_;
  std::map<int, std::string> names_;
  std::map<int, std::string> in_slab_;
  std::map<int, std::string> in_pass_;
  std::map<int, std::string> broadcast_;
};

/// A number as a literal of the type in which arithmetic carries `dtype`.
std::string literal(const Number& number, DType dtype);

/// What follows an accumulator's name to give a reduction's result, such as ".value".
const char* result_member(Reduction reduction);

/// The kernel headers' accumulator for a reduction, such as `Sum<float>`.
std::string accumulator_type(const Term& reduction);

}  // namespace normrun::cuda
