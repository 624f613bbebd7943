#include "optim/tensor_lists.hpp"

#include "base/dtype.hpp"

namespace normrun::optim {

const void* TensorLists::address(const std::string& role, int index, std::int64_t element) const {
  return static_cast<const std::byte*>(tensors.at(role).at(index)) + bytes_of(dtype, element);
}

ListPlans::ListPlans(const TensorLists& lists) : lists_(lists) {
  static std::mutex mutex;
  lock_ = std::unique_lock(mutex);
}

ForEach& ListPlans::begin(const std::string& form, const std::function<void(SetWriter&)>& write, int sets,
                          std::int64_t most_length, DType precision) {
  // A captured CUDA graph may use their kernels until the process ends.
  static auto& made = *new std::map<std::tuple<std::string, DType, std::string>, ForEach>;
  const auto key = std::tuple(lists_.device, lists_.dtype, form);
  ForEach& each = made.try_emplace(key, write, sets, most_length, precision, lists_.device).first->second;
  each.begin(lists_.stream, lists_.spare);
  return each;
}

}  // namespace normrun::optim
