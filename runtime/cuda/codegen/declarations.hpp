#pragma once

#include <functional>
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
  std::string host_scalar(int binding, DType dtype, const std::string& word);
  std::string size_argument(const Size& size);
  std::string index(const Size& size);

  /// Whether code is asked only about the slab in hand, whose indices may be in registers, or about later ones too.
  enum class Slabs { current, any };
  /// Says how the index of a lookup is read for the current slab.
  void define_index(const Guard& lookup, const std::string& expression) { indices_[place_of(lookup)] = expression; }
  bool has_index(const Guard& lookup) const { return indices_.contains(place_of(lookup)); }
  std::string table_of(const Guard& lookup);
  /// Names the bits that tell which of a lookup's rivals hold. Nothing if they already have a name.
  std::optional<std::string> name_last_mentions(const Guard& lookup);
  static Access place_of(const Guard& lookup) { return {lookup.table, lookup.strides, lookup.offsets}; }

  /// The offset in the tensor of the element at the kernel's `at`.
  std::string offset(const Access& access, Slabs slabs = Slabs::current);
  /// The condition under which the access happens; empty if it always does.
  std::string condition(const Access& access, Slabs slabs = Slabs::current);
  /// The `Place` of a load's element. `pointer_of` declares the tensor of each of its accesses.
  std::string place(const Term& load, Slabs slabs, const std::function<std::string(const Access&)>& pointer_of);
  /// The condition under which a thread stores the element at `at`; empty if it always does. Of the threads that hold
  /// one element, it picks the one at index 0 of the other axes.
  std::string store_condition(const Store& store, bool along_loop);
  std::string span(const Access& access);

  const std::vector<KernelArgument>& arguments() const { return arguments_; }
  const std::vector<std::string>& fields() const { return fields_; }

 private:
  std::string add(const KernelArgument& argument, const std::string& type, const std::string& name);
  std::string affine(const Shape& strides, const Shape& offsets);
  /// The number that a guard tests.
  std::string number_of(const Guard& guard, Slabs slabs);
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
  std::map<Access, std::string> indices_;
  std::map<std::pair<int, Size>, std::string> last_mentions_;
};

/// Leaves room for the steps that threads take past the end of the loop.
constexpr std::int64_t max_32_bit_index = INT32_MAX - (1 << 27);
bool needs_64_bit_index(const Region& region, SymbolValues largest);

/// The element type's name in the kernel headers.
std::string type_name(DType dtype);

}  // namespace normrun::cuda
