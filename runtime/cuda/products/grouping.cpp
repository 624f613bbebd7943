#include "cuda/products/grouping.hpp"

#include <memory>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/fixed_sizes.hpp"
#include "compiler/region/split.hpp"
#include "cuda/products/matching.hpp"
#include "cuda/products/tiling.hpp"

namespace normrun::cuda {
namespace {

constexpr int max_products = 6;
/// A cache line for each thread of a block.
constexpr int max_parameter_bytes = 128 * product_threads;

/// One stage, or those of a finished kernel.
struct Unit {
  std::vector<Stage> stages{};
  std::vector<int> reads{};
  std::vector<int> writes{};
  std::optional<ProductKernel> kernel{};

  void add(Stage stage) {
    for (const int buffer : reads_of(stage)) append_once(reads, buffer);
    for (const int buffer : writes_of(stage)) append_once(writes, buffer);
    stages.push_back(std::move(stage));
  }
  const Region* region() const { return kernel ? nullptr : std::get_if<Region>(stages.data()); }
  const LibraryCall* call() const { return kernel ? nullptr : std::get_if<LibraryCall>(stages.data()); }
};

std::unique_ptr<Unit> unit_of(Stage stage) {
  auto unit = std::make_unique<Unit>();
  unit->add(std::move(stage));
  return unit;
}

/// Whether the order of two units matters, through any buffer but those that one `hands` to the other.
bool conflict(const Unit& one, const Unit& other, const std::vector<int>& handed = {}) {
  const auto overwrites = [&](const Unit& writer, const Unit& user) {
    return std::ranges::any_of(writer.writes, [&](int buffer) {
      return contains(user.writes, buffer) || (contains(user.reads, buffer) && !contains(handed, buffer));
    });
  };
  return overwrites(one, other) || overwrites(other, one);
}

bool can_share_kernel(const Product& one, const Product& other) {
  const auto likeness = [](const Product& product) {
    const Gemm& gemm = product.gemm;
    return std::tuple(product.a, gemm.a.leading, gemm.a.batch_stride, gemm.batches, gemm.rows, gemm.depth,
                      product.layout.dtype, product.layout.transposed, product.conversion.has_value());
  };
  return likeness(one) == likeness(other);
}

class Grouper {
 public:
  Grouper(Fusion& fusion, const Program& program, const Target& target)
      : fusion_(fusion), target_(target), fixed_(program), largest_(program.largest_sizes()) {
    for (Stage& stage : std::exchange(fusion.stages, {})) units_.push_back(unit_of(std::move(stage)));
  }

  ProductKernels run() && {
    // A kernel's stages move, so the products are listed first. One that has joined a kernel is then no call.
    std::vector<int> results;
    for (const auto& unit : units_) {
      if (unit->call() != nullptr && std::holds_alternative<Gemm>(unit->call()->work)) results.push_back(unit->writes[0]);
    }
    for (const int result : results) grow_from(*writers_of(result).front());
    ProductKernels kernels;
    for (const auto& unit : units_) {
      if (unit->kernel) kernels[count_of(fusion_.stages)] = *std::move(unit->kernel);
      std::ranges::move(unit->stages, std::back_inserter(fusion_.stages));
    }
    return kernels;
  }

 private:
  /// A product, with the units of its call and of the region that converts its weights.
  struct Candidate {
    Product product;
    std::vector<Unit*> units;
  };

  std::vector<Unit*> users_of(int buffer, std::vector<int> Unit::*use) const {
    std::vector<Unit*> users;
    for (const auto& unit : units_) {
      if (contains(*unit.*use, buffer)) users.push_back(unit.get());
    }
    return users;
  }
  std::vector<Unit*> readers_of(int buffer) const { return users_of(buffer, &Unit::reads); }
  std::vector<Unit*> writers_of(int buffer) const { return users_of(buffer, &Unit::writes); }

  /// Whether a buffer is a temporary that only these units read.
  bool is_private(int buffer, const std::vector<Unit*>& units) const {
    return !fusion_.buffers[buffer].binding &&
           std::ranges::all_of(readers_of(buffer), [&](Unit* reader) { return contains(units, reader); });
  }

  /// The one region that writes an operand, if it is a temporary that only these calls read, and only as that operand.
  Unit* private_producer(int buffer, const std::vector<Unit*>& calls) const {
    const auto reads_twice = [&](const Unit* unit) { return std::ranges::count(unit->call()->reads, buffer) > 1; };
    if (!is_private(buffer, calls) || std::ranges::any_of(calls, reads_twice)) return nullptr;
    const std::vector<Unit*> writers = writers_of(buffer);
    return writers.size() == 1 && writers[0]->region() != nullptr ? writers[0] : nullptr;
  }

  std::optional<Candidate> candidate_of(Unit& unit) const {
    const Gemm* const gemm = unit.call() != nullptr ? std::get_if<Gemm>(&unit.call()->work) : nullptr;
    const auto product = gemm != nullptr ? as_product(*unit.call(), fixed_.of(*gemm), largest_) : std::nullopt;
    if (!product) return std::nullopt;
    Unit* const producer = private_producer(product->weights, {&unit});
    const auto converted = producer != nullptr ? with_conversion(*product, fixed_.of(*producer->region())) : std::nullopt;
    return converted ? Candidate{*converted, {&unit, producer}} : Candidate{*product, {&unit}};
  }

  /// The units that lie between the members and must follow them. Nothing if a member must in turn follow one of those.
  std::optional<std::vector<Unit*>> find_followers(const std::vector<Unit*>& members) const {
    std::vector<Unit*> seen;
    std::vector<Unit*> followers;
    for (auto place = units_.begin(); seen.size() < members.size(); ++place) {
      const auto precedes = [&](const Unit* earlier) { return conflict(*earlier, **place); };
      if (contains(members, place->get())) {
        if (std::ranges::any_of(followers, precedes)) return std::nullopt;
        seen.push_back(place->get());
      } else if (std::ranges::any_of(seen, precedes) || std::ranges::any_of(followers, precedes)) {
        followers.push_back(place->get());
      }
    }
    return followers;
  }

  /// Makes these units members if they can run in the same kernel. Blocks do not wait for each other, so members may
  /// share only the buffers that are `handed` over on the chip.
  bool join(const std::vector<Unit*>& units, const std::vector<int>& handed = {}) {
    for (const Unit* unit : units) {
      if (std::ranges::any_of(members_, [&](const Unit* member) { return conflict(*member, *unit, handed); })) return false;
    }
    std::vector<Unit*> all = members_;
    append_all(all, units);
    if (!find_followers(all)) return false;
    members_ = std::move(all);
    return true;
  }

  /// A row norm promises the same bits for any number of rows, so the order of its additions may change only where
  /// nothing but products sees the result.
  bool may_reorder_sums(const Region& region) const {
    const std::vector<int> ready = Passes(region).ready;
    const auto is_product = [](const Unit* reader) {
      return reader->call() != nullptr && std::holds_alternative<Gemm>(reader->call()->work);
    };
    return !region.batch_invariant || std::ranges::all_of(region.stores, [&](const Store& store) {
      const int buffer = store.access.buffer;
      return ready[store.term] == 0 ||
             (!fusion_.buffers[buffer].binding && std::ranges::all_of(readers_of(buffer), is_product));
    });
  }

  /// Makes the unit the epilogue of the parts whose results it reads, if they have none yet.
  bool take_epilogue(Unit& unit, ProductKernel& kernel) {
    const auto feeds = [&](const ProductPart& part) { return !part.epilogue && contains(unit.reads, part.products[0].result); };
    std::vector<Product> products;
    for (const ProductPart& part : kernel.parts) {
      if (feeds(part)) products.push_back(part.products[0]);
    }
    if (products.empty() || unit.region() == nullptr || contains(members_, &unit)) return false;
    const auto part = with_epilogue(products, fixed_.of(*unit.region()));
    if (!part || !join({&unit}, map_to_vector(products, [](const Product& product) { return product.result; })))
      return false;
    std::erase_if(kernel.parts, feeds);
    kernel.parts.push_back(*part);
    return true;
  }

  /// Takes the elementwise start of a region that reduces. The rest then loads less, in each block that runs it.
  bool take_front(Unit& unit, int result, ProductKernel& kernel) {
    if (unit.region() == nullptr || unit.region()->reduced == 0 || !may_reorder_sums(*unit.region()) || !knob("NR_SPLIT", 1)) return false;
    const std::size_t buffer_count = fusion_.buffers.size();
    std::optional<SplitRegion> split = split_after_load(*unit.region(), result, fusion_.buffers);
    if (!split) return false;
    const auto front = units_.insert(std::ranges::find(units_, &unit, &std::unique_ptr<Unit>::get), unit_of(split->front));
    Unit whole = std::exchange(unit, std::move(*unit_of(split->rest)));
    if (take_epilogue(**front, kernel)) return true;
    unit = std::move(whole);
    units_.erase(front);
    fusion_.buffers.resize(buffer_count);
    return false;
  }

  void take_prologue(const std::vector<Unit*>& calls, ProductKernel& kernel) {
    const int a = kernel.lead().a;
    Unit* const unit = private_producer(a, calls);
    const auto reads_a = [&](Unit* member) { return !contains(calls, member) && contains(member->reads, a); };
    if (unit == nullptr || !may_reorder_sums(*unit->region()) || std::ranges::any_of(members_, reads_a) ||
        std::ranges::find_first_of(unit->reads, unit->writes) != unit->reads.end() || !knob("NR_PROLOGUE", 1))
      return;
    kernel.prologue = as_prologue(kernel.lead(), fixed_.of(*unit->region()), largest_);
    if (!kernel.prologue || !choose_tiling(kernel, target_, largest_) || !join({unit}, {a})) kernel.prologue.reset();
  }

  void grow_from(Unit& first) {
    const std::optional<Candidate> lead = candidate_of(first);
    members_.clear();
    if (!lead || !join(lead->units)) return;
    ProductKernel kernel{{{{lead->product}}}};
    std::vector<Unit*> calls{&first};
    for (Unit* reader : readers_of(lead->product.a)) {
      const auto other = reader != &first && count_of(calls) < max_products ? candidate_of(*reader) : std::nullopt;
      if (!other || !can_share_kernel(lead->product, other->product) || !join(other->units)) continue;
      kernel.parts.push_back({{other->product}});
      calls.push_back(reader);
    }
    for (const Unit* call : calls)
      std::ranges::any_of(readers_of(call->writes[0]), [&](Unit* reader) { return take_epilogue(*reader, kernel); });
    take_prologue(calls, kernel);
    const std::optional<ProductTiling> tiling = choose_tiling(kernel, target_, largest_);
    if (!tiling || tiling->expected_microseconds >= microseconds_apart(kernel, target_, largest_)) return;
    kernel.tiling = *tiling;
    for (const Unit* call : calls) {
      const int result = call->writes[0];
      std::ranges::any_of(readers_of(result), [&](Unit* reader) { return take_front(*reader, result, kernel); });
    }
    commit(std::move(kernel));
  }

  void commit(ProductKernel kernel) {
    if (kernel.prologue) kernel.on_chip.push_back(kernel.lead().a);
    for (const ProductPart& part : kernel.parts) {
      for (const Product& product : part.products) {
        if (product.conversion) kernel.on_chip.push_back(product.conversion->region.stores[0].access.buffer);
        if (is_private(product.result, members_)) kernel.on_chip.push_back(product.result);
      }
    }
    kernel.stages = count_of(members_);
    const std::vector<Unit*> followers = find_followers(members_).value();
    auto merged = std::make_unique<Unit>();
    for (Unit* member : members_) merged->add(std::move(member->stages[0]));
    for (const int index : merged->reads) {
      const Buffer& buffer = fusion_.buffers[index];
      const Size elements = fixed_.of(buffer.elements);
      if (buffer.binding && elements.is_static() && bytes_of(buffer.dtype, elements.factor()) <= max_parameter_bytes && knob("NR_WARM", 1))
        kernel.parameters[index] = static_cast<int>(bytes_of(buffer.dtype, elements.factor()));
    }
    merged->kernel = std::move(kernel);

    const auto is_member = [&](const auto& unit) { return contains(members_, unit.get()); };
    const auto after_last = std::find_if(units_.rbegin(), units_.rend(), is_member).base();
    const auto place = std::stable_partition(std::ranges::find_if(units_, is_member), after_last,
                                             [&](const auto& unit) { return !contains(followers, unit.get()); });
    units_.insert(place, std::move(merged));
    std::erase_if(units_, is_member);
  }

  Fusion& fusion_;
  const Target& target_;
  const FixedSizes fixed_;
  const Extents largest_;
  /// In an order in which they may run.
  std::vector<std::unique_ptr<Unit>> units_;
  /// Those of the kernel that is growing.
  std::vector<Unit*> members_;
};

}  // namespace

ProductKernels group_products(Fusion& fusion, const Program& program, const Target& target) {
  return Grouper(fusion, program, target).run();
}

}  // namespace normrun::cuda
