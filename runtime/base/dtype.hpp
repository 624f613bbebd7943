#pragma once

#include <cstddef>
#include <cstdint>
#include <normrun/dtype.hpp>
#include <optional>
#include <string>
#include <vector>

namespace normrun {

std::string name_of(DType dtype);
std::vector<std::string> dtype_names();
/// Takes any letter case and the common short spellings.
std::optional<DType> find_dtype(std::string_view spelling);
int bytes_of(DType dtype);
bool is_integer(DType dtype);
bool is_float(DType dtype);

/// The relative and the absolute tolerance with which results are compared.
std::pair<double, double> default_tolerance(DType dtype);

/// The type in which arithmetic holds this dtype's values exactly: float32 or float64.
DType carrier_of(DType dtype);

double load_element(DType dtype, const void* elements, std::int64_t index);
/// Rounds to nearest even; float8 and integers saturate.
void store_element(DType dtype, void* elements, std::int64_t index, double value);
double round_to(DType dtype, double value);

}  // namespace normrun
