#pragma once

#include <map>
#include <set>

#include "cuda/codegen/source.hpp"

namespace normrun::cuda {

/// A kernel's names and arguments, and the index arithmetic that is written with them.
class Declarations {
 public:
  Declarations(const Region& region, Naming naming) : region_(region), naming_(naming) {}

  /// The term's tensor or its role, as an identifier.
  std::string word_for(const Term& term) const;
  /// `word`, numbered if it is taken.
  std::string fresh_name(const std::string& word);

  /// Each returns the expression that reads the argument.
  std::string pointer(int buffer, DType dtype, bool writable, const std::string& word, int alignment);
  std::string host_scalar(int binding, const std::string& word);
  std::string size_argument(const Size& size);
  std::string index(const Size& size);

  /// The offset in the tensor of the element at the kernel's `at`.
  std::string offset(const Access& access);
  /// The condition under which the access happens; empty if it always does.
  std::string condition(const Access& access);
  /// A condition that picks one thread to write a tensor that varies only along `axes`: the one at index 0 of the other
  /// axes. Empty if no condition is needed.
  std::string is_first(AxisSet axes, bool along_loop);
  std::string span(const Access& access);

  const std::vector<KernelArgument>& arguments() const { return arguments_; }
  const std::vector<std::string>& fields() const { return fields_; }

 private:
  std::string add(const KernelArgument& argument, const std::string& type, const std::string& name);
  std::string affine(const Shape& strides, const Shape& offsets);
  /// The number that a guard tests.
  std::string number_of(const Guard& guard);
  /// The combined index along the axes `first` to `end` of one coordinate.
  std::string digit(const std::string& coordinate, const std::vector<int>& axes, int first, int end);
  std::vector<std::pair<std::string, std::vector<int>>> coordinates() const;

  const Region& region_;
  Naming naming_;
  std::set<std::string> local_names_;
  std::set<std::string> field_names_;
  std::vector<KernelArgument> arguments_;
  std::vector<std::string> fields_;
  std::map<Size, std::string> sizes_;
  std::map<int, std::string> tables_;
};

/// The element type's name in the kernel headers.
std::string type_name(DType dtype);

}  // namespace normrun::cuda
