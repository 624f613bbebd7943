#include "cuda/codegen/region_source.hpp"

#include <spdlog/fmt/fmt.h>

#include <array>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"

namespace normrun::cuda {
namespace {

constexpr std::array pattern_names{"aligned", "shifted", "uniform", "scattered", "paired", "transposed"};
constexpr std::array storage_names{"none", "prefetched", "ahead", "slab_registers", "kernel_registers", "shared"};
constexpr std::array team_names{"block", "split", "cluster", "grid"};

template <class Names, class Enum>
const char* name_in(const Names& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

std::string after_commas(const Lines& names) { return names.empty() ? "" : ", " + join(names); }

class RegionWriter {
 public:
  RegionWriter(const ScheduledRegion& scheduled, Naming naming)
      : region_(scheduled.region),
        schedule_(scheduled.schedule),
        kept_(scheduled.kept),
        merges_directly_(scheduled.merges_directly),
        workload_(region_),
        shared_(schedule_, workload_),
        passes_(region_),
        declarations_(region_, naming),
        expressions_(region_, declarations_, slab_, moves_warp_tiles_) {}

  std::string write(const std::string& head, const std::string& scope, SymbolValues largest) {
    declare_inputs();
    find_last_mentions();
    for (int pass = 0; pass < count_of(passes_.passes); ++pass) write_pass(pass);
    write_slab_stores();

    return fmt::format(R"(// Schedule: {description}
using Index = {index};

struct Config {{
  using Index = {scope}::Index;
{config}}};
using Tile = {schedule}<Config>;

struct Arguments {{
{own_params}{fields}}};

{head} {{
  Tile tile({params});
{prologue}
  tile.for_each_slab([&]() NORMRUN_INLINE {{
{slab}  }}{inputs});
{epilogue}}}
)",
                       fmt::arg("index", needs_64_bit_index(region_, largest) ? "long long" : "int"),
                       fmt::arg("scope", scope), fmt::arg("own_params", kept_ ? "" : "  LaunchParams params;\n"),
                       fmt::arg("params", kept_ ? "products.prologue_params()" : "args.params"),
                       fmt::arg("config", indented(config(!scope.empty()), 1)),
                       fmt::arg("schedule", region_.nest.has_columns() ? "Channels" : "Rows"),
                       fmt::arg("fields", indented(declarations_.fields(), 1)), fmt::arg("head", head),
                       fmt::arg("description", to_string(schedule_)), fmt::arg("prologue", indented(prologue_, 1)),
                       fmt::arg("slab", indented(slab_, 2)), fmt::arg("inputs", after_commas(inputs_)),
                       fmt::arg("epilogue", indented(epilogue_, 1)));
  }

  const std::vector<KernelArgument>& arguments() const { return declarations_.arguments(); }

 private:
  Lines config(bool shares_launch) const {
    const LoopNest& nest = region_.nest;
    const BlockShape& block = schedule_.block;
    const LoopShape loop = schedule_.loop();
    Lines lines;
    const auto group = [&](const char* comment, const Lines& constants) {
      lines.push_back(fmt::format("// {}", comment));
      for (const std::string& constant : constants) lines.push_back("static constexpr " + constant + ";");
    };
    const auto count = [](const Size& size) {
      return size == 0 || !size.is_static() ? "at_run_time" : std::to_string(size.factor());
    };
    group("One slab, and the passes over it.",
          {fmt::format("Index length = {}, columns = {}", count(workload_.length), count(workload_.columns)),
           fmt::format("bool has_columns = {}, has_sections = {}, whole_vectors = {}", nest.has_columns(),
                       nest.section_axes != 0 || kept_,
                       nest.has_columns() || Size(nest.vector).divides(workload_.length)),
           fmt::format("int passes = {}, vector = {}, outer_fold = {}, inner_fold = {}", workload_.passes, nest.vector,
                       nest.outer_fold, nest.inner_fold)});
    group("The threads that work on it.",
          {fmt::format("int threads = {}, rows = {}, reduce_threads = {}, column_threads = {}", block.threads(),
                       block.rows, block.reduce_threads, block.column_threads),
           fmt::format("Team team = Team::{}", name_in(team_names, schedule_.team())),
           fmt::format("int team_size = {}, blocks_per_sm = {}", count(schedule_.cooperation.size),
                       schedule_.blocks_per_sm),
           fmt::format("bool persistent = {}, transposes = {}, merges_directly = {}", schedule_.persistent,
                       schedule_.transposes, merges_directly_),
           fmt::format("bool shares_launch = {}, is_prologue = {}", shares_launch, kept_.has_value())});
    Lines staging{fmt::format("StagingKind staging = StagingKind::{}",
                              std::visit([](const auto& kind) { return kind.name; }, schedule_.staging)),
                  fmt::format("int steps = {}, unroll = {}, shared_steps = {}, stashed_steps = {}", count(loop.steps),
                              loop.unroll, loop.shared_steps, loop.stashed_steps)};
    append_all(staging, rules_of(schedule_).constants(schedule_, workload_));
    group("Where it waits between passes.", staging);
    group("Shared memory, in bytes.", {fmt::format("int accumulator_bytes = {}, store_offset = {}, pacer_offset = {}",
                                                   workload_.accumulator_bytes, shared_.stores, shared_.pacer),
                                       fmt::format("int scratch_offset = {}, broadcast_offset = {}, team_offset = {}",
                                                   shared_.scratch, shared_.broadcast, shared_.team)});
    return lines;
  }

  /// A reader's first arguments: its tensor, and the function that gives an element's offset or its `Place`.
  Lines source_of(const Term& term, AccessPattern pattern, Declarations::Slabs slabs) {
    const std::string first = pointer(term.access, term, false, pattern);
    if (term.access.guards.empty()) return {first, offset_function(term.access)};
    const std::string place = declarations_.place(term, slabs, [&](const Access& access) {
      return &access == &term.access ? first : pointer(access, term, false, pattern);
    });
    return {first, "[&](Coordinates<Index> at) { return " + place + "; }"};
  }

  /// Every block runs a prologue, and only one of them stores its results.
  std::string store_condition(const Store& store, bool along_loop) {
    const std::string own = declarations_.store_condition(store, along_loop);
    return !kept_ ? own : own.empty() ? "products.leads()" : "products.leads() && " + own;
  }

  std::string offset_function(const Access& access) {
    return "[&](Coordinates<Index> at) -> Index { return " + declarations_.offset(access) + "; }";
  }

  std::string pointer(const Access& access, const Term& term, bool writable, AccessPattern pattern) {
    const bool is_vector = pattern != AccessPattern::uniform && pattern != AccessPattern::scattered;
    const int alignment = is_vector ? std::min(access_bytes(region_, term.dtype, pattern), vector_bytes) : 1;
    return declarations_.pointer(access.buffer, term.dtype, writable, declarations_.word_for(term), alignment);
  }

  std::string name_for(const Term& term, const char* suffix) {
    return declarations_.fresh_name(declarations_.word_for(term) + suffix);
  }

  /// The elements of an interleaved thread's vector are not adjacent, so only warp tiles use vector accesses.
  AccessPattern as_mapped(AccessPattern pattern, bool full) const {
    return moves_warp_tiles_ && !full ? AccessPattern::scattered : schedule_.as_run(pattern);
  }

  /// Loads each index that serves a whole row when the row begins, so that no later load or store waits for it.
  Lines declare_row_indices() {
    Lines names;
    const auto declare = [&](const Access& access) {
      if (region_.nest.has_columns() || !std::ranges::all_of(access.guards, &Guard::is_lookup)) return;
      for (const Guard& lookup : access.guards) {
        const Access place = Declarations::place_of(lookup);
        if (region_.varies_along_loop(axes_of(place)) || declarations_.has_index(lookup)) continue;
        const std::string& name = names.emplace_back(declarations_.fresh_name("index_in"));
        const std::string table = declarations_.table_of(lookup);
        prologue_.push_back(fmt::format("auto {} = tile.parameter({}, {});", name, table, offset_function(place)));
        declarations_.define_index(lookup, name + ".element()");
      }
    };
    for (const Term& term : region_.terms) for_each_access(term, declare);
    for (const Store& store : region_.stores) declare(store.access);
    return names;
  }

  /// Where a scatter's few indices may repeat, each warp finds out which of them hold, while the slab's loads arrive.
  void find_last_mentions() {
    for (const Store& store : region_.stores) {
      for (const Guard& lookup : store.access.guards) {
        const auto name = lookup.rivals != 0 ? declarations_.name_last_mentions(lookup) : std::nullopt;
        if (!name) continue;
        const std::string table = declarations_.table_of(lookup);
        prologue_.push_back(fmt::format("Word {};", *name));
        slab_.push_back(fmt::format("{} = last_mentions({}, {});", *name, table, declarations_.index(lookup.rivals)));
      }
    }
  }

  void declare_inputs() {
    const Lines indices = declare_row_indices();
    for (int index = 0; index < count_of(workload_.inputs); ++index) {
      const LoopInput& input = workload_.inputs[index];
      const Term& term = region_.terms[input.term];
      const Storage storage = storage_of(schedule_, input);
      const std::string name = inputs_.emplace_back(name_for(term, "_in"));
      const AccessPattern pattern = as_mapped(input.pattern, input.full);
      // These two load before their slab begins, when its indices are not yet in registers.
      const bool precedes_slab = storage == Storage::shared || storage == Storage::kernel_registers;
      Lines arguments =
          source_of(term, pattern, precedes_slab ? Declarations::Slabs::any : Declarations::Slabs::current);
      if (storage == Storage::shared) arguments.push_back(std::to_string(shared_.inputs[index]));
      if (storage == Storage::shared && pattern == AccessPattern::shifted)
        arguments.push_back(declarations_.span(term.access));
      const std::string maker = moves_warp_tiles_ && input.full
                                    ? "warp_tile_reader"
                                    : fmt::format("reader<AccessPattern::{}, Storage::{}>",
                                                  name_in(pattern_names, pattern), name_in(storage_names, storage));
      prologue_.push_back(fmt::format("auto {} = tile.{}({});", name, maker, join(arguments)));
      expressions_.define(input.term, name + "[at]");
    }
    for (int index = 0; index < count_of(region_.terms); ++index) {
      const Term& term = region_.terms[index];
      if (term.kind != Term::Kind::load || varies_in_loop(region_, index)) continue;
      const std::string name = inputs_.emplace_back(name_for(term, "_in"));
      const Lines arguments = source_of(term, AccessPattern::uniform, Declarations::Slabs::any);
      prologue_.push_back(fmt::format("auto {} = tile.parameter({});", name, join(arguments)));
      expressions_.define(index, name + ".value()");
    }
    append_all(inputs_, indices);
  }

  std::string declare_writer(const Store& store) {
    const Term& term = region_.terms[store.term];
    const bool full = region_.is_full(store.axes);
    const AccessPattern pattern = as_mapped(pattern_of(region_, store), full);
    std::string maker = fmt::format("writer<AccessPattern::{}>", name_in(pattern_names, pattern));
    std::string name = name_for(term, "_out");
    Lines arguments{pointer(store.access, term, true, pattern), offset_function(store.access)};
    if (moves_warp_tiles_ && full) {
      maker = "warp_tile_writer";
      arguments.push_back(std::to_string(next_warp_tile_));
      next_warp_tile_ += warp_tile_bytes(schedule_, workload_, bytes_of(term.dtype) * region_.nest.vector);
    } else if (store.partial_stride != 0) {
      arguments[0] += " + 1LL * tile.partial_number() * " + declarations_.index(store.partial_stride);
    } else if (const std::string chosen = store_condition(store, true); !chosen.empty()) {
      arguments.push_back("[&](Coordinates<Index> at) { return " + chosen + "; }");
    }
    prologue_.push_back(fmt::format("const auto {} = tile.{}({});", name, maker, join(arguments)));
    return name;
  }

  /// The accumulators of one pass that its threads must combine, and those of them that are folded as well.
  struct Accumulators {
    Lines combined;
    Lines folded;
    std::map<int, std::string> names;
  };

  void write_reduction(int index, Accumulators& accumulators) {
    const Term& term = region_.terms[index];
    const bool moment = is_moment(term.reduction);
    std::string& name = accumulators.names[accumulator_of(region_, index)];
    if (name.empty()) {
      name = moment ? declarations_.fresh_name("moments") : name_for(term, "_total");
      expressions_.add_to_pass(fmt::format("{}.add(at, {});", name, expressions_.summand(term)));
      if (term.scope == ReductionScope::batch) return write_batch_reduction(index, name);
      slab_.push_back(fmt::format("Tile::Reduction<{}> {};", accumulator_type(term), name));
      accumulators.combined.push_back(name);
      if (term.scope == ReductionScope::slab && region_.nest.inner_fold > 1) accumulators.folded.push_back(name);
    }
    expressions_.define(index, name + result_member(term.reduction));
  }

  void write_batch_reduction(int index, const std::string& name) {
    prologue_.push_back(fmt::format("Tile::BatchReduction<{}> {};", accumulator_type(region_.terms[index]), name));
    for (const Store& store : region_.stores) {
      if (store.term == index)
        epilogue_.push_back(fmt::format("tile.store_partial({}, {});", name, declare_writer(store)));
    }
  }

  std::string describe_pass(int number) const {
    Lines reduced;
    Lines written;
    for (const int term : passes_.passes[number].reductions)
      append_once(reduced, declarations_.word_for(region_.terms[term]));
    for (const int store : passes_.passes[number].stores)
      append_once(written, declarations_.word_for(region_.terms[region_.stores[store].term]));
    Lines jobs;
    if (!reduced.empty()) jobs.push_back("reduces to " + join(reduced));
    if (!written.empty()) jobs.push_back("writes " + join(written));
    return fmt::format("// Pass {} of {}: {}.", number + 1, passes_.passes.size(), join(jobs, "; "));
  }

  void write_pass(int number) {
    const Passes::Pass& pass = passes_.passes[number];
    const bool is_last = number + 1 == count_of(passes_.passes);
    slab_.push_back(describe_pass(number));
    expressions_.begin_pass();
    for (const int index : pass.stores) {
      const Store& store = region_.stores[index];
      const std::string value = expressions_.in_pass(expressions_.unrounded(store.term));
      expressions_.add_to_pass(store.access.buffer == kept_
                                   ? fmt::format("products.template keep<Config::vector>(at, {});", value)
                                   : fmt::format("{}.store(at, {});", declare_writer(store), value));
    }
    Accumulators accumulators;
    for (const int index : pass.reductions) write_reduction(index, accumulators);

    Lines readers;
    for (int index = 0; index < count_of(workload_.inputs); ++index) {
      const LoopInput& input = workload_.inputs[index];
      const bool needs_refill =
          storage_of(schedule_, input) == Storage::shared && (is_last || schedule_.loop().steps == 0);
      if (pass.reads[input.term] || needs_refill) readers.push_back(inputs_[index]);
    }
    slab_.push_back(fmt::format("tile.pass<{}>([&](const Position<Index>& at) NORMRUN_INLINE {{", number));
    for (const std::string& line : expressions_.end_pass()) slab_.push_back("  " + line);
    slab_.push_back("}" + after_commas(readers) + ");");
    if (!is_last) write_prefetch(number + 1);
    if (!accumulators.combined.empty()) slab_.push_back("tile.all_reduce(" + join(accumulators.combined) + ");");
    if (!accumulators.folded.empty()) slab_.push_back("tile.fold(" + join(accumulators.folded) + ");");
  }

  /// Memory would idle while the threads reduce, so the next pass's own inputs start then.
  void write_prefetch(int number) {
    Lines readers;
    for (int index = 0; index < count_of(workload_.inputs); ++index) {
      const LoopInput& input = workload_.inputs[index];
      if (passes_.passes[number].reads[input.term] && storage_of(schedule_, input) == Storage::prefetched)
        readers.push_back(inputs_[index]);
    }
    if (!readers.empty()) slab_.push_back(fmt::format("tile.prefetch_pass<{}>({});", number, join(readers)));
  }

  void write_slab_stores() {
    Lines stores;
    Lines last_stores;
    for (const Store& store : region_.stores) {
      if (region_.varies_along_loop(store.axes) || store.partial_stride != 0) continue;
      const Term& term = region_.terms[store.term];
      const std::string value = expressions_.in_slab(expressions_.unrounded(store.term));
      const std::string target = pointer(store.access, term, true, AccessPattern::uniform);
      if (store.waits_for_grid) {
        const std::string kept = name_for(term, "_kept");
        prologue_.push_back(fmt::format("{} {};", type_name(term.dtype), kept));
        slab_.push_back(fmt::format("{} = narrow_one<{}>({});", kept, type_name(term.dtype), value));
        last_stores.push_back(fmt::format("*{} = {};", target, kept));
        continue;
      }
      const std::string chosen = store_condition(store, false);
      stores.push_back(fmt::format("  {}{}[{}] = narrow_one<{}>({});", chosen.empty() ? "" : "if (" + chosen + ") ",
                                   target, declarations_.offset(store.access), type_name(term.dtype), value));
    }
    if (!last_stores.empty()) epilogue_.push_back("if (tile.outlasts_grid()) { " + join(last_stores, " ") + " }");
    if (stores.empty()) return;
    slab_.emplace_back("if (const Coordinates<Index> at = tile.place(); tile.is_writer()) {");
    append_all(slab_, stores);
    slab_.emplace_back("}");
  }

  const Region& region_;
  const Schedule& schedule_;
  const std::optional<int> kept_;
  const bool merges_directly_;
  const Workload workload_;
  const SharedLayout shared_;
  const Passes passes_;
  const bool moves_warp_tiles_ = schedule_.kind() == StagingKind::interleaved;
  /// The offset in shared memory for the next output of an interleaved loop.
  int next_warp_tile_ = shared_.stores;
  Lines prologue_;
  Lines slab_;
  Lines epilogue_;
  /// The readers, in the workload's order, then the parameters.
  Lines inputs_;
  Declarations declarations_;
  Expressions expressions_;
};

}  // namespace

std::string indented(const Lines& lines, int depth) {
  std::string text;
  for (const std::string& line : lines) text += std::string(2 * static_cast<std::size_t>(depth), ' ') + line + "\n";
  return text;
}

void write_region(const ScheduledRegion& scheduled, const std::string& head, const std::string& scope,
                  SymbolValues largest, Naming naming, KernelSource& source) {
  RegionWriter writer(scheduled, naming);
  source.text += writer.write(head, scope, largest);
  append_all(source.arguments, writer.arguments());
}

}  // namespace normrun::cuda
