#include "backend/stage_plan.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "compiler/memory/verify.hpp"

namespace normrun {
namespace {

/// Under about this many bytes a kernel is mostly latency, and others can run beside it.
constexpr std::int64_t small_kernel_bytes = 8 << 20;

const char* kind_of(const Stage& stage) {
  if (const auto* region = std::get_if<Region>(&stage))
    return region->reduced == 0 ? "map" : region->nest.has_columns() ? "channels" : "rows";
  const auto& work = std::get<LibraryCall>(stage).work;
  if (const auto* repeats = std::get_if<RepeatsCall>(&work)) return repeats->sums ? "sum_repeats" : "drop_repeats";
  const auto* exchange = std::get_if<CollectiveCall>(&work);
  return exchange == nullptr ? "matmul" : exchange->collective == Collective::sum ? "all_reduce" : "all_gather";
}

std::string cut_reason_of(const Stage& stage) {
  if (const auto* region = std::get_if<Region>(&stage)) return region->cut_reason;
  return std::holds_alternative<RepeatsCall>(std::get<LibraryCall>(stage).work)
             ? "it compares all indices with each other"
             : "a library runs it";
}

/// How much an op's name says of what a kernel does: 0 for a view, 1 for plain arithmetic, and 2 for all others.
int prominence_of(const std::string& op) {
  constexpr std::array views{"reshape", "transpose", "expand", "slice", "identity", "size"};
  constexpr std::array arithmetic{"add", "sub", "mul", "div", "neg", "min", "max",  "where", "gt",
                                  "ge",  "lt",  "le",  "eq",  "ne",  "pow", "sqrt", "rsqrt", "reciprocal"};
  return contains(views, op) ? 0 : contains(arithmetic, op) ? 1 : 2;
}

/// Users see this name in profilers. It has the most prominent ops, in the graph's order.
std::string kernel_name(const std::vector<std::string>& ops, const Stage& stage) {
  constexpr std::size_t most_named = 3;
  std::vector<std::string> ranked = ops;
  std::ranges::stable_sort(ranked, std::greater{}, prominence_of);
  if (!ranked.empty() && prominence_of(ranked.front()) != 0)
    std::erase_if(ranked, [](const std::string& op) { return prominence_of(op) == 0; });
  ranked.resize(std::min(ranked.size(), most_named));
  std::vector<std::string> words{"normrun"};
  std::ranges::copy_if(ops, std::back_inserter(words), [&](const std::string& op) { return contains(ranked, op); });
  append_once<std::string>(words, kind_of(stage));
  return join(words, "_");
}

bool is_collective(const Stage& stage) {
  const auto* call = std::get_if<LibraryCall>(&stage);
  return call != nullptr && std::holds_alternative<CollectiveCall>(call->work);
}

}  // namespace

StagePlanner::StagePlanner(const Fusion& fusion, const std::vector<std::string>& op_names)
    : fusion_(fusion),
      op_names_(op_names),
      bytes_(fusion.buffers.size() + 1),
      names_(bytes_.size()),
      communicator_(count_of(fusion.buffers)) {}

PlanSummary::Kernel StagePlanner::describe(std::span<const Stage> stages) const {
  const Stage& stage = stages[0];
  std::vector<int> nodes;
  for (const Stage& part : stages) {
    for (const int node : std::visit([](const auto& work) { return work.nodes; }, part)) append_once(nodes, node);
  }
  std::ranges::sort(nodes);
  std::vector<std::string> ops;
  for (const int node : nodes) append_once(ops, op_names_[node]);
  return {.name = kernel_name(ops, stage),
          .nodes = nodes,
          .cut_reason = cut_reason_of(stage),
          .is_collective = is_collective(stage)};
}

void StagePlanner::name_results(const Stage& stage) {
  const auto* region = std::get_if<Region>(&stage);
  if (region == nullptr) {
    names_[writes_of(stage)[0]] = fmt::format("({})", kind_of(stage));
    return;
  }
  for (const Store& store : region->stores) {
    const Term& term = region->terms[store.term];
    names_[store.access.buffer] = "(" + term.label + (term.kind == Term::Kind::reduce ? " sums)" : " values)");
  }
}

int StagePlanner::add(std::span<const Stage> stages, PlanSummary::Kernel kernel, SymbolValues sizes,
                      std::int64_t scratch_bytes, const std::vector<int>& on_chip) {
  const auto bytes_in = [&](int index) {
    return bytes_of(fusion_.buffers[index].dtype, fusion_.buffers[index].elements.value(sizes));
  };
  Task task{{}, {}, kernel.expected_microseconds};
  std::vector<int> products;
  for (const Stage& stage : stages) {
    const auto* region = std::get_if<Region>(&stage);
    const auto list = [&](const std::vector<int>& buffers, std::vector<int>& in_memory) {
      for (const int buffer : buffers) {
        if (!contains(on_chip, buffer)) append_once(in_memory, buffer);
        // An epilogue takes its product from registers, also where that is stored.
        const bool is_free = contains(on_chip, buffer) || (region != nullptr && contains(products, buffer));
        kernel.bytes += (region == nullptr ? bytes_in(buffer) : 0) - (is_free ? bytes_in(buffer) : 0);
      }
    };
    list(reads_of(stage), task.reads);
    list(writes_of(stage), task.writes);
    name_results(stage);
    if (region == nullptr) products.push_back(writes_of(stage)[0]);
    if (region != nullptr) kernel.bytes += bytes_moved(*region, fusion_.buffers, sizes);
  }
  for (const int buffer : task.writes) bytes_[buffer] = fusion_.buffers[buffer].binding ? 0 : bytes_in(buffer);
  task.small = kernel.bytes < small_kernel_bytes || kernel.is_collective;
  if (kernel.is_collective) task.writes.push_back(communicator_);
  if (scratch_bytes != 0) {
    task.writes.push_back(count_of(bytes_));
    bytes_.push_back(scratch_bytes);
    names_.emplace_back("(scratch)");
  }
  tasks_.push_back(std::move(task));
  kernels_.push_back(std::move(kernel));
  return scratch_bytes != 0 ? count_of(bytes_) - 1 : -1;
}

StagePlan StagePlanner::finish(int streams, bool reuse) && {
  StagePlan result;
  result.bindings = map_to_vector(fusion_.buffers, [](const Buffer& buffer) { return buffer.binding; });
  result.bindings.resize(bytes_.size());
  result.assignment = assign_streams(tasks_, streams);
  result.memory = place_buffers(bytes_, tasks_, result.assignment, reuse);
  verify(tasks_, result.assignment, result.memory);
  const auto needs = find_dependencies(tasks_);
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    kernels_[index].stream = result.assignment.steps[index].stream;
    kernels_[index].needs = needs[index];
  }
  result.summary = {std::move(kernels_), {}, result.assignment.streams, result.memory.total};
  list_buffers(result);
  return result;
}

void StagePlanner::list_buffers(StagePlan& stage_plan) const {
  std::vector<PlanSummary::Buffer>& buffers = stage_plan.summary.buffers;
  std::map<int, std::size_t> listed;
  for (int index = 0; index < count_of(tasks_); ++index) {
    for (const int buffer : tasks_[index].reads) {
      if (listed.contains(buffer)) buffers[listed[buffer]].last_kernel = index;
    }
    for (const int buffer : tasks_[index].writes) {
      if (bytes_[buffer] == 0 || listed.contains(buffer)) continue;
      const bool is_named = buffer < communicator_ && !fusion_.buffers[buffer].name.empty();
      listed[buffer] = buffers.size();
      buffers.push_back({is_named ? fusion_.buffers[buffer].name : names_[buffer], stage_plan.memory.offsets[buffer],
                         bytes_[buffer], index, index});
    }
  }
}

std::vector<Allocation> upload_constants(const Program& program, const Device& device) {
  return map_to_vector(program.bindings, [&](const Binding& binding) -> Allocation {
    if (binding.role != Binding::Role::constant) return nullptr;
    std::vector<std::byte> bytes(bytes_of(binding.dtype, count_of(binding.elements)));
    for (int index = 0; index < count_of(binding.elements); ++index)
      store_number(binding.dtype, bytes.data(), index, binding.elements[index]);
    Allocation memory = device.allocate(count_of(bytes));
    device.upload(memory.get(), bytes.data(), count_of(bytes));
    return memory;
  });
}

}  // namespace normrun
