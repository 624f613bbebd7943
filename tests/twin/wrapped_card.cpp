#include "twin/wrapped_card.hpp"

#include "cuda/card.hpp"
#include "cuda/toolchain.hpp"

namespace twin {
namespace {

using namespace normrun;
using namespace normrun::cuda;

class WrappedKernel final : public Kernel {
 public:
  WrappedKernel(std::shared_ptr<const Kernel> inner, const Hooks& hooks) : inner_(std::move(inner)), hooks_(hooks) {}

  std::int64_t capacity() const override { return inner_->capacity(); }
  void launch(std::int64_t blocks, std::span<std::uint64_t> arguments, void* stream, bool overlaps) const override {
    hooks_.before_call();
    inner_->launch(blocks, arguments, stream, overlaps);
    hooks_.after_launch(arguments);
  }

 private:
  std::shared_ptr<const Kernel> inner_;
  const Hooks& hooks_;
};

class WrappedCard final : public Card, public Toolchain {
 public:
  WrappedCard(Provisions inner, const Hooks& hooks) : inner_(std::move(inner)), hooks_(hooks) {}

  std::string identity() const override { return inner_.toolchain->identity(); }
  std::string compile(const std::string& source, const Target& target, bool wide) const override {
    hooks_.before_call();
    return inner_.toolchain->compile(source, target, wide);
  }

  std::string name() const override { return inner_.card->name(); }
  std::string description() const override { return name(); }
  const Target& target() const override { return inner_.card->target(); }
  std::int64_t free_bytes() const override { return card().free_bytes(); }
  Allocation allocate(std::int64_t bytes) const override { return counted(card().allocate(bytes)); }
  void upload(void* to, const void* from, std::int64_t bytes) const override { card().upload(to, from, bytes); }
  void download(void* to, const void* from, std::int64_t bytes) const override { card().download(to, from, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes, void* stream) const override {
    card().copy(to, from, bytes, stream);
  }
  std::vector<double> time(const std::function<void(void*)>& work) const override { return card().time(work); }
  std::shared_ptr<const Kernel> load(const std::string& image, const std::string& name,
                                     const KernelShape& shape) const override {
    return counted(std::make_shared<WrappedKernel>(card().load(image, name, shape), hooks_));
  }
  std::unique_ptr<Multiplier> make_multiplier(const Product& product, SymbolValues largest) const override {
    return card().make_multiplier(product, largest);
  }
  Handle create_stream() const override { return counted(card().create_stream()); }
  Handle create_event(bool timed) const override { return counted(card().create_event(timed)); }
  bool enter(const char* label) const override { return card().enter(label); }
  void leave(bool entered) const noexcept override { inner_.card->leave(entered); }
  void record(void* event, void* stream) const override { card().record(event, stream); }
  void wait(void* stream, void* event) const override { card().wait(stream, event); }
  double microseconds_between(void* start, void* end) const override { return card().microseconds_between(start, end); }

 private:
  const Card& card() const {
    hooks_.before_call();
    return *inner_.card;
  }

  template <class Resource>
  std::shared_ptr<Resource> counted(const std::shared_ptr<Resource>& resource) const {
    return {std::make_shared<std::pair<std::shared_ptr<Resource>, std::shared_ptr<int>>>(resource, hooks_.token),
            resource.get()};
  }

  Provisions inner_;
  const Hooks& hooks_;
};

}  // namespace

Provisions wrapped(const Provisions& inner, const Hooks& hooks) {
  const auto card = std::make_shared<WrappedCard>(inner, hooks);
  return {.card = card, .toolchain = card.get()};
}

}  // namespace twin
