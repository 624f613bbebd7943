#include "torch/stable_abi.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "torch/regions.hpp"

namespace normrun::torch {
namespace {

SharedLibrary loaded_library(const std::string& file) {
  if (!SharedLibrary::is_loaded(file)) fail("PyTorch", "the process has not loaded {}", file);
  return SharedLibrary::open("PyTorch 2.10 or later", file).value();
}

}  // namespace

const StableAbi& StableAbi::get() {
  static const StableAbi loaded = [] {
    StableAbi abi(loaded_library("libtorch_cpu.so"));
    abi.load(abi.open_for_definitions, "aoti_torch_library_init_fragment");
    abi.load(abi.open_for_kernels, "aoti_torch_library_init_impl");
    abi.load(abi.define, "aoti_torch_library_def");
    abi.load(abi.implement, "torch_library_impl");
    abi.load(abi.string_data, "torch_string_c_str");
    abi.load(abi.delete_string, "torch_delete_string");
    abi.load(abi.new_list, "torch_new_list_reserve_size");
    abi.load(abi.list_size, "torch_list_size");
    abi.load(abi.list_item, "torch_list_get_item");
    abi.load(abi.list_append, "torch_list_push_back");
    abi.load(abi.delete_list, "torch_delete_list");
    abi.load(abi.data, "aoti_torch_get_data_ptr");
    abi.load(abi.rank, "aoti_torch_get_dim");
    abi.load(abi.shape, "aoti_torch_get_sizes");
    abi.load(abi.strides, "aoti_torch_get_strides");
    abi.load(abi.dtype, "aoti_torch_get_dtype");
    abi.load(abi.device_type, "aoti_torch_get_device_type");
    abi.load(abi.device_index, "aoti_torch_get_device_index");
    abi.load(abi.empty_strided, "aoti_torch_empty_strided");
    abi.load(abi.delete_tensor, "aoti_torch_delete_tensor_object");
    const auto constant = [&](const std::string& name) { return abi.library_.get<std::int32_t()>(name.c_str())(); };
    for (const DType own : region_dtypes)
      abi.dtype_codes[own] = constant(fmt::format("aoti_torch_dtype_{}", name_of(own)));
    abi.cpu = constant("aoti_torch_device_type_cpu");
    abi.cuda = constant("aoti_torch_device_type_cuda");
    return abi;
  }();
  return loaded;
}

void* StableAbi::current_stream(std::int32_t gpu) {
  static const auto function =
      loaded_library("libtorch_cuda.so").get<Status(std::int32_t, void**)>("aoti_torch_get_current_cuda_stream");
  return ask<void*>(function, gpu);
}

void check(Status status, const char* action) {
  if (status != 0) fail("PyTorch", "it failed to {}", action);
}

}  // namespace normrun::torch
