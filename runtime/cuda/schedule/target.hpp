#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace normrun::cuda {

constexpr int registers_per_sm = 65536;
constexpr int max_thread_registers = 255;
constexpr int portable_cluster_size = 8;
constexpr int max_cluster_size = 16;

/// What planning needs to know of a GPU.
struct Target {
  /// 90 for sm_90.
  int arch;
  int sm_count;
  int shared_bytes_per_sm;
  int threads_per_sm;
  int l2_bytes;
  /// The peak memory bandwidth.
  int gigabytes_per_second;
  /// The highest clock of its SMs.
  int megahertz;
  /// The newest major version of CUDA that its driver runs; 0 for a GPU that is not at hand.
  int driver_major = 0;
  /// It is lowered where the driver refuses a cluster, or where there are fewer SMs to use.
  int cluster_limit = max_cluster_size;
  /// `sm_count` is only a part of the GPU's.
  bool is_limited = false;
  /// The SMs that cooperative launches leave to other kernels.
  int spared_sms = 0;

  bool has_clusters() const { return arch >= 90; }
  /// The largest to try. Only data-center GPUs may have more than the portable size.
  int largest_cluster() const {
    return !has_clusters()
               ? 1
               : std::min(cluster_limit, arch < 110 && sm_count >= 100 ? max_cluster_size : portable_cluster_size);
  }
  /// The same GPU with at most that many SMs; with 0, as it is.
  Target limited_to(int sms) const;
  /// The same GPU, where collectives run beside our kernels.
  Target beside_collectives() const;
  /// Its SMs if it is limited, else 0.
  int sm_limit() const { return is_limited ? sm_count : 0; }
  /// The shared memory of a block where `blocks` are to share an SM. The driver keeps 1 KiB of each.
  int shared_bytes_for(int blocks) const { return (shared_bytes_per_sm / blocks - 1024) / 128 * 128; }

  /// At the peak bandwidth and the highest clock, of which a busy GPU reaches about the same share.
  std::int64_t cycles_to_move(std::int64_t bytes) const { return bytes * megahertz / 1000 / gigabytes_per_second; }
  /// At the peak bandwidth.
  double microseconds_to_move(double bytes) const { return bytes / 1000 / gigabytes_per_second; }
  std::string name() const { return "sm_" + std::to_string(arch); }

  friend bool operator==(const Target&, const Target&) = default;
};

/// A typical GPU of an architecture such as "sm_90".
Target typical_target(const std::string& arch);

}  // namespace normrun::cuda
