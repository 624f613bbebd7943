#pragma once

#include <cmath>
#include <string_view>

#include "cuda/schedule/launch_grid.hpp"

namespace normrun::cuda {

/// One named cause of time. Its name begins with the term of the cost model that it adds to: "memory.", "requests.",
/// "issue.", "latency." or "serial.". Its amount times its fitted weight is microseconds.
struct CostFeature {
  std::string_view name;
  double amount;
};

/// One launch as the cost model sees it, and the list of its features. A feature's name says what its amount counts.
class CostSheet {
 public:
  CostSheet(const Schedule& schedule, const Workload& workload, const Target& target, SymbolValues sizes);

  void add(std::string_view name, double amount) {
    if (amount > 0) features.push_back({name, amount});
  }
  /// A share by which the bytes take longer than in a copy.
  void add_stretch(std::string_view name, double share) { add(name, share * memory_microseconds); }
  /// Instructions that each thread issues for each slab.
  void add_instructions(std::string_view name, double count) { add(name, count * instruction_microseconds); }
  /// Something that happens once in each wave.
  void add_per_wave(std::string_view name, double amount) { add(name, amount * std::ceil(waves)); }
  /// By Little's law, memory is busy only with enough bytes requested at once.
  void add_steps_in_flight(double steps);

  const Schedule& schedule;
  const Workload& workload;
  const Target& target;
  LoopShape loop;
  LaunchGrid grid;
  /// Vectors in a full-size tensor.
  double vectors;
  /// Blocks at work together, the SMs that they occupy, and the slabs that each takes in turn.
  double resident_blocks;
  double busy_sms;
  double waves;
  /// The share of a slab that stays on the chip.
  double held;
  /// To read and write each tensor once, at the peak.
  double memory_microseconds;
  /// For every thread to issue one instruction for each slab.
  double instruction_microseconds;
  std::vector<CostFeature> features;
};

inline double real(std::int64_t count) { return static_cast<double>(count); }
inline double if_so(bool condition) { return condition ? 1 : 0; }

/// The features that all staging kinds share. Each kind adds its own in staging/.
void add_memory_costs(CostSheet& sheet);
void add_issue_costs(CostSheet& sheet);
void add_reduction_costs(CostSheet& sheet);
void add_launch_costs(CostSheet& sheet);
/// For the staging kinds whose loops have a length decided at run time.
void add_open_loop_costs(CostSheet& sheet);

std::vector<CostFeature> cost_features(const Schedule& schedule, const Workload& workload, const Target& target,
                                       SymbolValues sizes);

}  // namespace normrun::cuda
