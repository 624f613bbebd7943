#pragma once

#include "base/field.hpp"
#include "base/number.hpp"

/// JSON has no infinity and no NaN, so graphs spell them {"number": "inf"}, "-inf" and "nan".
namespace normrun {

Json number_to_json(const Number& number);
/// `number` must be one of JSON's own numbers.
Number number_from_json(const Json& number);
Number read_number(const Field& field);

}  // namespace normrun
