#pragma once

#include <map>
#include <tuple>

#include "program/program.hpp"

namespace normrun {

class Builder;

/// A tensor under construction. Its operators let ops be written as formulas.
class Value {
 public:
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  ValueId id() const { return id_; }
  Builder& builder() const { return *builder_; }
  Shape shape() const;
  int rank() const;
  DType dtype() const;
  /// Its number, if that is known now and it has one element.
  std::optional<double> literal() const;
  /// Gives it a word for generated code, unless it has one.
  Value named(const std::string& label) const;

 private:
  Builder* builder_;
  ValueId id_;
};

/// A value or a number.
struct Argument {
  Argument(Value given) : value(given) {}    // NOLINT(google-explicit-constructor)
  Argument(double given) : number(given) {}  // NOLINT(google-explicit-constructor)

  std::optional<Value> value;
  double number = 0;
};

/// Appends instructions to a program, folding constants and sharing common subexpressions as it goes.
class Builder {
 public:
  /// Without `share_across_nodes`, nodes keep their own copies of common work, so that they can run apart.
  Builder(Program& program, bool share_across_nodes);

  /// Sets the node and the precision of the arithmetic that follows.
  void begin_node(int node, DType precision);
  DType precision() const { return precision_; }
  int ranks() const { return program_.ranks; }
  void set_precision(DType precision) { precision_ = precision; }

  Value input(int binding);
  Value constant(const Number& number, const Shape& shape = {}, std::optional<DType> dtype = {});
  Value size(const Size& size);
  /// 0, 1, ..., count - 1.
  Value iota(const Size& count);
  /// `x` broadcast to `shape`.
  Value expand(Value x, const Shape& shape);
  Value pointwise(Pointwise function, std::vector<Value> operands);
  Value cast(Value x, DType dtype);
  Value reshape(Value x, const Shape& shape);
  Value transpose(Value x, const std::vector<int>& permutation);
  /// As `expand`, but a view that keeps the dtype.
  Value broadcast_to(Value x, const Shape& shape);
  Value slice(Value x, int axis, std::int64_t start, const Size& length, std::int64_t step = 1);
  Value concat(std::vector<Value> parts, int axis);
  Value gather(Value x, Value indices, int axis);
  Value scatter(Value x, Value indices, Value values, bool has_unique_indices);
  Value scatter_add(Value x, Value indices, Value values);
  Value random(const Shape& shape, Value seed, Value offset, double threshold);
  Value uniform(const Shape& shape, Value seed, Value offset);
  Value reduce(Reduction reduction, Value x, std::vector<int> axes, bool batch_invariant);
  Value matmul(Value a, Value b, const Shape& shape);
  Value collective(Collective collective, Value x);
  /// Adds an instruction as it is, unless the program already has its like.
  Value add(Instruction instruction);
  /// Marks `x`, and all that it comes from element by element.
  void mark_parameter(Value x);
  /// Marks the reduction behind a norm's inverse deviation as `in_any_layout`.
  void mark_row_norm(Value statistic);

  const std::vector<Instruction>& instructions() const { return program_.instructions; }
  Instruction& operator[](ValueId id) { return program_.instructions[id]; }
  /// The sizes at the top of each symbol's range.
  Extents extents(const Shape& shape) const { return evaluate(shape, sizes_); }
  bool is_empty(const Shape& shape) const { return element_count(extents(shape)) == 0; }

 private:
  using Key = std::tuple<Primitive, DType, Shape, std::vector<ValueId>, Pointwise, Reduction, std::vector<int>,
                         std::int64_t, std::int64_t, decltype(Number().bits()), Size, int, int>;

  /// `x`, ready for arithmetic in the precision: cast if one of the two is an integer and the other is not.
  Value as_operand(Value x);
  /// Casts the values to the dtype in which they meet: their own if they agree, or else the precision.
  void unify(std::vector<Value>& values);

  Program& program_;
  Extents sizes_;
  bool share_across_nodes_;
  int node_ = -1;
  DType precision_ = DType::float32;
  std::map<Key, ValueId> known_;
};

/// Does the arithmetic of its lifetime in another precision.
class InPrecision {
 public:
  InPrecision(Builder& builder, DType precision) : builder_(builder), before_(builder.precision()) {
    builder.set_precision(precision);
  }
  InPrecision(const InPrecision&) = delete;
  InPrecision& operator=(const InPrecision&) = delete;
  ~InPrecision() { builder_.set_precision(before_); }

 private:
  Builder& builder_;
  DType before_;
};

/// NumPy's rule, or nothing if the shapes do not fit.
std::optional<Shape> broadcast(const Shape& left, const Shape& right);
/// `shape` with 1 on `axes`.
Shape reduced_shape(Shape shape, const std::vector<int>& axes);
Size extent_of(const Shape& shape, const std::vector<int>& axes);

/// At least one argument must be a value.
Value call(Pointwise function, std::initializer_list<Argument> arguments);

inline Value operator+(const Argument& a, const Argument& b) { return call(Pointwise::add, {a, b}); }
inline Value operator-(const Argument& a, const Argument& b) { return call(Pointwise::sub, {a, b}); }
inline Value operator*(const Argument& a, const Argument& b) { return call(Pointwise::mul, {a, b}); }
inline Value operator/(const Argument& a, const Argument& b) { return call(Pointwise::div, {a, b}); }
inline Value operator>(const Argument& a, const Argument& b) { return call(Pointwise::gt, {a, b}); }
inline Value operator>=(const Argument& a, const Argument& b) { return call(Pointwise::ge, {a, b}); }
inline Value operator<(const Argument& a, const Argument& b) { return b > a; }
inline Value operator<=(const Argument& a, const Argument& b) { return b >= a; }
inline Value minimum(const Argument& a, const Argument& b) { return call(Pointwise::min, {a, b}); }
inline Value maximum(const Argument& a, const Argument& b) { return call(Pointwise::max, {a, b}); }
inline Value where(Value condition, const Argument& a, const Argument& b) {
  return call(Pointwise::where, {condition, a, b});
}
/// a / b, rounded correctly on every device.
Value exact_quotient(const Argument& a, const Argument& b);
inline Value rsqrt(Value x) { return call(Pointwise::rsqrt, {x}); }
inline Value sigmoid(Value x) { return call(Pointwise::sigmoid, {x}); }

inline Value reshape(Value x, const Shape& shape) { return x.builder().reshape(x, shape); }
inline Value reduce(Reduction reduction, Value x, const std::vector<int>& axes, bool batch_invariant = false) {
  return x.builder().reduce(reduction, x, axes, batch_invariant);
}
inline Value sum(Value x, const std::vector<int>& axes) { return reduce(Reduction::sum, x, axes); }
/// The number of elements that a reduction of `x` over `axes` takes into each result.
inline Value count_along(Value x, const std::vector<int>& axes) { return x.builder().size(extent_of(x.shape(), axes)); }

}  // namespace normrun
