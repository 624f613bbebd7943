#pragma once

#include <map>
#include <set>

#include "base/field.hpp"
#include "base/size.hpp"

namespace normrun::cudnn {

/// A number, or the 8 hexadecimal digits of a float32.
double read_number(const Field& field);

/// The tensors of a frontend graph. A reference is a name or a uid.
class Tensors {
 public:
  explicit Tensors(const Field& root);

  std::set<std::string> names() const;
  /// A name or, for a scalar whose value is known, a number.
  Json operand(const Field& reference) const;
  /// Empty where neither the file nor `infer` has given them.
  const Extents& dims(const Field& reference) const { return find(reference).dims; }
  /// Refuses a tensor that has none.
  const Extents& known_dims(const Field& reference) const;
  /// In our spelling.
  std::string dtype(const Field& reference) const;
  /// False where the file has no strides.
  bool is_contiguous(const Field& reference) const;
  /// It is an input or output in the order F8_128x4.
  bool is_reordered(const Field& reference) const;
  /// Before a graph is validated, its file has no sizes for what nodes produce.
  void infer(const Field& reference, const Extents& dims);

  void declare_input(const Field& reference, Json& document) const;
  void declare_produced(const Field& reference, Json& document) const;

  static std::string key_of(const Field& reference);

 private:
  struct Entry {
    Field field;
    std::string name;
    Extents dims;
  };

  const Entry& find(const Field& reference) const;
  /// In cuDNN's spelling; empty if nothing sets it.
  std::string type_of(const Entry& entry) const;
  Json bound_spec(const Entry& entry) const;

  std::optional<Field> context_;
  bool all_have_uids_;
  std::map<std::string, Entry> entries_;
};

}  // namespace normrun::cudnn
