#pragma once

#include "base/field.hpp"

/// JSON has no infinity and no NaN, so graphs spell them {"number": "inf"}, "-inf" and "nan".
namespace normrun {

Json number_to_json(double number);
double read_number(const Field& field);

}  // namespace normrun
