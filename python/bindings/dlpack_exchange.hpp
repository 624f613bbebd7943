// DLPack's C exchange interface, which reads an array's address and layout without a call into Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace normrun::python {

/// DLPackExchangeAPI, as it is in every version 1.x.
struct ExchangeInterface {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*view)(void* object, nanobind::dlpack::dltensor* result);
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

/// The dtypes of arrays. Those of a graph that are narrower than a byte come in bytes.
inline const std::map<std::string, nanobind::dlpack::dtype>& dlpack_types() {
  static const std::map<std::string, nanobind::dlpack::dtype> types{{"float16", {2, 16, 1}},
                                                                    {"bfloat16", {4, 16, 1}},
                                                                    {"float32", {2, 32, 1}},
                                                                    {"float64", {2, 64, 1}},
                                                                    {"float8_e4m3fn", {10, 8, 1}},
                                                                    {"float8_e5m2", {12, 8, 1}},
                                                                    {"float8_e8m0fnu", {14, 8, 1}},
                                                                    {"float4_e2m1fn_x2", {17, 4, 2}},
                                                                    {"bool", {6, 8, 1}},
                                                                    {"uint8", {1, 8, 1}},
                                                                    {"int8", {0, 8, 1}},
                                                                    {"int32", {0, 32, 1}},
                                                                    {"int64", {0, 64, 1}}};
  return types;
}

inline bool is_exchange_interface(nanobind::handle object) {
  if (PyCapsule_IsValid(object.ptr(), "dlpack_exchange_api") == 0) return false;
  const auto* interface = static_cast<const ExchangeInterface*>(nanobind::borrow<nanobind::capsule>(object).data());
  return interface->major_version == 1 && interface->view != nullptr;
}

/// Gives the array's address, and appends words that are equal for arrays of one device, dtype, shape and strides.
/// Nothing for an array that DLPack cannot express.
inline std::optional<std::uintptr_t> read_exchanged(nanobind::handle interface, nanobind::handle object,
                                                    std::vector<std::int64_t>& layout) {
  nanobind::dlpack::dltensor array;
  const auto* functions = static_cast<const ExchangeInterface*>(nanobind::borrow<nanobind::capsule>(interface).data());
  if (functions->view(object.ptr(), &array) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  layout.insert(layout.end(),
                {std::bit_cast<std::int64_t>(array.device), std::bit_cast<std::uint32_t>(array.dtype), array.ndim});
  layout.insert(layout.end(), array.shape, array.shape + array.ndim);
  layout.insert(layout.end(), array.strides, array.strides + array.ndim);
  return std::bit_cast<std::uintptr_t>(array.data) + array.byte_offset;
}

}  // namespace normrun::python
