#include "cuda/executable.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "cuda/loaded.hpp"

namespace normrun::cuda {
namespace {

/// From the largest sizes down to the least, halving. A library picks other kernels as the sizes change.
std::vector<Extents> doubling_sizes(const Program& program) {
  std::vector<Extents> samples{program.largest_sizes()};
  while (true) {
    Extents next = samples.back();
    for (std::size_t index = 0; index < next.size(); ++index)
      next[index] = std::max(next[index] / 2, program.symbols[index].least);
    if (next == samples.back()) return samples;
    samples.push_back(next);
  }
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Loaded loaded, const Program& program, const Images& images) : loaded_(std::move(loaded)) {
    if (!loaded_.card) return;
    const Card& card = *loaded_.card;
    const Target& target = loaded_.blueprint.target;
    std::map<std::string, std::shared_ptr<const Kernel>> by_key;
    const auto load_build = [&](const Variant& variant, bool wide) {
      const std::string key = image_key(variant.source, target, wide);
      if (!by_key.contains(key)) by_key[key] = card.load(images.at(key), variant.source.name, variant.shape);
      return by_key[key];
    };
    for (const Operation& operation : loaded_.blueprint.operations) {
      loaded_.kernels.push_back(map_to_vector(variants_of(operation), [&](const Variant& variant) {
        LoadedVariant builds{load_build(variant, true), load_build(variant, !loaded_.blueprint.serves_misaligned),
                             capacity_of(variant.tiling, target)};
        builds.capacity = std::min({builds.capacity, builds.wide->capacity(), builds.narrow->capacity()});
        return builds;
      }));
      if (const Product* product = product_of(operation)) card.preload(*product, doubling_sizes(program));
    }
    loaded_.constants = upload_constants(program, card);
    loaded_.largest_sizes = program.largest_sizes();
  }

  const Outline& outline() const override { return loaded_.blueprint.outline; }

  std::unique_ptr<Runner> make_runner() const override {
    if (!loaded_.card)
      refuse("", "a plan compiled for an architecture alone cannot run; save it, and load it where the GPU is");
    return make_launcher(loaded_);
  }

 private:
  Loaded loaded_;
};

}  // namespace

std::shared_ptr<const Executable> load(Blueprint blueprint, const Program& program, const Images& images,
                                       std::shared_ptr<const Card> card) {
  return std::make_shared<CudaExecutable>(Loaded{std::move(blueprint), std::move(card)}, program, images);
}

}  // namespace normrun::cuda
