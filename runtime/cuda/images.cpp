#include "cuda/images.hpp"

#include <set>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/parallel.hpp"

namespace normrun::cuda {
namespace {

struct Job {
  const KernelSource* source;
  bool wide;
  std::string* image;
  std::string disk_key{};
};

const std::string& headers_hash() {
  static const std::string hash = [] {
    std::string all;
    for (const Header& header : kernel_headers()) all += header.text;
    return hash_of(all);
  }();
  return hash;
}

}  // namespace

std::string image_key(const KernelSource& source, const Target& target, bool wide) {
  return hash_of(fmt::format("{} {} {} {}", headers_hash(), target.arch, wide, source.text));
}

int complete_images(Images& images, const Blueprint& blueprint, const Toolchain& toolchain, const DiskCache& disk) {
  Images needed;
  std::vector<Job> jobs;
  const auto find_image = [&](const KernelSource& source, bool wide) {
    const std::string key = image_key(source, blueprint.target, wide);
    const auto [entry, is_new] = needed.try_emplace(key);
    if (!is_new) return;
    if (const auto known = images.find(key); known != images.end()) {
      entry->second = std::move(known->second);
      return;
    }
    const std::string disk_key = hash_of(key + toolchain.identity());
    entry->second = disk.get(EntryKind::kernel, disk_key).value_or("");
    if (entry->second.empty()) jobs.push_back({&source, wide, &entry->second, disk_key});
  };
  for (const Operation& operation : blueprint.operations) {
    for (const Variant& variant : variants_of(operation)) {
      find_image(variant.source, true);
      if (blueprint.serves_misaligned) find_image(variant.source, false);
    }
  }
  parallel_for(count_of(jobs), 1, [&](std::int64_t index, std::int64_t /*end*/) {
    const Job& job = jobs[index];
    *job.image = toolchain.compile(job.source->text, blueprint.target, job.wide);
    disk.put(EntryKind::kernel, job.disk_key, job.source->name + " for " + blueprint.target.name(), *job.image);
  });
  images = std::move(needed);
  std::set<const KernelSource*> compiled;
  for (const Job& job : jobs) compiled.insert(job.source);
  return count_of(compiled);
}

}  // namespace normrun::cuda
