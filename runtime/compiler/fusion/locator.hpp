#pragma once

#include "compiler/fusion/fusion_state.hpp"

namespace normrun {

/// Why a value cannot be had in a draft, and the value whose being in memory would mend that.
struct Obstacle {
  std::string reason;
  std::optional<ValueId> to_materialize{};
};

inline constexpr const char* reshape_obstacle = "a reshape cuts across the axes in use";
/// Past this many, a concat's parts are written into one buffer first.
constexpr int max_concat_parts = 8;

/// Finds where a value's elements lie in memory, looking through views, concats and gathers.
class Locator {
 public:
  /// `position` is the reading draft's place in the order of execution.
  Locator(FusionState& state, int position) : state_(state), position_(position) {}

  /// Whether the draft loads the value, rather than computing it.
  bool is_loaded(ValueId value) const;
  /// The places of `value` as seen through `views`: one for each part of a concat. Nothing if it has to be computed,
  /// or with `obstacle` set.
  std::optional<std::vector<Location>> locate(ValueId value, const Views& views, Guards guards);
  /// Nothing sets `obstacle`.
  std::optional<Location> through(Location location, const Views& views, Guards guards);
  /// The indices of a gather or a scatter, which must lie in memory. Nothing sets `obstacle`.
  std::optional<Indices> indices_of(ValueId lookup);

  std::optional<Obstacle> obstacle;
  /// The values that it has looked through.
  std::vector<ValueId> passed;
  /// The latest draft from whose results anything is loaded.
  int latest_writer = -1;

 private:
  int writer_of(ValueId value) const;
  std::optional<std::vector<Location>> locate_loaded(ValueId value, const Views& views, Guards guards);
  std::optional<Location> through(Location location, const View& view, Guards guards);

  FusionState& state_;
  int position_;
};

/// `views`, with the one through which `reader` sees its operand `side` in front.
Views seen_by(ValueId reader, int side, Views views);
/// The elements along a concat's axis that come before a part.
std::int64_t start_of_part(const std::vector<Instruction>& instructions, const Instruction& concat, int part);

}  // namespace normrun
