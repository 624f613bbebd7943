// The part of LibTorch's stable C interface that normrun calls. It is found at run time, so that one binary serves
// every PyTorch from 2.10 on, and builds without PyTorch's headers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <normrun/dtype.hpp>

#include "base/shared_library.hpp"

namespace normrun::torch {

/// 0 means success.
using Status = std::int32_t;
/// An argument or a result on an operator's stack: a number, or the handle of a tensor, a list or a string.
using StackValue = std::uint64_t;
using BoxedKernel = void (*)(StackValue* stack, std::uint64_t arguments, std::uint64_t results);

/// A handle, with the function that releases it.
using Owned = std::unique_ptr<void, Status (*)(void*)>;

class StableAbi {
 public:
  /// The release whose conventions for the stack we follow.
  static constexpr std::uint64_t version = std::uint64_t{2} << 56 | std::uint64_t{10} << 48;

  /// Throws unless the process has loaded LibTorch.
  static const StableAbi& get();

  /// PyTorch's current stream on that GPU.
  static void* current_stream(std::int32_t gpu);

 private:
  explicit StableAbi(SharedLibrary library) : library_(std::move(library)) {}

  template <class... Arguments>
  using Import = Status (*)(Arguments...);
  template <class Pointer>
  void load(Pointer& pointer, const char* name) const {
    pointer = library_.get<std::remove_pointer_t<Pointer>>(name);
  }

  SharedLibrary library_;

 public:
  Import<const char*, const char*, std::uint32_t, void**> open_for_definitions{};
  Import<const char*, const char*, const char*, std::uint32_t, void**> open_for_kernels{};
  Import<void*, const char*> define{};
  Import<void*, const char*, BoxedKernel, std::uint64_t> implement{};

  Import<void*, const char**> string_data{};
  Import<void*> delete_string{};

  Import<std::size_t, void**> new_list{};
  Import<void*, std::size_t*> list_size{};
  Import<void*, std::size_t, StackValue*> list_item{};
  Import<void*, StackValue> list_append{};
  Import<void*> delete_list{};

  Import<void*, void**> data{};
  Import<void*, std::int64_t*> rank{};
  Import<void*, std::int64_t**> shape{};
  Import<void*, std::int64_t**> strides{};
  Import<void*, std::int32_t*> dtype{};
  Import<void*, std::int32_t*> device_type{};
  Import<void*, std::int32_t*> device_index{};
  Import<std::int64_t, const std::int64_t*, const std::int64_t*, std::int32_t, std::int32_t, std::int32_t, void**>
      empty_strided{};
  Import<void*> delete_tensor{};

  /// PyTorch's codes for the dtypes of regions, and for the two kinds of device.
  std::map<DType, std::int32_t> dtype_codes;
  std::int32_t cpu = 0;
  std::int32_t cuda = 0;
};

/// Throws if a call of the interface failed. LibTorch has then printed the cause.
void check(Status status, const char* action);

/// Calls a function that writes its result through its last argument.
template <class Result, class... Parameters, class... Arguments>
Result ask(Status (*function)(Parameters...), Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result), "read an argument");
  return result;
}

}  // namespace normrun::torch
