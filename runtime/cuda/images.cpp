#include "cuda/images.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/parallel.hpp"

namespace normrun::cuda {
namespace {

const std::string& headers_hash() {
  static const std::string hash = [] {
    std::string all;
    for (const Header& header : kernel_headers()) all += header.text;
    return hash_of(all);
  }();
  return hash;
}

}  // namespace

std::string ImageStore::key(const KernelSource& source, Alignment alignment) const {
  return hash_of(fmt::format("{} {} {} {}", headers_hash(), target_.arch, alignment == Alignment::vector, source.text));
}

void ImageStore::offer(const Records& images, int cuda_major) {
  images_.insert(images.begin(), images.end());
  cuda_major_ = std::max(cuda_major_, cuda_major);
}

int ImageStore::build(const LaunchPlan& plan, Alignment alignment) {
  const auto disk_key = [&](const std::string& own) { return hash_of(own + toolchain_->identity(target_)); };
  std::map<std::string, const KernelSource*> missing;
  for (const Operation& operation : plan.operations) {
    for (const Variant& variant : variants_of(operation)) {
      const std::string own = key(variant.source, alignment);
      if (images_.contains(own) || missing.contains(own)) continue;
      cuda_major_ = std::max(cuda_major_, toolchain_->cuda_major(target_));
      if (const auto cached = disk_.get(EntryKind::kernel, disk_key(own)); cached && !cached->empty()) {
        images_[own] = *cached;
      } else {
        missing[own] = &variant.source;
      }
    }
  }
  const std::vector<std::string> keys = keys_of(missing);
  std::vector<std::string> compiled(keys.size());
  parallel_for(count_of(keys), 1, [&](std::int64_t index, std::int64_t /*end*/) {
    const KernelSource& source = *missing.at(keys[index]);
    compiled[index] = toolchain_->compile(source.text, target_, alignment);
    disk_.put(EntryKind::kernel, disk_key(keys[index]), source.name + " for " + target_.name(), compiled[index]);
  });
  for (std::size_t index = 0; index < keys.size(); ++index) images_[keys[index]] = std::move(compiled[index]);
  return count_of(keys);
}

Records ImageStore::built(const LaunchPlan& plan) const {
  Records usable;
  for (const Operation& operation : plan.operations) {
    for (const Variant& variant : variants_of(operation)) {
      for (const Alignment alignment : {Alignment::vector, Alignment::element}) {
        if (const auto found = images_.find(key(variant.source, alignment)); found != images_.end())
          usable.insert(*found);
      }
    }
  }
  return usable;
}

}  // namespace normrun::cuda
