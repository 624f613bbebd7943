// The path of every call after the first with such arrays. In Python it would take longer than the launch.

#include "calls.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <normrun/plan.hpp>
#include <set>

namespace normrun::python {
namespace {

namespace nb = nanobind;
using SymbolSizes = std::map<std::string, std::int64_t>;
/// Each is a name, and the function that makes an array for it.
using Allocators = std::vector<std::pair<nb::str, nb::object>>;

/// A plan's run on arrays of given layouts.
class ArrayCall {
 public:
  /// `given` names the inputs that each run brings, in its order; `fixed` has the addresses of the others.
  /// The last of the allocators is for the workspace, if the plan has one.
  ArrayCall(Plan plan, SymbolSizes sizes, const std::vector<std::string>& given,
            std::map<std::string, std::uintptr_t> fixed, Allocators allocators, nb::object address, nb::object stream,
            nb::object finish)
      : plan_(std::move(plan)),
        sizes_(std::move(sizes)),
        fixed_(std::move(fixed)),
        allocators_(std::move(allocators)),
        address_(std::move(address)),
        stream_(std::move(stream)),
        finish_(std::move(finish)),
        has_workspace_(plan_.workspace_bytes() != 0),
        waits_(!plan_.device().starts_with("cuda")) {
    for (const std::string& name : given) inputs_.emplace_back(plan_.slot(name), plan_.tensor(plan_.slot(name)).host);
    for (std::size_t index = has_workspace_ ? 1 : 0; index < allocators_.size(); ++index)
      outputs_.push_back(plan_.slot(allocators_[outputs_.size()].first.c_str()));
    idle_.push_back(make_executor());
    find_spans();
  }
  ArrayCall(const ArrayCall&) = delete;
  ArrayCall& operator=(const ArrayCall&) = delete;

  /// Whether the bytes that an updated input spans hold another input too. Only its elements can tell for sure.
  bool may_overlap(const std::vector<nb::object>& values) const {
    const auto start = [&](const Span& span) {
      return span.given >= 0 ? nb::cast<std::uintptr_t>(values[span.given]) : span.address;
    };
    for (const Span& written : spans_) {
      if (!written.is_updated) break;
      const auto meets = [&, first = start(written)](const Span& other) {
        return &other != &written && first < start(other) + other.bytes && start(other) < first + written.bytes;
      };
      if (std::ranges::any_of(spans_, meets)) return true;
    }
    return false;
  }

  /// `values` has the address or the number of each input.
  nb::object run(const std::vector<nb::object>& values, const nb::dict& inputs) {
    // A run takes an executor for itself, so that threads can share the call.
    if (idle_.empty()) idle_.push_back(make_executor());
    Executor executor = std::move(idle_.back());
    idle_.pop_back();
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      const auto [slot, is_host] = inputs_[index];
      is_host ? executor.set(slot, nb::cast<double>(values[index])) : executor.bind(slot, as_pointer(values[index]));
    }
    nb::dict results;
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const nb::object array = allocators_[index].second();
      results[allocators_[index].first] = array;
      executor.bind(outputs_[index], as_pointer(address_(array)));
    }
    const nb::object workspace = has_workspace_ ? allocators_.back().second() : nb::none();
    execute(executor, as_pointer(stream_()), has_workspace_ ? as_pointer(address_(workspace)) : nullptr);
    idle_.push_back(std::move(executor));
    return finish_.is_none() ? results : finish_(results, inputs);
  }

 private:
  /// An input's bytes. It is one of those given at each run, or else has a fixed address.
  struct Span {
    int given;
    std::uintptr_t address;
    std::uintptr_t bytes;
    bool is_updated;
  };

  void find_spans() {
    std::set<Slot> updated;
    for (const Slot slot : plan_.outputs()) updated.insert(plan_.tensor(slot).updates.value_or(slot));
    const auto add = [&](Slot slot, int given, std::uintptr_t address) {
      const TensorInfo info = idle_.back().tensor(slot);
      if (!info.host)
        spans_.push_back({given, address, static_cast<std::uintptr_t>(info.bytes), updated.contains(slot)});
    };
    for (std::size_t index = 0; index < inputs_.size(); ++index) add(inputs_[index].first, static_cast<int>(index), 0);
    for (const auto& [name, address] : fixed_) add(plan_.slot(name), -1, address);
    std::stable_partition(spans_.begin(), spans_.end(), [](const Span& span) { return span.is_updated; });
  }

  static void* as_pointer(nb::handle number) { return std::bit_cast<void*>(nb::cast<std::uintptr_t>(number)); }

  Executor make_executor() const {
    Executor executor(plan_, Workspace::given_by_caller);
    for (const auto& [symbol, size] : sizes_) executor.resize(symbol, size);
    for (const auto& [name, address] : fixed_) executor.bind(name, std::bit_cast<void*>(address));
    return executor;
  }

  void execute(Executor& executor, void* stream, void* workspace) const {
    std::optional<nb::gil_scoped_release> unlocked;
    if (waits_) unlocked.emplace();
    executor.execute(stream, workspace);
  }

  Plan plan_;
  SymbolSizes sizes_;
  std::map<std::string, std::uintptr_t> fixed_;
  Allocators allocators_;
  nb::object address_;
  nb::object stream_;
  nb::object finish_;
  bool has_workspace_;
  bool waits_;
  std::vector<std::pair<Slot, bool>> inputs_;
  std::vector<Slot> outputs_;
  /// The updated ones first.
  std::vector<Span> spans_;
  std::vector<Executor> idle_;
};

/// A plan's calls, by the layouts of their inputs.
class CallTable {
 public:
  /// For each type, `readers` has the function that gives a value's address or number, then those that tell its layout.
  explicit CallTable(nb::dict readers) : readers_(std::move(readers)) {}

  /// None if no call has been added for such inputs, or if they may overlap and are not known to be `apart`.
  nb::object run(const nb::dict& inputs, bool apart) {
    std::vector<nb::object> values;
    const nb::object found = calls_.get(key_of(inputs, values), nb::none());
    if (found.is_none()) return nb::none();
    auto& call = nb::cast<ArrayCall&>(found);
    return apart || !call.may_overlap(values) ? call.run(values, inputs) : nb::none();
  }

  nb::object add_and_run(const nb::dict& inputs, const nb::object& call) {
    constexpr std::size_t most_calls = 256;
    if (calls_.size() >= most_calls) calls_.clear();
    std::vector<nb::object> values;
    calls_[key_of(inputs, values)] = call;
    return nb::cast<ArrayCall&>(call).run(values, inputs);
  }

 private:
  nb::object key_of(const nb::dict& inputs, std::vector<nb::object>& values) const {
    constexpr int widest_element = 8;
    values.reserve(inputs.size());
    nb::list key;
    for (const auto& [name, value] : inputs) {
      const nb::object readers = readers_.get(value.type(), nb::none());
      if (readers.is_none()) return nb::none();
      key.append(name);
      const auto functions = nb::borrow<nb::tuple>(readers);
      values.push_back(functions[0](value));
      if (functions.size() > 1) key.append(nb::cast<std::uintptr_t>(values.back()) % widest_element);
      for (std::size_t index = 1; index < functions.size(); ++index) key.append(functions[index](value));
    }
    return nb::tuple(key);
  }

  nb::dict readers_;
  nb::dict calls_;
};

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<ArrayCall>(module, "Call")
      .def(nb::init<Plan, SymbolSizes, const std::vector<std::string>&, std::map<std::string, std::uintptr_t>,
                    Allocators, nb::object, nb::object, nb::object>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<CallTable>(module, "CallTable")
      .def(nb::init<nb::dict>())
      .def("run", &CallTable::run)
      .def("add_and_run", &CallTable::add_and_run);
}

}  // namespace normrun::python
