#include "cuda/executable.hpp"

#include <mutex>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/launcher.hpp"
#include "cuda/saved_target.hpp"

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
  CudaExecutable(LoadedPlan loaded, const Program& program, ImageStore images)
      : loaded_(std::move(loaded)), images_(std::move(images)) {
    if (!loaded_.gpu) return;
    loaded_.kernels = load_kernels(Alignment::vector);
    loaded_.unaligned_kernels = [this]() -> const Kernels& {
      const std::lock_guard lock(mutex_);
      if (!unaligned_) unaligned_ = load_kernels(Alignment::element);
      return *unaligned_;
    };
    for (const Operation& operation : loaded_.plan.operations) {
      if (const Gemm* gemm = gemm_of(operation))
        loaded_.gpu->preload(*gemm, doubling_sizes(program), loaded_.plan.target.sm_limit());
    }
    loaded_.constants = upload_constants(program, *loaded_.gpu);
    loaded_.largest_sizes = program.largest_sizes();
  }

  const PlanSummary& summary() const override { return loaded_.plan.summary; }

  /// The images include the build for unaligned pointers, so that a plan file never needs NVRTC.
  SavedKernels saved_kernels(bool with_images) const override {
    const std::lock_guard lock(mutex_);
    const LaunchPlan& plan = loaded_.plan;
    if (with_images) images_.build(plan, Alignment::element);
    return {save_target(plan.target, with_images ? images_.cuda_major() : 0), plan.schedules,
            with_images ? images_.built(plan) : Records(), plan.summary.cuts};
  }

  std::unique_ptr<Runner> make_runner() const override {
    if (!loaded_.gpu)
      refuse("", "a plan compiled for an architecture alone cannot run; save it, and load it where the GPU is");
    return make_launcher(loaded_);
  }

 private:
  Kernels load_kernels(Alignment alignment) const {
    images_.build(loaded_.plan, alignment);
    std::map<std::string, std::shared_ptr<const Kernel>> by_key;
    return map_to_vector(loaded_.plan.operations, [&](const Operation& operation) {
      return map_to_vector(variants_of(operation), [&](const Variant& variant) {
        const std::string key = images_.key(variant.source, alignment);
        if (!by_key.contains(key))
          by_key[key] = loaded_.gpu->load(images_.image(key), variant.source.name, variant.shape);
        return by_key[key];
      });
    });
  }

  LoadedPlan loaded_;
  /// Pointers are seldom unaligned, so those builds are made on first need, under this lock.
  mutable std::mutex mutex_;
  mutable ImageStore images_;
  std::optional<Kernels> unaligned_;
};

}  // namespace

std::shared_ptr<const Executable> load(LaunchPlan plan, const Program& program, ImageStore images,
                                       std::shared_ptr<const Gpu> gpu) {
  return std::make_shared<CudaExecutable>(LoadedPlan{std::move(plan), std::move(gpu)}, program, std::move(images));
}

}  // namespace normrun::cuda
