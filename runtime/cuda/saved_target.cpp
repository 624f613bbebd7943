#include "cuda/saved_target.hpp"

namespace normrun::cuda {
namespace {

int saved_number(const SavedKernels& saved, const char* key, int fallback) {
  return saved.target.contains(key) ? static_cast<int>(saved.target.at(key)) : fallback;
}

}  // namespace

std::map<std::string, std::int64_t> save_target(const Target& target, int cuda_major) {
  std::map<std::string, std::int64_t> numbers{{"arch", target.arch},
                                              {"multiprocessors", target.sm_count},
                                              {"l2_bytes", target.l2_bytes},
                                              {"gigabytes_a_second", target.gigabytes_per_second},
                                              {"megahertz", target.megahertz}};
  if (target.cluster_limit != max_cluster_size) numbers["cluster_limit"] = target.cluster_limit;
  if (target.spared_sms != 0) numbers["spared_multiprocessors"] = target.spared_sms;
  if (cuda_major != 0) numbers["cuda"] = cuda_major;
  return numbers;
}

int saved_cuda_major(const SavedKernels& saved) { return saved_number(saved, "cuda", 0); }

bool was_planned_for(const SavedKernels& saved, int arch, int most_sms) {
  return saved_number(saved, "arch", 0) == arch && saved_number(saved, "multiprocessors", 0) <= most_sms;
}

Target restore_target(const SavedKernels& saved, Target target) {
  // A plan for fewer SMs than this GPU has already leaves those.
  const int unused_sms = target.sm_count - saved_number(saved, "multiprocessors", target.sm_count);
  const int spared_sms = std::max(target.spared_sms - unused_sms, saved_number(saved, "spared_multiprocessors", 0));
  target.spared_sms = std::min(spared_sms, target.sm_count - unused_sms - 1);
  target.sm_count -= unused_sms;
  target.l2_bytes = saved_number(saved, "l2_bytes", target.l2_bytes);
  target.gigabytes_per_second = saved_number(saved, "gigabytes_a_second", target.gigabytes_per_second);
  target.megahertz = saved_number(saved, "megahertz", target.megahertz);
  target.cluster_limit = std::min(target.cluster_limit, saved_number(saved, "cluster_limit", max_cluster_size));
  return target;
}

}  // namespace normrun::cuda
