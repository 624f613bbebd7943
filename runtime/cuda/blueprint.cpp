#include "cuda/blueprint.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "compiler/fuse.hpp"
#include "compiler/verify.hpp"
#include "cuda/cost_model.hpp"

namespace normrun::cuda {
namespace {

constexpr int most_variants = 4;
/// Under about this many bytes a kernel is mostly latency, and others can run beside it.
constexpr std::int64_t small_kernel_bytes = 8 << 20;

std::string kernel_name(const Region& region, const std::vector<std::string>& op_names) {
  constexpr std::size_t most_named = 3;
  std::vector<int> nodes = region.nodes;
  std::ranges::sort(nodes);
  std::vector<std::string> words{"normrun"};
  for (const int node : nodes) {
    if (words.size() <= most_named) append_once(words, op_names[node]);
  }
  words.emplace_back(region.reduced == 0 ? "map" : region.frame.has_columns() ? "channels" : "rows");
  return join(words, "_");
}

/// The sizes for which tilings are chosen: the largest, and for ranges a few more down to the smallest.
std::vector<Extents> sample_sizes(const Program& program, int symbol_count) {
  std::vector<Extents> samples;
  for (int index = 0; index < most_variants; ++index) {
    Extents sizes = map_to_vector(program.symbols, [&](const Symbol& symbol) {
      const double ratio = symbol.most == 0 ? 1 : static_cast<double>(symbol.least) / static_cast<double>(symbol.most);
      return std::max<std::int64_t>(symbol.least, std::llround(static_cast<double>(symbol.most) *
                                                               std::pow(ratio, index / (most_variants - 1.0))));
    });
    sizes.resize(symbol_count, 1);
    append_once(samples, sizes);
  }
  return samples;
}

class Planner {
 public:
  Planner(const Program& program, const Target& target, const Settings& settings)
      : program_(program),
        settings_(settings),
        fusion_(fuse(program, settings.fuse)),
        samples_(sample_sizes(program, fusion_.symbol_count)) {
    blueprint_.target = target;
    blueprint_.serves_misaligned = !settings.swept_kernel;
    blueprint_.symbol_count = fusion_.symbol_count;
    blueprint_.bindings = map_to_vector(fusion_.buffers, [](const Buffer& buffer) { return buffer.binding; });
    bytes_.resize(fusion_.buffers.size());
  }

  Blueprint plan(const std::vector<std::string>& op_names) && {
    for (const Region& region : fusion_.regions) add_launch(region, kernel_name(region, op_names));
    blueprint_.timeline = schedule(tasks_, settings_.streams);
    blueprint_.memory = place_buffers(bytes_, tasks_, blueprint_.timeline, settings_.reuse);
    verify(tasks_, blueprint_.timeline, blueprint_.memory);
    finish_outline();
    return std::move(blueprint_);
  }

 private:
  void add_launch(const Region& region, const std::string& name) {
    Launch launch{Workload(region), element_count(region.extents)};
    Outline::Kernel outline{name, region.nodes, region.cut_reason};
    launch.partial_count = region.partial_count;
    for (Extents& sizes : samples_) add_variant(region, sizes, launch, outline);
    launch.variants.back().least_elements = 0;
    if (region.partial_count) {
      launch.most_teams =
          std::ranges::max(map_to_vector(samples_, [&](const Extents& sizes) { return sizes[*region.partial_count]; }));
      samples_.front()[*region.partial_count] = launch.most_teams;
    }
    outline.bytes = bytes_moved(region, fusion_.buffers, samples_.front());

    Task task{{}, {}, outline.expected_microseconds, outline.bytes < small_kernel_bytes};
    for (const Term& term : region.terms) {
      if (term.kind == Term::Kind::load) append_once(task.reads, term.access.buffer);
    }
    for (const Store& store : region.stores) {
      const Buffer& buffer = fusion_.buffers[store.access.buffer];
      task.writes.push_back(store.access.buffer);
      if (!buffer.binding)
        bytes_[store.access.buffer] = buffer.elements.value(samples_.front()) * bytes_of(buffer.dtype);
    }
    add_mailboxes(launch, task);
    tasks_.push_back(std::move(task));
    blueprint_.launches.push_back(std::move(launch));
    blueprint_.outline.kernels.push_back(std::move(outline));
  }

  void add_variant(const Region& region, Extents& sizes, Launch& launch, Outline::Kernel& outline) const {
    const std::vector<Tiling> ranked = rank_tilings(launch.load, blueprint_.target, sizes);
    if (std::getenv("X_RANK") && tasks_.empty()) {
      for (const Tiling& t : ranked)
        fmt::print("{:.1f}|{}\n", expected_microseconds(t, launch.load, blueprint_.target, sizes),
                   describe(t, launch.load, grid_for(t, launch.load, sizes, capacity_of(t, blueprint_.target))));
      std::exit(0);
    }
    ensure(!ranked.empty(), "no tiling fits a region");
    const bool is_swept = settings_.swept_kernel.value_or(count_of(tasks_)) == count_of(tasks_);
    const Tiling& tiling = ranked[is_swept ? settings_.candidate % ranked.size() : 0];
    const Grid grid = grid_for(tiling, launch.load, sizes, capacity_of(tiling, blueprint_.target));
    if (region.partial_count) sizes[*region.partial_count] = grid.teams;

    const auto elements = static_cast<double>(launch.elements.value(sizes));
    const KernelShape shape{tiling.threads(), SharedLayout(tiling, launch.load).total,
                            tiling.team == Team::cluster ? tiling.team_size : 1, tiling.team == Team::grid};
    if (launch.variants.empty()) {
      outline.expected_microseconds = expected_microseconds(tiling, launch.load, blueprint_.target, sizes);
      outline.candidates = count_of(ranked);
      outline.blocks = grid.blocks;
      outline.threads = shape.threads;
      outline.shared_bytes = shape.shared_bytes;
    }
    if (launch.variants.empty() || launch.variants.back().tiling != tiling) {
      // Between two samples, the geometric middle decides.
      if (!launch.variants.empty())
        launch.variants.back().least_elements = std::sqrt(launch.variants.back().least_elements * elements);
      launch.variants.push_back({tiling, generate_source(region, tiling, outline.name, samples_.front()), shape});
      outline.tilings.push_back(describe(tiling, launch.load, grid));
      outline.sources.push_back(launch.variants.back().source.text);
    }
    launch.variants.back().least_elements = elements;
  }

  void add_mailboxes(Launch& launch, Task& task) {
    std::int64_t bytes = 0;
    for (const Variant& variant : launch.variants)
      bytes = std::max(bytes, mailbox_bytes(variant.tiling, launch.load, blueprint_.target));
    if (bytes == 0) return;
    launch.mailboxes = count_of(bytes_);
    task.writes.push_back(launch.mailboxes);
    bytes_.push_back(bytes);
    blueprint_.bindings.emplace_back();
  }

  void finish_outline() {
    Outline& outline = blueprint_.outline;
    outline.streams = blueprint_.timeline.streams;
    outline.workspace_bytes = blueprint_.memory.total;
    std::map<ValueId, std::string> names;
    for (const NamedValue& tensor : program_.tensors) names.emplace(tensor.value, tensor.name);
    const auto name_of_buffer = [&](int buffer, int kernel) -> std::string {
      if (buffer >= count_of(fusion_.buffers)) return "(mailboxes)";
      if (const auto named = names.find(fusion_.buffers[buffer].value); named != names.end()) return named->second;
      const Region& region = fusion_.regions[kernel];
      const Store& store =
          *std::ranges::find(region.stores, buffer, [](const Store& entry) { return entry.access.buffer; });
      return "(" + region.terms[store.term].label +
             (region.terms[store.term].kind == Term::Kind::reduce ? " sums)" : " values)");
    };

    const auto needs = find_dependencies(tasks_);
    std::map<int, std::size_t> listed;
    for (int index = 0; index < count_of(tasks_); ++index) {
      outline.kernels[index].stream = blueprint_.timeline.steps[index].stream;
      outline.kernels[index].needs = needs[index];
      for (const int buffer : tasks_[index].reads) {
        if (listed.contains(buffer)) outline.buffers[listed[buffer]].last_kernel = index;
      }
      for (const int buffer : tasks_[index].writes) {
        if (bytes_[buffer] == 0) continue;
        listed[buffer] = outline.buffers.size();
        outline.buffers.push_back(
            {name_of_buffer(buffer, index), blueprint_.memory.offsets[buffer], bytes_[buffer], index, index});
      }
    }
  }

  const Program& program_;
  const Settings& settings_;
  const Fusion fusion_;
  std::vector<Extents> samples_;
  Blueprint blueprint_{};
  std::vector<Task> tasks_;
  /// Of each buffer in the workspace; 0 for the others.
  std::vector<std::int64_t> bytes_;
};

}  // namespace

int Launch::variant_for(SymbolValues sizes) const {
  const auto count = static_cast<double>(elements.value(sizes));
  return static_cast<int>(
      std::ranges::find_if(variants, [&](const Variant& variant) { return count >= variant.least_elements; }) -
      variants.begin());
}

Blueprint draw_blueprint(const Program& program, const std::vector<std::string>& op_names, const Target& target,
                         const Settings& settings) {
  return Planner(program, target, settings).plan(op_names);
}

}  // namespace normrun::cuda
