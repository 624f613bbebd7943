// The path of every call after the first with such arrays. In Python it would take longer than the launch.

#include "calls.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <normrun/function.hpp>
#include <set>

#include "backend/device.hpp"
#include "base/error.hpp"
#include "dlpack_exchange.hpp"

namespace normrun::python {
namespace {

namespace nb = nanobind;
/// For each output: its name; the name of the given array that it is written into, or else the function that gives an
/// array for it; the function that gives that array's address; and None, or what must be done with it after the run.
using Results = std::vector<std::tuple<nb::str, nb::object, nb::object, nb::object>>;
/// For each input of a run: an array's address, or the bits of a float64 or an int64.
using Values = std::vector<std::uintptr_t>;

/// A plan's run on arrays of given layouts.
class ArrayCall {
 public:
  /// `names` are those that the call was prepared for. Each run brings the first of them, and `fixed` has the addresses
  /// of the rest. `workspace` makes an array for a GPU's workspace, whose address `address` gives. `wait` is None, or
  /// is called before and after each run.
  ArrayCall(Function::Call call, const std::vector<std::string>& names, Values fixed, Results results,
            nb::object workspace, nb::object address, nb::object stream, nb::object wait)
      : call_(std::move(call)),
        fixed_(std::move(fixed)),
        results_(std::move(results)),
        workspace_(std::move(workspace)),
        address_(std::move(address)),
        stream_(std::move(stream)),
        wait_(std::move(wait)),
        runs_on_host_(!is_gpu(call_.plan().device())),
        has_workspace_(!runs_on_host_ && call_.plan().workspace_bytes() != 0) {
    const Plan& plan = call_.plan();
    std::set<Slot> written;
    for (const Slot slot : plan.outputs()) written.insert(plan.tensor(slot).updates.value_or(slot));
    for (const std::string& name : names) {
      const TensorInfo info = call_.tensor(name);
      if (!info.host)
        spans_.push_back({is_host_.size(), static_cast<std::uintptr_t>(info.bytes), written.contains(plan.slot(name))});
      is_host_.push_back(info.host);
    }
    std::stable_partition(spans_.begin(), spans_.end(), [](const Span& span) { return span.is_written; });
    for (const auto& result : results_)
      is_new_.push_back(std::ranges::count(call_.results(), std::get<0>(result).c_str(), &TensorInfo::name) != 0);
  }
  ArrayCall(const ArrayCall&) = delete;
  ArrayCall& operator=(const ArrayCall&) = delete;

  /// Whether the bytes that a written array spans hold another array too. Only its elements can tell for sure.
  bool may_overlap(const Values& values) const {
    const auto start = [&](const Span& span) { return value_at(values, span.argument); };
    for (const Span& written : spans_) {
      if (!written.is_written) break;
      const auto meets = [&, first = start(written)](const Span& other) {
        return &other != &written && first < start(other) + other.bytes && start(other) < first + written.bytes;
      };
      if (std::ranges::any_of(spans_, meets)) return true;
    }
    return false;
  }

  nb::object run(const Values& values, const nb::dict& inputs) {
    std::vector<const void*> memory;
    memory.reserve(is_host_.size() + results_.size());
    for (std::size_t index = 0; index < is_host_.size(); ++index)
      memory.push_back(is_host_[index] ? &values[index] : std::bit_cast<const void*>(value_at(values, index)));
    nb::dict results;
    for (std::size_t index = 0; index < results_.size(); ++index) {
      const auto& [name, origin, address, finish] = results_[index];
      const nb::object array = nb::isinstance<nb::str>(origin) ? nb::object(inputs[origin]) : origin();
      results[name] = array;
      if (is_new_[index]) memory.push_back(as_pointer(address(array)));
    }
    const nb::object workspace = has_workspace_ ? workspace_() : nb::none();
    if (!wait_.is_none()) wait_();
    execute(memory, as_pointer(stream_()), has_workspace_ ? as_pointer(address_(workspace)) : nullptr);
    if (!wait_.is_none()) wait_();
    for (const auto& [name, origin, address, finish] : results_) {
      if (finish.is_none()) continue;
      const nb::object finished = finish(results[name]);
      if (!finished.is_none()) results[name] = finished;
    }
    return results;
  }

 private:
  /// The bytes of one of the call's arrays.
  struct Span {
    std::size_t argument;
    std::uintptr_t bytes;
    bool is_written;
  };

  static void* as_pointer(nb::handle number) { return std::bit_cast<void*>(nb::cast<std::uintptr_t>(number)); }

  std::uintptr_t value_at(const Values& values, std::size_t argument) const {
    return argument < values.size() ? values[argument] : fixed_[argument - values.size()];
  }

  void execute(std::span<const void* const> memory, void* stream, void* workspace) const {
    std::optional<nb::gil_scoped_release> unlocked;
    if (runs_on_host_) unlocked.emplace();
    call_.run(memory, stream, workspace);
  }

  Function::Call call_;
  Values fixed_;
  Results results_;
  nb::object workspace_;
  nb::object address_;
  nb::object stream_;
  nb::object wait_;
  bool runs_on_host_;
  bool has_workspace_;
  /// By argument, and by output.
  std::vector<bool> is_host_;
  std::vector<bool> is_new_;
  /// The written ones first.
  std::vector<Span> spans_;
};

/// A plan's calls, by the layouts of their inputs.
class CallTable {
 public:
  /// For each type, `readers` has the function that gives an array's address, then those that tell its layout.
  /// The capsule of DLPack's exchange interface may stand first: it gives the address and the layout at once.
  explicit CallTable(nb::dict readers) : readers_(std::move(readers)) {}

  /// None if no call has been added for such inputs, or if they may overlap and are not known to be `apart`.
  nb::object run(const nb::dict& inputs, bool apart) {
    Values values;
    const nb::object found = calls_.get(key_of(inputs, values), nb::none());
    if (found.is_none()) return nb::none();
    auto& call = nb::cast<ArrayCall&>(found);
    return apart || !call.may_overlap(values) ? call.run(values, inputs) : nb::none();
  }

  nb::object add_and_run(const nb::dict& inputs, const nb::object& call) {
    constexpr std::size_t most_calls = 256;
    if (calls_.size() >= most_calls) calls_.clear();
    Values values;
    const nb::object key = key_of(inputs, values);
    if (key.is_none()) refuse("", "an array could not be read through DLPack");
    calls_[key] = call;
    return nb::cast<ArrayCall&>(call).run(values, inputs);
  }

 private:
  /// Arrays that are misaligned or have no memory must not pass for others of their layout.
  static std::int64_t address_class(std::uintptr_t address) {
    constexpr int widest_element = 8;
    return address == 0 ? widest_element : static_cast<std::int64_t>(address % widest_element);
  }

  nb::object key_of(const nb::dict& inputs, Values& values) const {
    constexpr std::size_t usual_words = 12;
    values.reserve(inputs.size());
    std::vector<std::int64_t> words;
    words.reserve(usual_words * inputs.size());
    nb::list key;
    for (const auto& [name, value] : inputs) {
      key.append(name);
      if (PyFloat_CheckExact(value.ptr())) {
        values.push_back(std::bit_cast<std::uintptr_t>(nb::cast<double>(value)));
        words.push_back(-1);
        continue;
      }
      if (std::int64_t integer = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, integer)) {
        values.push_back(integer);
        words.push_back(-2);
        continue;
      }
      const nb::object readers = readers_.get(value.type(), nb::none());
      if (readers.is_none()) return nb::none();
      const auto functions = nb::borrow<nb::tuple>(readers);
      const std::optional<std::uintptr_t> address = nb::isinstance<nb::capsule>(functions[0])
                                                        ? read_exchanged(functions[0], value, words)
                                                        : nb::cast<std::uintptr_t>(functions[0](value));
      if (!address) return nb::none();
      values.push_back(*address);
      words.push_back(address_class(*address));
      for (std::size_t index = 1; index < functions.size(); ++index) key.append(functions[index](value));
    }
    key.append(nb::bytes(words.data(), words.size() * sizeof(std::int64_t)));
    return nb::tuple(key);
  }

  nb::dict readers_;
  nb::dict calls_;
};

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<ArrayCall>(module, "Call")
      .def(nb::init<Function::Call, const std::vector<std::string>&, Values, Results, nb::object, nb::object,
                    nb::object, nb::object>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<CallTable>(module, "CallTable")
      .def(nb::init<nb::dict>())
      .def("run", &CallTable::run)
      .def("add_and_run", &CallTable::add_and_run);
  module.def("is_exchange_interface", is_exchange_interface);
}

}  // namespace normrun::python
