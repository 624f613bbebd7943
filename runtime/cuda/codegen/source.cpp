#include "cuda/codegen/source.hpp"

#include <spdlog/fmt/fmt.h>

#include <array>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "cuda/codegen/expressions.hpp"

namespace normrun::cuda {
namespace {

/// Leaves room for the steps that threads take past the end of the walk.
constexpr std::int64_t largest_narrow_index = INT32_MAX - (1 << 27);

constexpr std::array pattern_names{"aligned", "shifted", "uniform", "scattered"};
constexpr std::array keep_names{"nowhere", "slab", "kernel", "ring"};
constexpr std::array team_names{"single", "split", "cluster", "grid"};

template <class Names, class Enum>
const char* name_in(const Names& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

std::string indented(const Lines& lines, int depth) {
  std::string text;
  for (const std::string& line : lines) text += std::string(2 * static_cast<std::size_t>(depth), ' ') + line + "\n";
  return text;
}

std::string after_commas(const Lines& names) { return names.empty() ? "" : ", " + join(names); }

class KernelWriter {
 public:
  KernelWriter(const Region& region, const Tiling& tiling)
      : region_(region),
        tiling_(tiling),
        load_(region),
        shared_(tiling, load_),
        passes_(region),
        declarations_(region),
        expressions_(region, declarations_, slab_) {}

  KernelSource write(const std::string& name, SymbolValues largest) {
    declare_inputs();
    for (int pass = 0; pass < count_of(passes_.passes); ++pass) write_pass(pass);
    write_slab_stores();

    const bool has_columns = region_.nest.has_columns();
    const std::string text =
        fmt::format(R"(#include "{header}"

using namespace normrun;
using Index = {index};

struct Config {{
  using Index = ::Index;
{config}}};
using Tile = {schedule}<Config>;

struct Arguments {{
  Geometry geometry;
{fields}}};

NORMRUN_KERNEL({name}, Config::threads, {blocks})(const Arguments args) {{
  Tile tile(args.geometry);
{prologue}
  tile.for_each_slab([&]() NORMRUN_INLINE {{
{slab}  }}{inputs});
{epilogue}}}
)",
                    fmt::arg("header", has_columns ? "channels.cuh" : "rows.cuh"),
                    fmt::arg("index", needs_wide_index(largest) ? "long long" : "int"),
                    fmt::arg("config", indented(config(), 1)), fmt::arg("schedule", has_columns ? "Channels" : "Rows"),
                    fmt::arg("fields", indented(declarations_.fields(), 1)), fmt::arg("name", name),
                    fmt::arg("blocks", tiling_.blocks_per_sm), fmt::arg("prologue", indented(prologue_, 1)),
                    fmt::arg("slab", indented(slab_, 2)), fmt::arg("inputs", after_commas(inputs_)),
                    fmt::arg("epilogue", indented(epilogue_, 1)));
    return {name, text, declarations_.arguments()};
  }

 private:
  Lines config() const {
    const LoopNest& nest = region_.nest;
    const auto fixed = [](const Size& size) { return size.is_static() ? size.factor() : 0; };
    const bool whole_vectors = nest.has_columns() || Size(nest.vector).divides(load_.length);
    Lines lines{
        fmt::format("static constexpr Index length = {}, columns = {};", fixed(load_.length), fixed(load_.columns)),
        fmt::format("static constexpr bool has_columns = {}, has_sections = {}, whole_vectors = {};",
                    nest.has_columns(), nest.section_axes != 0, whole_vectors),
        fmt::format("static constexpr int passes = {}, vector = {}, outer_fold = {}, inner_fold = {};", load_.passes,
                    nest.vector, nest.outer_fold, nest.inner_fold),
        fmt::format("static constexpr int threads = {}, groups = {}, walkers = {}, lanes = {};", tiling_.threads(),
                    tiling_.groups, tiling_.walkers, tiling_.lanes),
        fmt::format("static constexpr int steps = {}, batch = {}, ring_steps = {}, queue_steps = {};", tiling_.steps,
                    tiling_.batch, tiling_.ring_steps, tiling_.queue_steps),
        fmt::format("static constexpr bool loops = {}, keeps_step = {}, interleaved = {};", tiling_.loops,
                    tiling_.keeps_step, tiling_.interleaved),
        fmt::format("static constexpr Team team = Team::{};", name_in(team_names, tiling_.team)),
        fmt::format("static constexpr int team_size = {}, bundle_bytes = {};", tiling_.team_size, load_.bundle_bytes),
        fmt::format("static constexpr int shifting_offset = {}, pacer_offset = {};", shared_.shifting, shared_.pacer),
        fmt::format("static constexpr int scratch_offset = {}, spread_offset = {}, team_offset = {};", shared_.scratch,
                    shared_.spread, shared_.team),
    };
    if (tiling_.keeps_step) {
      lines.push_back(fmt::format("static constexpr int step_counters = {}, step_counter_bytes = {};", step_counters,
                                  step_counter_bytes));
    }
    if (tiling_.interleaved) {
      lines.push_back(fmt::format("static constexpr int share = {}, piece_capacity = {};", share_of(tiling_, load_),
                                  piece_capacity(tiling_, load_)));
    }
    return lines;
  }

  bool needs_wide_index(SymbolValues largest) const {
    const Extents extents = evaluate(region_.extents, largest);
    const auto reaches_far = [&](const Access& access) {
      return span_of(extents, evaluate(access.strides, largest)) > largest_narrow_index;
    };
    return element_count(extents) > largest_narrow_index ||
           std::ranges::any_of(
               region_.terms,
               [&](const Term& term) { return term.kind == Term::Kind::load && reaches_far(term.access); }) ||
           std::ranges::any_of(region_.stores, [&](const Store& store) { return reaches_far(store.access); });
  }

  std::string offset_function(const Access& access) {
    return "[&](Place<Index> at) -> Index { return " + declarations_.offset(access) + "; }";
  }

  std::string pointer(const Access& access, const Term& term, bool writable, AccessPattern pattern) {
    const bool is_vector = pattern == AccessPattern::aligned || pattern == AccessPattern::shifted;
    const int alignment = is_vector ? std::min(bytes_of(term.dtype) * region_.nest.vector, vector_bytes) : 1;
    return declarations_.pointer(access.buffer, term.dtype, writable, term.label, alignment);
  }

  std::string name_for(const Term& term, const char* suffix) {
    return declarations_.fresh_name((term.label.empty() ? "value" : term.label) + suffix);
  }

  /// The elements of an interleaved vector lie apart, so only pieces move whole vectors.
  AccessPattern as_walked(AccessPattern pattern, bool full) const {
    return tiling_.interleaved && !full ? AccessPattern::scattered : pattern;
  }

  void declare_inputs() {
    for (int index = 0; index < count_of(load_.inputs); ++index) {
      const WalkedInput& input = load_.inputs[index];
      const Term& term = region_.terms[input.term];
      const Keep keep = keep_of(tiling_, input);
      const std::string name = inputs_.emplace_back(name_for(term, "_in"));
      const AccessPattern pattern = as_walked(input.pattern, input.full);
      Lines arguments{pointer(term.access, term, false, pattern), offset_function(term.access)};
      if (keep == Keep::ring) arguments.push_back(std::to_string(shared_.rings[index]));
      if (keep == Keep::ring && pattern == AccessPattern::shifted) arguments.push_back(declarations_.span(term.access));
      const std::string maker = tiling_.interleaved && input.full
                                    ? "piece_source"
                                    : fmt::format("source<Pattern::{}, Keep::{}>", name_in(pattern_names, pattern),
                                                  name_in(keep_names, keep));
      prologue_.push_back(fmt::format("auto {} = tile.{}({});", name, maker, join(arguments)));
      expressions_.define(input.term, name + "[at]");
    }
    for (int index = 0; index < count_of(region_.terms); ++index) {
      const Term& term = region_.terms[index];
      if (term.kind != Term::Kind::load || varies_in_loop(region_, index)) continue;
      const std::string name = inputs_.emplace_back(name_for(term, "_in"));
      const Lines arguments{pointer(term.access, term, false, AccessPattern::uniform), offset_function(term.access)};
      prologue_.push_back(fmt::format("auto {} = tile.parameter({});", name, join(arguments)));
      expressions_.define(index, name + ".value()");
    }
  }

  std::string declare_sink(const Store& store) {
    const Term& term = region_.terms[store.term];
    const bool full = region_.is_full(store.axes);
    const AccessPattern pattern =
        as_walked(kernel_pattern(region_, store.access, term.dtype, store.partial_stride), full);
    std::string maker = fmt::format("sink<Pattern::{}>", name_in(pattern_names, pattern));
    std::string name = name_for(term, "_out");
    Lines arguments{pointer(store.access, term, true, pattern), offset_function(store.access)};
    if (tiling_.interleaved && full) {
      maker = "piece_sink";
      arguments.push_back(std::to_string(next_piece_));
      next_piece_ += pieces_bytes(tiling_, load_, bytes_of(term.dtype) * region_.nest.vector);
    } else if (store.partial_stride != 0) {
      arguments[0] += " + 1LL * tile.partial_number() * " + declarations_.index(store.partial_stride);
    } else if (const std::string chosen = declarations_.is_first(store.axes, true); !chosen.empty()) {
      arguments.push_back("[&](Place<Index> at) { return " + chosen + "; }");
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
    expressions_.define(index, name + (!moment                             ? ".value"
                                       : term.reduction == Reduction::mean ? ".mean"
                                                                           : ".variance()"));
  }

  void write_batch_reduction(int index, const std::string& name) {
    prologue_.push_back(fmt::format("Tile::BatchReduction<{}> {};", accumulator_type(region_.terms[index]), name));
    for (const Store& store : region_.stores) {
      if (store.term == index)
        epilogue_.push_back(fmt::format("tile.store_partial({}, {});", name, declare_sink(store)));
    }
  }

  void write_pass(int number) {
    const Passes::Pass& pass = passes_.passes[number];
    const bool is_last = number + 1 == count_of(passes_.passes);
    expressions_.begin_pass();
    for (const int index : pass.stores) {
      const Store& store = region_.stores[index];
      const std::string value = expressions_.in_pass(expressions_.unrounded(store.term));
      expressions_.add_to_pass(fmt::format("{}.store(at, {});", declare_sink(store), value));
    }
    Accumulators accumulators;
    for (const int index : pass.reductions) write_reduction(index, accumulators);

    Lines sources;
    for (int index = 0; index < count_of(load_.inputs); ++index) {
      const WalkedInput& input = load_.inputs[index];
      const bool needs_refill = keep_of(tiling_, input) == Keep::ring && (is_last || tiling_.steps == 0);
      if (pass.reads[input.term] || needs_refill) sources.push_back(inputs_[index]);
    }
    slab_.push_back(fmt::format("tile.sweep<{}>([&](const Position<Index>& at) NORMRUN_INLINE {{", number));
    for (const std::string& line : expressions_.end_pass()) slab_.push_back("  " + line);
    slab_.push_back("}" + after_commas(sources) + ");");
    if (!accumulators.combined.empty()) slab_.push_back("tile.combine(" + join(accumulators.combined) + ");");
    if (!accumulators.folded.empty()) slab_.push_back("tile.fold(" + join(accumulators.folded) + ");");
  }

  void write_slab_stores() {
    Lines stores;
    for (const Store& store : region_.stores) {
      if (region_.varies_along_loop(store.axes) || store.partial_stride != 0) continue;
      const Term& term = region_.terms[store.term];
      const std::string value = expressions_.in_slab(expressions_.unrounded(store.term));
      const std::string chosen = declarations_.is_first(store.axes, false);
      const std::string target = pointer(store.access, term, true, AccessPattern::uniform);
      stores.push_back(fmt::format("  {}{}[{}] = narrow_one<{}>({});", chosen.empty() ? "" : "if (" + chosen + ") ",
                                   target, declarations_.offset(store.access), type_name(term.dtype), value));
    }
    if (stores.empty()) return;
    slab_.emplace_back("if (const Place<Index> at = tile.place(); tile.is_writer()) {");
    append_all(slab_, stores);
    slab_.emplace_back("}");
  }

  const Region& region_;
  const Tiling& tiling_;
  const Workload load_;
  const SharedLayout shared_;
  const Passes passes_;
  /// In shared memory, for the next output of an interleaved walk.
  int next_piece_ = shared_.shifting;
  Lines prologue_;
  Lines slab_;
  Lines epilogue_;
  /// The sources, in the workload's order, then the parameters.
  Lines inputs_;
  Declarations declarations_;
  Expressions expressions_;
};

}  // namespace

KernelSource generate_source(const Region& region, const Tiling& tiling, const std::string& name,
                             SymbolValues largest) {
  return KernelWriter(region, tiling).write(name, largest);
}

}  // namespace normrun::cuda
