// A function's tables: which plan serves which sizes and strides.
#include <bit>
#include <mutex>
#include <unordered_map>

#include "api/host_workspaces.hpp"
#include "api/specialize.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "ops/lower.hpp"

namespace normrun {
namespace {

/// Writes all that chooses a call into `key`. Each part carries its length, so no two lists of arrays have one key.
void write_key(std::string& key, std::span<const ArrayView> arrays, std::string_view device) {
  const auto append = [&key]<class Values>(const Values& values) {
    const std::size_t count = values.size();
    key.append(reinterpret_cast<const char*>(&count), sizeof count);
    key.append(reinterpret_cast<const char*>(values.data()), count * sizeof(typename Values::value_type));
  };
  key.clear();
  append(device);
  for (const ArrayView& array : arrays) {
    append(array.name);
    append(array.shape);
    append(array.strides);
  }
}

}  // namespace

class Function::State {
 public:
  State(Source source, int exact_sizes) : source_(std::move(source)), exact_sizes_(exact_sizes) {
    if (exact_sizes < 0) refuse("exact_sizes", "{} is negative", exact_sizes);
    check_options(source_.options);
    lower(*Internals::model_of(source_.graph), source_.options);
  }

  Call prepare(std::span<const ArrayView> arrays, std::string_view device) {
    thread_local std::string key;
    write_key(key, arrays, device);
    std::unique_lock lock(mutex_);
    if (const auto known = calls_.find(key); known != calls_.end()) return known->second;
    lock.unlock();
    const ArrayLayouts layouts = checked_layouts(*Internals::model_of(source_.graph), arrays);
    const auto [general, ranges] = with_shared_ranges(layouts);
    const Specialization fitted = specialize(general, layouts);
    const Call call = Internals::call_of(plan_for(fitted.source, std::string(device), ranges + fitted.key),
                                         fitted.sizes, arrays, host_workspaces_);
    lock.lock();
    if (calls_.size() >= most_calls) calls_.clear();
    return calls_.emplace(key, call).first->second;
  }

  Plan default_plan(const std::string& device) { return plan_for(source_, device, ""); }

 private:
  static constexpr std::size_t most_calls = 256;

  /// The source with a range for each symbol that has had its share of exact sizes, and a key for those ranges.
  std::pair<Source, std::string> with_shared_ranges(const ArrayLayouts& layouts) {
    const auto model = Internals::model_of(source_.graph);
    std::map<std::string, Range> ranges;
    for (const auto& [symbol, given] : given_sizes(*model, layouts)) {
      const std::lock_guard lock(mutex_);
      std::set<std::int64_t>& seen = exact_sizes_seen_[symbol];
      if (count_of(seen) < exact_sizes_) seen.insert(given.size);
      if (given.size <= 2 || given.size > most_elements || seen.contains(given.size)) continue;
      const auto most = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(given.size));
      if (!source_.options.dims.contains(symbol)) ranges[symbol] = {most / 2 + 1, most};
    }
    std::pair result{source_, std::string()};
    if (ranges.empty()) return result;
    // A symbol that the graph's shapes hold at one size has no range.
    for (const Symbol& symbol : lower_in_general(*model).symbols) {
      if (!symbol.is_free || !ranges.contains(symbol.name)) continue;
      result.first.options.dims[symbol.name] = ranges[symbol.name];
      result.second += fmt::format("{}<={} ", quote(symbol.name), ranges[symbol.name].most);
    }
    return result;
  }

  Plan plan_for(Source source, const std::string& device, const std::string& key) {
    if (!device.empty()) source.options.device = device;
    std::unique_lock lock(mutex_);
    if (const auto known = plans_.find({source.options.device, key}); known != plans_.end()) return known->second;
    lock.unlock();
    Plan plan = source.compile();
    // A captured CUDA graph may still use a GPU's plan, so that is never dropped. Other plans go with their calls.
    if (!key.empty() && !is_gpu(plan.device())) return plan;
    lock.lock();
    plan = plans_.try_emplace({plan.device(), key}, plan).first->second;
    return plans_.try_emplace({source.options.device, key}, plan).first->second;
  }

  const Source source_;
  const int exact_sizes_;
  const std::shared_ptr<HostWorkspaces> host_workspaces_ = std::make_shared<HostWorkspaces>();
  std::mutex mutex_;
  std::unordered_map<std::string, Call> calls_;
  /// By device and specialization.
  std::map<std::pair<std::string, std::string>, Plan> plans_;
  std::map<std::string, std::set<std::int64_t>> exact_sizes_seen_;
};

Function Internals::function_of(Source source, int exact_sizes) {
  return Function(std::make_shared<Function::State>(std::move(source), exact_sizes));
}

Plan Internals::default_plan(const Function& function, const std::string& device) {
  return function.state_->default_plan(device);
}

Function::Function(const Graph& graph, const Options& options, int exact_sizes)
    : Function(Internals::function_of({graph, options}, exact_sizes)) {}

Function Function::load(const std::filesystem::path& file, const Options& options, int exact_sizes) {
  return Internals::function_of(open_source(file, options), exact_sizes);
}

Function::Call Function::prepare(std::span<const ArrayView> arrays, std::string_view device) const {
  return state_->prepare(arrays, device);
}

void Function::operator()(std::span<const ArrayView> arrays, void* stream) const {
  const Call call = prepare(arrays);
  if (!call.results().empty()) refuse("output " + quote(call.results().front().name), "it has no array");
  call.run(map_to_vector(arrays, [](const ArrayView& array) { return array.data; }), stream);
}

}  // namespace normrun
