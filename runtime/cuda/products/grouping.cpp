#include "cuda/products/grouping.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/fixed_sizes.hpp"
#include "cuda/products/epilogues.hpp"
#include "cuda/products/operands.hpp"
#include "cuda/products/stage_order.hpp"
#include "cuda/products/tiling.hpp"
#include "cuda/schedule/cost/cost_model.hpp"

namespace normrun::cuda {
namespace {

constexpr int max_products = 6;

bool can_share_kernel(const Product& one, const Product& other) {
  const auto likeness = [](const Product& product) {
    const Gemm& gemm = product.gemm;
    const StoredMatrix& weights = product.weights;
    return std::tuple(product.a.buffer, gemm.a.leading, gemm.a.batch_stride, gemm.batches, gemm.rows, gemm.depth,
                      weights.layout.dtype, weights.layout.transposed, weights.conversion.has_value());
  };
  return likeness(one) == likeness(other);
}

class Grouper {
 public:
  Grouper(Fusion& fusion, const Program& program, const Target& target, const Capabilities& capabilities)
      : fusion_(fusion),
        target_(target),
        capabilities_(capabilities),
        fixed_(program),
        largest_(program.largest_sizes()),
        order_(std::exchange(fusion.stages, {})) {}

  ProductKernels run() && {
    // A kernel's stages move, so the products are listed first. One that has joined a kernel is then no call.
    std::vector<int> results;
    for (const auto& unit : order_.units()) {
      if (unit->gemm() != nullptr) results.push_back(unit->writes[0]);
    }
    for (const int result : results) grow_from(*order_.writers_of(result).front());
    ProductKernels kernels;
    for (const auto& unit : order_.units()) {
      if (unit->kernel) kernels[count_of(fusion_.stages)] = *std::move(unit->kernel);
      std::ranges::move(unit->stages, std::back_inserter(fusion_.stages));
    }
    return kernels;
  }

 private:
  /// A kernel while it grows.
  struct Group {
    ProductKernel kernel{};
    Units members{};
    /// The members that are products.
    Units calls{};
  };

  void grow_from(Unit& first) {
    Group group;
    if (!take_product(first, group)) return;
    if (group.kernel.lead().has_few_rows) return grow_few_rows(std::move(group));
    // With many rows a second product joins only for a gate, whose region reads both results.
    for (Unit* reader : order_.readers_of(first.writes[0])) {
      for (Unit* other : order_.readers_of(group.kernel.lead().a.buffer)) {
        Group gated = group;
        if (other->gemm() != nullptr && contains(reader->reads, other->writes[0]) && take_product(*other, gated) &&
            grow_many_rows(std::move(gated)))
          return;
      }
    }
    grow_many_rows(std::move(group));
  }

  void grow_few_rows(Group group) {
    for (Unit* reader : order_.readers_of(group.kernel.lead().a.buffer)) {
      if (count_of(group.calls) < max_products) take_product(*reader, group);
    }
    for_each_reader(group, [&](Unit& reader, int /*result*/) { return take_epilogue(reader, group); });
    const std::optional<TilingChoice> choice = tile_with_best_prologue(group, &Grouper::take_row_prologue);
    if (!choice || choice->gain() <= 0) return;
    // A norm after a product then loads less, in each block that runs it as a prologue.
    for_each_reader(group, [&](Unit& reader, int result) {
      const auto split = [&](const Region& region) {
        return may_reorder_sums(region) ? split_after_load(region, result, fusion_.buffers) : std::nullopt;
      };
      return static_cast<bool>(take_front(reader, split, group));
    });
    commit(std::move(group), choice->tiling);
  }

  bool grow_many_rows(Group group) {
    std::function<void()> undo_split;
    std::optional<Region> rest;
    const auto split = [&](const Region& region) {
      std::optional<SplitRegion> parts = split_after_reductions(region, fusion_.buffers, capabilities_);
      rest = parts ? parts->rest : std::nullopt;
      return parts;
    };
    for_each_reader(group, [&](Unit& reader, int /*result*/) {
      if (reader.region() == nullptr || group.kernel.parts[0].epilogue || undo_split) return false;
      const Region whole = *reader.region();
      if (whole.reduced == 0 ? !take_epilogue(reader, group) : !(undo_split = take_front(reader, split, group)))
        return false;
      group.kernel.parts.back().microseconds_apart =
          microseconds_of(whole) - (undo_split && rest ? microseconds_of(*rest) - gain_as_prologue(*rest) : 0);
      return true;
    });
    const std::optional<TilingChoice> choice =
        group.kernel.parts.size() == 1 ? tile_with_best_prologue(group, &Grouper::take_converted_rows) : std::nullopt;
    // cuBLASLt has many more kernels to choose from, so only a clear gain takes a product from it.
    constexpr double least_gain = 0.03;
    const bool pays = choice && choice->gain() > least_gain * choice->microseconds_apart;
    if (pays) commit(std::move(group), choice->tiling);
    if (!pays && undo_split) undo_split();
    return pays;
  }

  double microseconds_of(const Region& region) const {
    const Workload workload(region);
    const std::vector<Schedule> ranked = rank_schedules(workload, target_, largest_);
    return ranked.empty() ? 0 : expected_microseconds(ranked.front(), workload, target_, largest_);
  }

  /// What a later product with many rows will gain by computing its `a` in place of this region.
  double gain_as_prologue(const Region& region) const {
    const auto gain = [](const std::optional<TilingChoice>& choice) {
      return choice ? std::max(choice->gain(), 0.0) : 0;
    };
    const Units readers = order_.readers_of(region.stores[0].access.buffer);
    Group group;
    if (readers.size() != 1 || !take_product(*readers[0], group) || group.kernel.lead().has_few_rows ||
        group.kernel.lead().a.buffer != region.stores[0].access.buffer)
      return 0;
    const double plain = gain(tile(group));
    return gain(tile_with_best_prologue(group, &Grouper::take_converted_rows)) - plain;
  }

  std::optional<TilingChoice> tile(Group& group) const {
    group.kernel.on_chip = find_on_chip(group);
    return group.kernel.lead().has_few_rows ? tile_few_rows(group.kernel, target_, largest_)
                                            : tile_many_rows(group.kernel, fusion_.buffers, target_, largest_);
  }

  /// Keeps the prologue that `take` finds only if the kernel then gains more.
  std::optional<TilingChoice> tile_with_best_prologue(Group& group, bool (Grouper::*take)(Group&) const) const {
    const std::optional<TilingChoice> plain = tile(group);
    Group whole = group;
    const std::optional<TilingChoice> with_prologue = (this->*take)(whole) ? tile(whole) : std::nullopt;
    if (!with_prologue || (plain && plain->gain() >= with_prologue->gain())) return plain;
    group = std::move(whole);
    return with_prologue;
  }

  /// Offers the readers of each product's result to `take`, until it takes one.
  void for_each_reader(const Group& group, const std::function<bool(Unit&, int)>& take) const {
    for (const Unit* call : group.calls) {
      const int result = call->writes[0];
      std::ranges::any_of(order_.readers_of(result), [&](Unit* reader) { return take(*reader, result); });
    }
  }

  bool join(const Units& units, Group& group, const std::vector<int>& handed = {}) const {
    if (!order_.can_join(group.members, units, handed)) return false;
    append_all(group.members, units);
    return true;
  }

  /// Whether a buffer is a temporary that only these units read.
  bool is_private(int buffer, const Units& units) const {
    return !fusion_.buffers[buffer].binding &&
           std::ranges::all_of(order_.readers_of(buffer), [&](Unit* reader) { return contains(units, reader); });
  }

  /// The one region that writes an operand, if it is a temporary that only these calls read, and only as that operand.
  Unit* private_producer(int buffer, const Units& calls) const {
    const auto reads_twice = [&](const Unit* unit) { return std::ranges::count(unit->call()->reads, buffer) > 1; };
    if (!is_private(buffer, calls) || std::ranges::any_of(calls, reads_twice)) return nullptr;
    const Units writers = order_.writers_of(buffer);
    return writers.size() == 1 && writers[0]->region() != nullptr ? writers[0] : nullptr;
  }

  /// Adds a product as a part of its own, with few rows along with the region that converts its weights.
  bool take_product(Unit& unit, Group& group) const {
    auto product =
        unit.gemm() != nullptr ? as_product(*unit.call(), fixed_.of(*unit.gemm()), target_, largest_) : std::nullopt;
    if (!product) return false;
    Units units{&unit};
    if (Unit* const producer = product->has_few_rows ? private_producer(product->weights.buffer, units) : nullptr) {
      const auto converted = as_converted_weights(product->gemm, fixed_.of(*producer->region()));
      if (converted) units.push_back(producer);
      product->weights = converted.value_or(product->weights);
    }
    if ((!group.calls.empty() && !can_share_kernel(group.kernel.lead(), *product)) || !join(units, group)) return false;
    group.kernel.parts.push_back({{*product}});
    group.calls.push_back(&unit);
    return true;
  }

  /// Makes the unit the epilogue of the parts whose results it reads, if they have none yet.
  bool take_epilogue(Unit& unit, Group& group) const {
    const auto feeds = [&](const ProductPart& part) {
      return !part.epilogue && contains(unit.reads, part.products[0].result);
    };
    std::vector<Product> products;
    for (const ProductPart& part : group.kernel.parts) {
      if (feeds(part)) products.push_back(part.products[0]);
    }
    if (products.empty() || unit.region() == nullptr) return false;
    const auto part = with_epilogue(products, fixed_.of(*unit.region()));
    if (!part || !join({&unit}, group, map_to_vector(products, [](const Product& product) { return product.result; })))
      return false;
    std::erase_if(group.kernel.parts, feeds);
    group.kernel.parts.push_back(*part);
    return true;
  }

  /// Splits a region that reduces, and takes its front as an epilogue. Returns what undoes the split, or else nothing.
  std::function<void()> take_front(Unit& unit, const std::function<std::optional<SplitRegion>(const Region&)>& split,
                                   Group& group) {
    if (unit.region() == nullptr || unit.region()->reduced == 0 || contains(group.members, &unit)) return {};
    const std::optional<SplitRegion> parts = split(*unit.region());
    if (!parts) return {};
    std::function<void()> undo = order_.split(unit, *parts);
    if (take_epilogue(unit, group)) return undo;
    undo();
    return {};
  }

  /// A row norm promises the same bits for any number of rows, so the order of its additions may change only where
  /// nothing but products sees the result.
  bool may_reorder_sums(const Region& region) const {
    const std::vector<int> ready = Passes(region).ready;
    const auto is_product = [](const Unit* reader) { return reader->gemm() != nullptr; };
    return !region.batch_invariant || std::ranges::all_of(region.stores, [&](const Store& store) {
      const int buffer = store.access.buffer;
      return ready[store.term] == 0 ||
             (!fusion_.buffers[buffer].binding && std::ranges::all_of(order_.readers_of(buffer), is_product));
    });
  }

  /// Every block runs a row prologue, so that may not overwrite what it reads.
  bool take_row_prologue(Group& group) const {
    const int a = group.kernel.lead().a.buffer;
    Unit* const unit = private_producer(a, group.calls);
    if (unit == nullptr || !may_reorder_sums(*unit->region()) ||
        std::ranges::find_first_of(unit->reads, unit->writes) != unit->reads.end())
      return false;
    group.kernel.prologue = as_row_prologue(group.kernel.lead(), fixed_.of(*unit->region()), largest_);
    return group.kernel.prologue && join({unit}, group, {a});
  }

  bool take_converted_rows(Group& group) const {
    const int a = group.kernel.lead().a.buffer;
    Unit* const unit = private_producer(a, group.calls);
    const auto converted =
        unit != nullptr ? as_converted_rows(group.kernel.lead().gemm, fixed_.of(*unit->region())) : std::nullopt;
    if (!converted || !join({unit}, group, {a})) return false;
    group.kernel.parts[0].products[0].a = *converted;
    return true;
  }

  /// The temporaries that members write, and that no other unit reads.
  std::vector<int> find_on_chip(const Group& group) const {
    std::vector<int> on_chip;
    if (group.kernel.prologue) on_chip.push_back(group.kernel.lead().a.buffer);
    for (const ProductPart& part : group.kernel.parts) {
      for (const Product& product : part.products) {
        for (const StoredMatrix* operand : {&product.a, &product.weights}) {
          if (operand->conversion) on_chip.push_back(operand->conversion->region.stores[0].access.buffer);
        }
        if (is_private(product.result, group.members)) on_chip.push_back(product.result);
      }
    }
    return on_chip;
  }

  /// The inputs that are small, and the scales of dequantized weights.
  std::map<int, int> find_parameters(const Group& group) const {
    constexpr std::int64_t small_bytes = 32 << 10;
    std::map<int, int> parameters;
    const auto add = [&](int index, std::int64_t most_bytes) {
      const Buffer& buffer = fusion_.buffers[index];
      const Size elements = fixed_.of(buffer.elements);
      if (buffer.binding && elements.is_static() && bytes_of(buffer.dtype, elements.factor()) <= most_bytes)
        parameters[index] = static_cast<int>(bytes_of(buffer.dtype, elements.factor()));
    };
    for (const Unit* member : group.members) {
      for (const int buffer : member->reads) add(buffer, small_bytes);
    }
    for (const ProductPart& part : group.kernel.parts) {
      for (const Product& product : part.products) {
        if (!product.weights.conversion) continue;
        for (const int buffer : reads_of(product.weights.conversion->region)) add(buffer, target_.l2_bytes / 8);
        parameters.erase(product.weights.buffer);
      }
    }
    return parameters;
  }

  void commit(Group group, const ProductTiling& tiling) {
    group.kernel.tiling = tiling;
    group.kernel.on_chip = find_on_chip(group);
    if (group.kernel.lead().has_few_rows) group.kernel.parameters = find_parameters(group);
    group.kernel.stages = count_of(group.members);
    order_.merge(group.members).kernel = std::move(group.kernel);
  }

  Fusion& fusion_;
  const Target& target_;
  const Capabilities& capabilities_;
  const FixedSizes fixed_;
  const Extents largest_;
  StageOrder order_;
};

}  // namespace

ProductKernels group_products(Fusion& fusion, const Program& program, const Target& target,
                              const Capabilities& capabilities) {
  return Grouper(fusion, program, target, capabilities).run();
}

}  // namespace normrun::cuda
