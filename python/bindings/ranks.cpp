#include "ranks.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "base/dtype.hpp"
#include "dlpack_exchange.hpp"

namespace normrun::python {
namespace {

class PythonRanks final : public Ranks {
 public:
  PythonRanks(nanobind::handle exchange, std::string group, int count, int gpu)
      : exchange_(exchange), group_(std::move(group)), count_(count), gpu_(gpu) {}

  int count() const override { return count_; }

  /// The plan has one stream, which is the one that Python's library queues its work on.
  void exchange(Collective collective, DType dtype, const void* from, void* to, std::int64_t elements,
                void* /*stream*/) const override {
    const nanobind::gil_scoped_acquire locked;
    const bool gathers = collective == Collective::gather;
    exchange_(group_, gathers, array_at(const_cast<void*>(from), dtype, elements),
              array_at(to, dtype, elements * (gathers ? count_ : 1)));
  }

 private:
  nanobind::object array_at(void* data, DType dtype, std::size_t elements) const {
    const int kind = gpu_ < 0 ? nanobind::device::cpu::value : nanobind::device::cuda::value;
    return nanobind::ndarray<nanobind::array_api>(data, {elements}, {}, {}, dlpack_types().at(name_of(dtype)), kind,
                                                  std::max(gpu_, 0))
        .cast(nanobind::rv_policy::reference);
  }

  nanobind::handle exchange_;
  std::string group_;
  int count_;
  int gpu_;
};

}  // namespace

std::shared_ptr<const Ranks> ranks_through(nanobind::callable exchange, std::string group, int count, int gpu) {
  return std::make_shared<PythonRanks>(exchange.release(), std::move(group), count, gpu);
}

}  // namespace normrun::python
