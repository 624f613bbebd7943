// What an optimizer's two passes have in common. Both queue their work on the lists' stream, and never wait for it.
#pragma once

#include <mutex>

#include "optim/for_each.hpp"

namespace normrun::optim {

constexpr std::int64_t spare_bytes = 32 << 10;

/// Flat tensors on one device. Entries at one place of the lists belong to one parameter.
struct TensorLists {
  std::string device;
  void* stream = nullptr;
  /// `spare_bytes` of the device's memory, which a pass may fill with anything.
  void* spare = nullptr;
  DType dtype = DType::float32;
  std::vector<std::int64_t> lengths;
  /// The addresses, by role: "param", "grad", and the states "exp_avg", "exp_avg_sq", "max_exp_avg_sq" and "momentum".
  /// AdamW also has "step", a float32 scalar for each parameter.
  std::map<std::string, std::vector<const void*>> tensors;

  const void* address(const std::string& role, int index, std::int64_t element = 0) const;
};

/// A longer tensor is cut into pieces, so that indices have 32 bits.
constexpr std::int64_t longest_piece = 1 << 30;
/// Float64 values of different parameters lie a multiple of this apart, which keeps their addresses aligned.
constexpr std::int64_t scratch_pitch = 2;

/// The process's plans for lists of one device and dtype. One thread at a time has them.
class ListPlans {
 public:
  explicit ListPlans(const TensorLists& lists);

  /// Makes the plan on first need, and begins a run of it. `form` tells apart all graphs that `write` may give.
  ForEach& begin(const std::string& form, const std::function<void(SetWriter&)>& write, int sets,
                 std::int64_t most_length, DType precision);

 private:
  const TensorLists& lists_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace normrun::optim
