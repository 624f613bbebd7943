// Products of few rows whose weights a region computes, as by dequantizing them. Each thread computes a panel of
// columns at a time and multiplies it while it is in the cache, so the whole weights never reach memory.
#pragma once

#include <map>

#include "backend/gemm_runner.hpp"
#include "cpu/region_runner.hpp"

namespace normrun::cpu {

/// A region and the product that reads its result, both cut down to their first panel.
struct WeightPanels {
  /// The region's place among the stages.
  int conversion_stage;
  Region conversion;
  LibraryCall call;
  /// The columns of all panels together.
  std::int64_t columns;
  /// A panel starts at a multiple of so many columns.
  std::int64_t granule;
  /// By buffer that the region loads: the bits from one granule to the next.
  std::map<int, std::int64_t> granule_bits;

  const Gemm& product() const { return std::get<Gemm>(call.work); }
  std::int64_t width() const { return product().columns.factor(); }
};

/// By the place of each such product among the stages.
std::map<int, WeightPanels> find_weight_panels(const Fusion& fusion, const Program& program, SymbolValues largest);

struct TiledPanels {
  TiledPanels(WeightPanels found, SymbolValues largest, int most_threads);

  WeightPanels panels;
  TileProgram program;
  Tiling tiling;
  int threads;
  /// Each thread's scratch memory holds a panel, and then what the product needs.
  std::int64_t panel_bytes;
  std::int64_t thread_bytes;
};

class PanelRunner {
 public:
  explicit PanelRunner(const TiledPanels& tiled);

  void resize(std::span<std::int64_t> sizes);
  /// `address_of` maps a buffer's index to its memory.
  void run(const Call& call, std::span<Worker> workers, std::byte* scratch,
           const std::function<std::byte*(int)>& address_of);

 private:
  const TiledPanels& tiled_;
  /// One for each thread.
  std::vector<RegionRunner> conversions_;
  std::unique_ptr<GemmRunner> product_;
};

}  // namespace normrun::cpu
