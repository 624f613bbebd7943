#pragma once

#include <cstdint>
#include <normrun/nodes.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace normrun {

/// `std::monostate` stands for an attribute that was left out and has no default.
using AttributeValue = std::variant<std::monostate, bool, std::int64_t, double, std::string, std::vector<Dim>>;

enum class AttributeType {
  flag,
  integer,
  count,  ///< 1 or more.
  bound,  ///< An integer or a symbol's name.
  number,
  any_number,  ///< Also an infinity or NaN, spelled as on a port.
  choice,
  dtype,  ///< One of `choices`, in any of its spellings.
  axes,
  shape,
};

struct AttributeSpec {
  std::string name;
  AttributeType type;
  AttributeValue fallback{};
  bool required = false;
  std::vector<std::string> choices{};
  /// The op was released without it. A graph that leaves it at its default keeps the hash that it had then.
  bool is_addition = false;
};

struct PortSpec {
  std::string name;
  bool required = true;
  std::optional<double> fallback{};
  /// In a file, any port takes a number. In the builder methods, a required port takes one only if this is set.
  bool takes_number = false;
  /// It is the op's only port, and takes one or more tensors.
  bool is_list = false;
};

/// What a node of one op may say. The reader, the builder methods, the schema and the op reference all come from it.
struct Signature {
  std::string name;
  std::string alias{};
  std::string summary;
  std::vector<PortSpec> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeSpec> attributes{};

  bool takes_list() const { return !inputs.empty() && inputs[0].is_list; }
};

}  // namespace normrun
