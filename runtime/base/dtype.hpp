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
int bits_of(DType dtype);
/// Rounded up to a whole byte.
int bytes_of(DType dtype);
std::int64_t bytes_of(DType dtype, std::int64_t elements);
/// Several elements share a byte.
inline bool is_packed(DType dtype) { return bits_of(dtype) < 8; }
inline int elements_per_byte(DType dtype) { return is_packed(dtype) ? 8 / bits_of(dtype) : 1; }
/// A dtype of whole bytes that holds the same values.
DType unpacked(DType dtype);
/// int32 or int64, on which arithmetic is exact. int8 is a narrow format that results are rounded to.
bool is_integer(DType dtype);
bool is_boolean(DType dtype);
bool is_float(DType dtype);
/// Whether `dtype` is a carrier or `other` itself, and holds all values of `other`.
bool holds_exactly(DType dtype, DType other);

/// The relative and the absolute tolerance with which results are compared.
std::pair<double, double> default_tolerance(DType dtype);

/// The type in which arithmetic holds this dtype's values exactly: float32, float64 or int64.
DType carrier_of(DType dtype);

double load_element(DType dtype, const void* elements, std::int64_t index);
/// Rounds to nearest even; float8, float4 and integers saturate. float8_e8m0fnu rounds the magnitude up.
/// Threads may store different elements of one byte.
void store_element(DType dtype, void* elements, std::int64_t index, double value);
double round_to(DType dtype, double value);
/// What a drawn number means in `dtype`: a bool is true above 0, and an integer is rounded toward 0.
double drawn_as(DType dtype, double value);
void copy_element(DType dtype, void* to, std::int64_t to_index, const void* from, std::int64_t from_index);

/// The bits of an element of a packed dtype.
unsigned packed_code(DType dtype, double value);

}  // namespace normrun
