// DLPack's C exchange interface, which reads an array's address and layout without a call into Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>

namespace normrun::python {

/// The start of DLPackExchangeAPI, as it is in every version 1.x.
struct ExchangeInterface {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*view)(void* object, nanobind::dlpack::dltensor* result);
};

struct ExchangedArray {
  std::uintptr_t address;
  /// Equal for arrays of one device, dtype, shape and strides.
  nanobind::bytes layout;
};

inline bool is_exchange_interface(nanobind::handle object) {
  if (PyCapsule_IsValid(object.ptr(), "dlpack_exchange_api") == 0) return false;
  const auto* interface = static_cast<const ExchangeInterface*>(nanobind::borrow<nanobind::capsule>(object).data());
  return interface->major_version == 1 && interface->view != nullptr;
}

/// Nothing for an array that DLPack cannot express, or whose rank no graph has.
inline std::optional<ExchangedArray> read_exchanged(const nanobind::capsule& interface, nanobind::handle object) {
  constexpr int most_axes = 8;
  nanobind::dlpack::dltensor array;
  if (static_cast<const ExchangeInterface*>(interface.data())->view(object.ptr(), &array) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (array.ndim > most_axes) return std::nullopt;
  std::array<std::int64_t, 2 + 2 * most_axes> layout{std::bit_cast<std::int64_t>(array.device),
                                                     std::bit_cast<std::uint32_t>(array.dtype)};
  std::int64_t* end = std::copy_n(array.shape, array.ndim, layout.data() + 2);
  end = std::copy_n(array.strides, array.ndim, end);
  return ExchangedArray{std::bit_cast<std::uintptr_t>(array.data) + array.byte_offset,
                        nanobind::bytes(layout.data(), (end - layout.data()) * sizeof(std::int64_t))};
}

}  // namespace normrun::python
