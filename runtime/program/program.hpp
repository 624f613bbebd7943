#pragma once

#include <normrun/dtype.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/size.hpp"
#include "graph/model.hpp"
#include "program/functions.hpp"

namespace normrun {

/// An index into `Program::instructions`.
using ValueId = int;

enum class Primitive {
  input,      ///< The tensor or host scalar `binding`.
  constant,   ///< `number` in every element.
  size,       ///< `size` as an int64.
  iota,       ///< 0, 1, 2 and so on, as int64, along its one axis.
  pointwise,  ///< `function` of the operands, broadcast.
  cast,       ///< The operand rounded to `dtype`.
  reshape,
  transpose,  ///< Axis i is the operand's `axes[i]`.
  expand,     ///< The operand, broadcast.
  slice,      ///< Along `axes[0]`, element i is the operand's `start + i * step`.
  concat,     ///< Along `axes[0]`. All operands have its dtype.
  gather,     ///< Of x and indices, along `axes[0]`. An index outside reads zeros.
  scatter,  ///< Of x, indices and values, along the first axis. An index outside writes nothing, and of equal ones the
            ///< last holds.
  scatter_add,  ///< As `scatter`, but adds the values to x's rows.
  random,  ///< Of a seed and an offset: whether an element's Philox word is at least `number`. As a float32: that word
           ///< as a fraction.
  reduce,  ///< `reduction` over `axes`, which stay as 1s.
  matmul,  ///< Over the last two axes. An operand has all of the result's batch axes, or only 1s there.
  collective,  ///< `collective` of the operand.
  // Only the compiler makes these two, from the scatters. Their indices are a vector, and name `size` rows.
  drop_repeats,  ///< The indices, with -1 for each that names no row, or that a later one repeats.
  sum_repeats,  ///< Of indices and a row for each. Where an index comes last: the sum of its rows. Elsewhere undefined.
};

/// What a matmul does to its product. Lowering leaves it empty; the compiler fills it.
struct Epilogue {
  enum class Activation { none, relu, gelu };

  double alpha = 1;
  /// A third operand is a bias, with one element a column, or else is added `beta` times.
  bool has_bias = false;
  double beta = 0;
  Activation activation = Activation::none;
  /// The graph nodes that were folded into this epilogue. `normrun plan` lists them under the matmul.
  std::vector<int> nodes{};
};

struct Instruction {
  Primitive primitive;
  /// The dtype whose values the result holds. Arithmetic is in float32, float64 or int64. It converts operands from
  /// other floats; a `cast` stands between a float and an integer.
  DType dtype = DType::float64;
  Shape shape{};
  std::vector<ValueId> operands{};
  Pointwise function{};
  Reduction reduction{};
  Collective collective{};
  Epilogue epilogue{};
  std::vector<int> axes{};
  std::int64_t start = 0;
  std::int64_t step = 1;
  Number number{};
  Size size{};
  int binding = -1;
  /// On a reduction: the order of its additions may depend on the reduced sizes alone.
  bool batch_invariant = false;
  /// That holds also where its rows lie across memory, as is promised for a row norm's y. Else it holds only for
  /// rows that lie along memory, since it ties the schedule down.
  bool in_any_layout = false;
  /// A row norm's scale or bias comes from it.
  bool is_parameter = false;
  /// On a quotient: it must be rounded correctly, so no rewrite may replace it.
  bool is_exact = false;
  /// No gradient passes through it, since all that follows is the same whatever its value.
  bool stops_gradient = false;
  /// On a scatter: no row is named twice, so its rows may be written in any order.
  bool has_unique_indices = false;

  /// The node that it came from, and a word for it in generated code. Neither changes the result.
  int node = -1;
  std::string label{};
  /// Other nodes whose work a rewrite has merged into it.
  std::vector<int> merged_nodes{};

  bool computes(Pointwise which) const { return primitive == Primitive::pointwise && function == which; }
  /// Each of its elements is one of its first operand's, at a place that is known beforehand.
  bool is_view() const { return primitive >= Primitive::reshape && primitive <= Primitive::slice; }
  bool is_library_call() const { return primitive >= Primitive::matmul; }
  bool is_literal() const { return primitive == Primitive::constant || primitive == Primitive::size; }
};

/// A tensor that lives outside the workspace.
struct Binding {
  enum class Role { input, output, constant };

  std::string name;
  Role role;
  DType dtype;
  Shape shape;
  Shape strides;
  ValueId value = -1;
  std::optional<std::int64_t> uid{};
  bool host = false;
  /// It feeds an epsilon.
  bool non_negative = false;
  /// The binding whose buffer this output is written into.
  std::optional<int> updates{};
  std::optional<Draw> init{};
  /// A constant's elements in logical order.
  std::vector<Number> elements{};
  /// Its layout is blocked_128x4.
  bool is_blocked = false;
};

/// The elements from a tensor's first to its last, gaps and padding included.
std::int64_t span_of(const Binding& binding, SymbolValues sizes);

struct Symbol {
  std::string name;
  std::int64_t least;
  std::int64_t most;
  /// False where shapes hold its size as a number.
  bool is_free = true;
};

/// A tensor of the graph as `check` lists it.
struct NamedValue {
  std::string name;
  ValueId value;
  bool channels_last;
};

/// A graph in primitives. Operands come before their readers.
struct Program {
  std::vector<Symbol> symbols;
  std::vector<Instruction> instructions{};
  /// Inputs and constants by name, then outputs by name.
  std::vector<Binding> bindings;
  std::vector<NamedValue> tensors{};
  int ranks = 1;
  /// They run in this order even where this rank needs nothing of them, since the others do.
  std::vector<ValueId> collectives{};

  const Instruction& operator[](ValueId value) const { return instructions[value]; }
  /// Whether an output overwrites the input with this number.
  bool is_updated(int binding) const {
    return std::ranges::find(bindings, binding, &Binding::updates) != bindings.end();
  }
  Extents largest_sizes() const {
    Extents sizes;
    for (const Symbol& symbol : symbols) sizes.push_back(symbol.most);
    return sizes;
  }
  Extents smallest_sizes() const {
    return map_to_vector(symbols, [](const Symbol& symbol) { return symbol.least; });
  }
};

/// How often each value is read on the way to an output; 0 for dead work.
std::vector<int> count_uses(const Program& program);
/// For each value, whether such a primitive follows from it with no library call between them.
std::vector<bool> find_values_before(Primitive primitive, const Program& program);
/// Whether a kernel does best to spell out this axis, with a load or a store for each index. Such an axis has a few
/// indices and whole vectors inside it, as that along which attention repeats its keys for a group of heads.
bool is_short_axis(const Shape& shape, int axis);
/// If the concat is of a value's second half and then its first: that value.
std::optional<ValueId> swapped_value(const std::vector<Instruction>& instructions, const Instruction& concat);

}  // namespace normrun
