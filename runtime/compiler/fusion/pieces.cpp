#include "compiler/fusion/pieces.hpp"

#include <set>

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "base/dtype.hpp"
#include "compiler/fusion/locator.hpp"

namespace normrun {
namespace {

constexpr std::int64_t longest_vector = 8;

/// A piece that alternates with others along memory would be stored an element at a time.
bool holds_whole_vectors(const Location& piece) {
  return std::ranges::any_of(indices(0, count_of(piece.strides.extents)), [&](int factor) {
    return piece.strides.strides[factor] == 1 && Size(longest_vector).divides(piece.strides.extents[factor]);
  });
}

/// The elements of the piece that lie side by side in memory.
Size run_of(const Location& piece) {
  const MemoryLayout& layout = piece.strides;
  std::vector<int> factors = indices(0, count_of(layout.extents));
  std::ranges::sort(factors, {}, [&](int factor) { return layout.strides[factor].nominal(); });
  Size run;
  for (const int factor : factors) run = layout.strides[factor] == run ? run * layout.extents[factor] : run;
  return run;
}

/// Whether the piece's runs are short, and end inside a sector. To write a part of a sector, memory must first read it.
bool splits_sectors(const Location& piece, DType dtype) {
  constexpr std::int64_t sector_bytes = 32;
  const Size run = run_of(piece);
  const std::int64_t bytes = bytes_of(dtype, run.factor());
  return run.is_static() && bytes % sector_bytes != 0 && bytes < 16 * sector_bytes;
}

/// Whether no byte holds elements of both the piece and the rest.
bool fills_whole_bytes(const Location& piece, DType dtype) {
  const auto is_whole = [&](const Size& size) { return Size(elements_per_byte(dtype)).divides(size); };
  const Size run = run_of(piece);
  const auto steps_by_bytes = [&](const Size& stride) {
    return is_whole(stride) || (stride.divides(run) && stride != run);
  };
  return is_whole(run) && std::ranges::all_of(piece.strides.strides, steps_by_bytes) &&
         std::ranges::all_of(piece.offsets, is_whole) &&
         std::ranges::all_of(piece.guards, is_whole, &GuardOf<MemoryLayout>::stride);
}

class PieceWriter {
 public:
  PieceWriter(FusionState& state, const Program& program, const Root& root, const PlaceRoot& place,
              const Materialize& materialize)
      : state_(state),
        root_(root),
        place_(place),
        materialize_(materialize),
        dtype_(state.buffers[*root.buffer].dtype) {
    if (const std::optional<int> binding = state.buffers[*root.buffer].binding)
      updated_ = program.bindings[*binding].updates;
  }

  /// Writes the value's pieces, if it has any.
  bool split(ValueId value, const Location& to) {
    const Instruction instruction = state_.instructions[value];
    if (is_done(value)) return false;
    if (passes_values(instruction) || instruction.primitive == Primitive::reshape)
      return split(instruction.operands[0], to);
    if (instruction.primitive == Primitive::transpose) {
      std::vector<int> inverse(instruction.axes.size());
      for (int axis = 0; axis < count_of(inverse); ++axis) inverse[instruction.axes[axis]] = axis;
      const std::optional<Location> back = transposed(to, instruction.shape, inverse);
      return back && split(instruction.operands[0], *back);
    }
    if (instruction.primitive == Primitive::concat) return split_concat(instruction, to);
    if (instruction.primitive == Primitive::slice) return split_cropped(instruction, to);
    if (instruction.primitive == Primitive::expand) return split_repeats(instruction, to);
    return instruction.primitive == Primitive::scatter && split_scatter(value, to);
  }

 private:
  /// Whether an earlier root has computed it, for all its readers.
  bool is_done(ValueId value) const {
    const FusionState::ValueInfo& where = state_.values[value];
    return where.materialized || (where.computed_once && where.computed_in >= 0);
  }

  /// Whether it is a cast that changes nothing, given that the store rounds.
  bool passes_values(const Instruction& instruction) const {
    return instruction.primitive == Primitive::cast &&
           (instruction.dtype == dtype_ ||
            holds_exactly(instruction.dtype, state_.instructions[instruction.operands[0]].dtype));
  }

  /// Whether a reduction or a library call comes before it. Read from a concat, it would need a kernel of its own.
  bool follows_reduction(ValueId value, std::set<ValueId>& seen) const {
    const Instruction& instruction = state_.instructions[value];
    if (!seen.insert(value).second) return false;
    return instruction.primitive == Primitive::reduce || instruction.primitive == Primitive::scatter ||
           state_.values[value].computed_once ||
           std::ranges::any_of(instruction.operands, [&](ValueId operand) { return follows_reduction(operand, seen); });
  }

  bool follows_reduction(ValueId value) const {
    std::set<ValueId> seen;
    return follows_reduction(value, seen);
  }

  /// Adds the operands of the arithmetic behind a value, as far as they are read element by element.
  void collect_operands(ValueId value, std::set<ValueId>& operands) const {
    const Instruction& instruction = state_.instructions[value];
    if (is_done(value) ||
        !contains(std::array{Primitive::pointwise, Primitive::cast, Primitive::concat}, instruction.primitive))
      return;
    for (const ValueId operand : instruction.operands) {
      const bool is_read = state_.instructions[operand].shape == instruction.shape &&
                           state_.instructions[operand].primitive != Primitive::constant;
      if (is_read ? operands.insert(operand).second : instruction.primitive == Primitive::concat)
        collect_operands(operand, operands);
    }
  }

  /// Whether all parts are computed from one value, as the places of a window are in pooling's gradient. As pieces they
  /// share its load, while a concat would compute every part at each of its elements.
  bool parts_share_an_operand(const Instruction& concat) const {
    std::set<ValueId> shared;
    collect_operands(concat.operands[0], shared);
    for (const ValueId part : concat.operands) {
      std::set<ValueId> own;
      collect_operands(part, own);
      std::erase_if(shared, [&](ValueId operand) { return !own.contains(operand); });
    }
    return !shared.empty();
  }

  /// Whether it pads long rows from a place inside a vector. One kernel would then move an element at a time.
  bool pads_odd_rows(const Instruction& concat) const {
    constexpr std::int64_t shortest_row = 1024;
    const Size row = state_.instructions[concat.operands[0]].shape.back();
    return concat.axes[0] == count_of(concat.shape) - 1 && row.nominal() >= shortest_row &&
           !Size(longest_vector).divides(row) &&
           state_.instructions[concat.operands.back()].primitive == Primitive::constant;
  }

  bool split_concat(const Instruction& concat, const Location& to) {
    std::set<ValueId> seen;
    const bool pays = count_of(concat.operands) > max_concat_parts || pads_odd_rows(concat) ||
                      std::ranges::any_of(concat.operands, [&](ValueId part) { return follows_reduction(part, seen); });
    std::vector<Location> places;
    bool skips = false;
    for (int part = 0; part < count_of(concat.operands); ++part) {
      const int axis = concat.axes[0];
      const auto place = sliced(to, concat.shape, axis, start_of_part(state_.instructions, concat, part),
                                state_.instructions[concat.operands[part]].shape[axis]);
      if (!place || !fills_whole_bytes(*place, dtype_)) return false;
      places.push_back(*place);
      skips = skips || (updated_ && (is_there(concat.operands[part], *place) || holds_concat(concat.operands[part])));
    }
    if (!pays && !skips && !(holds_whole_vectors(places[0]) && parts_share_an_operand(concat))) return false;
    write_parts(concat, places);
    return true;
  }

  /// Parts that share sectors are best written by one kernel. Those with a kernel of their own then come first, so that
  /// the others can join it.
  void write_parts(const Instruction& concat, const std::vector<Location>& places) {
    std::vector<int> parts = indices(0, count_of(places));
    const bool share_sectors = !updated_ && splits_sectors(places[0], dtype_);
    std::stable_partition(parts.begin(), parts.end(),
                          [&](int part) { return share_sectors && follows_reduction(concat.operands[part]); });
    for (const int part : parts) write(concat.operands[part], places[part], share_sectors);
  }

  /// Where a slice only trims the end of a concat, as of tiles that overhang an image, guards keep the pieces inside.
  bool split_cropped(const Instruction& slice, const Location& to) {
    const ValueId whole = slice.operands[0];
    const int axis = slice.axes[0];
    const Size extent = state_.instructions[whole].shape[axis];
    if (updated_ || slice.start != 0 || slice.step != 1 || !holds_concat(whole) || is_packed(dtype_) ||
        to.blocked_pitch != 0 || to.has_lookup() || !extent.is_static() || !slice.shape[axis].is_static() ||
        2 * slice.shape[axis].factor() <= extent.factor())
      return false;
    const std::optional<Location> guarded = padded(to, slice.shape, axis, 0, extent, Guards::for_zeros);
    return guarded && split(whole, *guarded);
  }

  /// Lets the kernel that computes a value store it several times, where it is repeated along one short axis.
  bool split_repeats(const Instruction& expand, const Location& to) {
    const ValueId value = expand.operands[0];
    const Shape own = state_.instructions[value].shape;
    if (own.size() != expand.shape.size()) return false;
    std::vector<int> axes = indices(0, count_of(own));
    std::erase_if(axes, [&](int axis) { return own[axis] == expand.shape[axis]; });
    if (axes.size() != 1 || !is_short_axis(expand.shape, axes[0]) || !follows_reduction(value)) return false;
    std::vector<Location> places;
    for (int index = 0; index < expand.shape[axes[0]].factor(); ++index) {
      const auto place = sliced(to, expand.shape, axes[0], index, 1);
      if (!place || !fills_whole_bytes(*place, dtype_)) return false;
      places.push_back(*place);
    }
    for (const Location& place : places) write(value, place);
    return true;
  }

  bool holds_concat(ValueId value) const {
    const Instruction& instruction = state_.instructions[value];
    if (is_done(value)) return false;
    return instruction.primitive == Primitive::concat ||
           ((instruction.is_view() || passes_values(instruction)) && holds_concat(instruction.operands[0]));
  }

  bool split_scatter(ValueId value, const Location& to) {
    const Instruction scatter = state_.instructions[value];
    Locator locator(state_, count_of(state_.drafts));
    const std::optional<Indices> indices = locator.indices_of(value);
    if (!indices) {
      materialize_(locator.obstacle->to_materialize.value());
      return split_scatter(value, to);
    }
    const std::optional<Location> rows = looked_up(to, scatter.shape, 0, *indices, Guards::for_zeros);
    if (!rows || !fills_whole_bytes(*rows, dtype_)) return false;
    write(scatter.operands[0], to);
    after_ = std::max({after_, locator.latest_writer, state_.buffer_infos[*root_.buffer].writer});
    write(scatter.operands[2], *rows);
    return true;
  }

  /// Whether the value is the part of the updated input that it would overwrite.
  bool is_there(ValueId value, Location place) const {
    const Instruction& instruction = state_.instructions[value];
    if (passes_values(instruction) && !is_done(value)) return is_there(instruction.operands[0], place);
    const auto found = Locator(state_, count_of(state_.drafts)).locate(value, {}, Guards::for_zeros);
    place.buffer = *updated_;
    // A lookup's rows may hold what an earlier scatter has put there.
    return found && *found == std::vector{place} && !place.has_lookup();
  }

  void write(ValueId value, const Location& to, bool shares_sectors = false) {
    if ((updated_ && is_there(value, to)) || split(value, to)) return;
    Root piece = root_;
    piece.value = value;
    piece.piece = to;
    piece.after = after_;
    piece.shares_sectors = shares_sectors;
    place_(piece);
  }

  FusionState& state_;
  const Root& root_;
  const PlaceRoot& place_;
  const Materialize& materialize_;
  DType dtype_;
  std::optional<int> updated_;
  int after_ = -1;
};

/// Whether the output is a scatter into its input, and nothing else reads that input.
bool is_sole_reader(const Program& program, const Binding& output) {
  const std::vector<int> uses = count_uses(program);
  for (ValueId value = output.value; value != program.bindings[*output.updates].value;) {
    const Primitive primitive = program[value].primitive;
    if (primitive != Primitive::scatter && primitive != Primitive::cast && primitive != Primitive::reshape)
      return false;
    value = program[value].operands[0];
    if (uses[value] != 1) return false;
  }
  return true;
}

}  // namespace

bool place_in_pieces(FusionState& state, const Program& program, const Root& root, const PlaceRoot& place,
                     const Materialize& materialize) {
  const int buffer = *root.buffer;
  if (!PieceWriter(state, program, root, place, materialize).split(root.value, state.location_of(buffer))) return false;
  // An update's pieces may have to wait until the end, and then no buffer holds all of the new value.
  const std::optional<int> binding = state.buffers[buffer].binding;
  if (!binding || !program.bindings[*binding].updates || is_sole_reader(program, program.bindings[*binding]))
    state.set_materialized(root.value, buffer);
  return true;
}

std::vector<Root> padding_of(FusionState& state, const Binding& output, int buffer) {
  std::vector<Root> roots;
  const auto add = [&](const Shape& shape, const Shape& strides, const Size& offset) -> Location& {
    const ValueId zeros =
        state.add_value({.primitive = Primitive::constant, .dtype = output.dtype, .shape = shape, .label = "padding"});
    Location place = state.location_of(buffer);
    place.strides = layout_of(shape, strides);
    place.offsets = {offset};
    return *roots.emplace_back(Root{.value = zeros, .buffer = buffer, .piece = place}).piece;
  };
  const Size rows = blocked_row_count(output.shape);
  const Size pitch = blocked_pitch(output.shape);
  if (pitch != output.shape.back())
    add({rows, pitch.factor() - output.shape.back().factor()}, {pitch, 1}, output.shape.back());
  // Also where the rows need no padding, so that a row's kernel does not depend on their number.
  // The last band of 128 rows is walked as it lies in memory, so that a warp's stores are adjacent.
  const Shape band{pitch.factor() / blocked_columns, 32, blocked_rows / 32, blocked_columns};
  Location& below = add(band, contiguous_strides(band), blocked_elements(output.shape));
  below.offsets.push_back(pitch * -blocked_rows);
  below.blocked_pitch = 0;
  const Shape past_last_row{rows.rounded_up(blocked_rows), -blocked_rows, rows * -1};
  below.guards = {{{blocked_rows}, layout_of(band, {0, 1, 32, 0}), past_last_row}};
  return roots;
}

}  // namespace normrun
