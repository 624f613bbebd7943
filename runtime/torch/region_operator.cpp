#include "torch/region_operator.hpp"

#include <bit>
#include <mutex>

#include "base/algorithms.hpp"
#include "torch/regions.hpp"
#include "torch/stable_abi.hpp"

namespace normrun::torch {
namespace {

/// One call of the operator. It owns the arguments that were on the stack.
class OperatorCall final : RegionCaller {
 public:
  explicit OperatorCall(const StackValue* stack)
      : handle_(std::bit_cast<void*>(stack[0]), abi_.delete_string),
        tensors_(
            map_to_vector(take_list(stack[1]),
                          [&](StackValue tensor) { return Owned(std::bit_cast<void*>(tensor), abi_.delete_tensor); })),
        sizes_(map_to_vector(take_list(stack[2]),
                             [](StackValue size) { return static_cast<double>(std::bit_cast<std::int64_t>(size)); })) {}

  std::vector<Owned> results() && {
    const auto views = map_to_vector(tensors_, [&](const Owned& tensor) { return view_of(tensor.get()); });
    run_region(ask<const char*>(abi_.string_data, handle_.get()), views, sizes_, *this);
    return std::move(results_);
  }

 private:
  std::vector<StackValue> take_list(StackValue value) const {
    const Owned list(std::bit_cast<void*>(value), abi_.delete_list);
    std::vector<StackValue> items(ask<std::size_t>(abi_.list_size, list.get()));
    for (std::size_t index = 0; index < items.size(); ++index)
      items[index] = ask<StackValue>(abi_.list_item, list.get(), index);
    return items;
  }

  TensorView view_of(void* tensor) const {
    const auto rank = static_cast<std::size_t>(ask<std::int64_t>(abi_.rank, tensor));
    const auto dtype = std::ranges::find(abi_.dtype_codes, ask<std::int32_t>(abi_.dtype, tensor),
                                         &decltype(abi_.dtype_codes)::value_type::second);
    const auto kind = ask<std::int32_t>(abi_.device_type, tensor);
    const DeviceNumber off_gpu = kind == abi_.cpu ? host : other_device;
    return {ask<void*>(abi_.data, tensor),
            {ask<std::int64_t*>(abi_.shape, tensor), rank},
            {ask<std::int64_t*>(abi_.strides, tensor), rank},
            dtype != abi_.dtype_codes.end() ? std::optional(dtype->first) : std::nullopt,
            kind == abi_.cuda ? ask<std::int32_t>(abi_.device_index, tensor) : off_gpu};
  }

  void* allocate(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides, DType dtype,
                 DeviceNumber device, bool is_result) override {
    void* tensor = nullptr;
    check(abi_.empty_strided(std::ssize(shape), shape.data(), strides.data(), abi_.dtype_codes.at(dtype),
                             device == host ? abi_.cpu : abi_.cuda, device, &tensor),
          "allocate a tensor, and may be out of memory");
    (is_result ? results_ : tensors_).emplace_back(tensor, abi_.delete_tensor);
    return ask<void*>(abi_.data, tensor);
  }

  void run(const Function::Call& call, std::span<const void* const> memory, void* workspace,
           DeviceNumber device) override {
    call.run(memory, device == host ? nullptr : StableAbi::current_stream(device), workspace);
  }

  const StableAbi& abi_ = StableAbi::get();
  Owned handle_;
  /// The inputs, and then any workspace.
  std::vector<Owned> tensors_;
  std::vector<double> sizes_;
  std::vector<Owned> results_;
};

void call_for_list(StackValue* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  const StableAbi& abi = StableAbi::get();
  std::vector<Owned> results = OperatorCall(stack).results();
  void* const list = ask<void*>(abi.new_list, results.size());
  for (Owned& result : results)
    check(abi.list_append(list, std::bit_cast<StackValue>(result.release())), "return a result");
  stack[0] = std::bit_cast<StackValue>(list);
}

void call_for_tensor(StackValue* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  stack[0] = std::bit_cast<StackValue>(OperatorCall(stack).results().at(0).release());
}

}  // namespace

void define_region_operator() {
  static std::once_flag once;
  std::call_once(once, [] {
    const StableAbi& abi = StableAbi::get();
    void* const library = ask<void*>(abi.open_for_definitions, "normrun", "normrun", 0);
    for (const char* schema : region_schemas) check(abi.define(library, schema), "define normrun::region");
  });
}

void implement_region_operator() {
  static std::once_flag once;
  std::call_once(once, [] {
    const StableAbi& abi = StableAbi::get();
    void* const library = ask<void*>(abi.open_for_kernels, "normrun", "CompositeExplicitAutograd", "normrun", 0);
    for (const auto& [name, kernel] : {std::pair("region", &call_for_list), {"region.single", &call_for_tensor}})
      check(abi.implement(library, name, kernel, StableAbi::version), "register normrun::region");
  });
}

}  // namespace normrun::torch
