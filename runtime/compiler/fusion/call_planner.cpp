#include "compiler/fusion/call_planner.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

struct Located {
  int buffer;
  MemoryLayout layout;
};

/// The stride of each axis, or nothing where an axis is not evenly spaced in memory. Axes of size 1 get 0.
std::optional<Shape> axis_strides(const Shape& shape, MemoryLayout layout) {
  Shape strides(shape.size(), 0);
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    const std::optional<Size> left = layout.extents.back().over(shape[axis]);
    if (!left) return std::nullopt;
    strides[axis] = layout.strides.back();
    layout.extents.back() = *left;
    layout.strides.back() = strides[axis] * shape[axis];
    if (*left == 1) {
      layout.extents.pop_back();
      layout.strides.pop_back();
    }
  }
  return strides;
}

/// Whether lines of `length` elements that start `stride` apart stay clear of each other.
bool clears(const Size& stride, const Size& length, SymbolValues largest) {
  return stride != 0 && (length.divides(stride) || (stride.is_static() && stride.factor() >= length.value(largest)));
}

std::optional<MatrixLayout> as_matrices(const Shape& shape, DType dtype, const MemoryLayout& layout,
                                        SymbolValues largest) {
  const std::optional<Shape> strides = axis_strides(shape, layout);
  if (!strides) return std::nullopt;
  const MemoryLayout batch = layout_of({shape.begin(), shape.end() - 2}, {strides->begin(), strides->end() - 2});
  if (batch.extents.size() > 1) return std::nullopt;
  for (const bool transposed : {false, true}) {
    const int inner = count_of(shape) - (transposed ? 2 : 1);
    const int outer = count_of(shape) - (transposed ? 1 : 2);
    const Size leading = shape[outer] == 1 ? shape[inner] : (*strides)[outer];
    if ((shape[inner] == 1 || (*strides)[inner] == 1) && clears(leading, shape[inner], largest)) {
      return MatrixLayout{dtype, leading, transposed, batch.strides.empty() ? 0 : batch.strides[0]};
    }
  }
  return std::nullopt;
}

bool is_contiguous(const MemoryLayout& layout) { return layout.strides.empty() || layout.strides == Shape{1}; }

class CallPlanner {
 public:
  CallPlanner(FusionState& state, const Program& program, const StoreValue& store)
      : state_(state), program_(program), store_(store), largest_(program.largest_sizes()) {}

  LibraryCall exchange(ValueId value) {
    const Instruction& instruction = program_[value];
    const Size elements = element_count(program_[instruction.operands[0]].shape);
    const int from = read(instruction.operands[0], instruction.dtype, is_contiguous).buffer;
    return {CollectiveCall{instruction.collective, instruction.dtype, elements},
            {from},
            write(value, is_contiguous).buffer,
            {instruction.node}};
  }

  LibraryCall repeats(ValueId value, GemmSupport support) {
    const Instruction& instruction = program_[value];
    const Instruction& indices = program_[instruction.operands[0]];
    RepeatsCall call{indices.dtype, element_count(indices.shape), instruction.size};
    std::vector reads{read(instruction.operands[0], indices.dtype, is_contiguous).buffer};
    if (instruction.primitive == Primitive::sum_repeats) {
      const DType own = program_[instruction.operands[1]].dtype;
      call.sums = {support == GemmSupport::plain ? instruction.dtype : unpacked(own), instruction.dtype,
                   instruction.shape[1]};
      reads.push_back(read(instruction.operands[1], call.sums->values, is_contiguous).buffer);
    }
    return {call, reads, write(value, is_contiguous).buffer, {instruction.node}};
  }

  LibraryCall product(ValueId value, GemmSupport support) {
    const Instruction& instruction = program_[value];
    const Shape& shape = instruction.shape;
    std::vector<int> reads;
    const auto matrices = [&](ValueId operand, bool may_be_transposed, bool may_be_narrow) {
      const DType own = program_[operand].dtype;
      const DType dtype = may_be_narrow ? own : carrier_of(own);
      const Located located = read(operand, dtype, suits_blas(operand, may_be_transposed));
      reads.push_back(located.buffer);
      return *as_matrices(program_[operand].shape, dtype, located.layout, largest_);
    };
    const MatrixLayout a = matrices(instruction.operands[0], true, support == GemmSupport::fused);
    const MatrixLayout b = matrices(instruction.operands[1], true, true);
    const Located y = write(value, suits_blas(value, false));
    Gemm product{element_count(Shape(shape.begin(), shape.end() - 2)),
                 shape.end()[-2],
                 shape.back(),
                 program_[instruction.operands[0]].shape.back(),
                 a,
                 b,
                 *as_matrices(shape, instruction.dtype, y.layout, largest_)};
    product.epilogue = instruction.epilogue;
    if (product.epilogue.has_bias)
      reads.push_back(read(instruction.operands[2], instruction.dtype, is_contiguous).buffer);
    if (product.epilogue.beta != 0) product.c = matrices(instruction.operands[2], false, true);
    fold_batches(product);
    std::vector<int> nodes = instruction.epilogue.nodes;
    append_once(nodes, instruction.node);
    return {product, reads, y.buffer, nodes};
  }

 private:
  using Suits = std::function<bool(const MemoryLayout&)>;

  Suits suits_blas(ValueId value, bool may_be_transposed) const {
    return [=, this](const MemoryLayout& layout) {
      const auto matrices = as_matrices(program_[value].shape, program_[value].dtype, layout, largest_);
      return matrices && (may_be_transposed || !matrices->transposed);
    };
  }

  /// One tall GEMM is faster than a batch of GEMMs that share their b.
  static void fold_batches(Gemm& product) {
    const auto is_one_matrix = [&](const MatrixLayout& stack) {
      return !stack.transposed && stack.batch_stride == stack.leading * product.rows;
    };
    if (product.b.batch_stride != 0 || !is_one_matrix(product.a) || !is_one_matrix(product.y) ||
        (product.c && !is_one_matrix(*product.c)))
      return;
    product.rows = product.rows * std::exchange(product.batches, 1);
  }

  Located stored(ValueId value, DType dtype) {
    if (const Instruction own = state_.instructions[value]; own.dtype != dtype) {
      value = state_.add_value({.primitive = Primitive::cast,
                                .dtype = dtype,
                                .shape = own.shape,
                                .operands = {value},
                                .node = own.node,
                                .label = own.label});
    }
    const int buffer = state_.add_buffer(value);
    store_(value, buffer);
    return {buffer, state_.buffer_infos[buffer].layout};
  }

  /// Looks through views, down to a value that is in memory or is put there.
  Located locate(ValueId value, DType dtype) {
    const Instruction instruction = state_.instructions[value];
    const bool is_host = instruction.binding >= 0 && state_.host_bindings[instruction.binding];
    if (const auto buffer = state_.values[value].buffer;
        buffer && instruction.dtype == dtype && !is_host && state_.buffer_infos[*buffer].blocked_pitch == 0) {
      return {*buffer, state_.buffer_infos[*buffer].layout};
    }
    if (instruction.primitive == Primitive::reshape) return locate(instruction.operands[0], dtype);
    if (instruction.primitive == Primitive::transpose) {
      const Located source = locate(instruction.operands[0], dtype);
      if (const auto strides = axis_strides(state_.instructions[instruction.operands[0]].shape, source.layout)) {
        return {source.buffer, layout_of(instruction.shape,
                                         map_to_vector(instruction.axes, [&](int axis) { return (*strides)[axis]; }))};
      }
    }
    return stored(value, dtype);
  }

  Located read(ValueId value, DType dtype, const Suits& suits) {
    const Located located = locate(value, dtype);
    return suits(located.layout) ? located : stored(value, dtype);
  }

  Located write(ValueId value, const Suits& suits) {
    for (int index = 0; index < count_of(program_.bindings); ++index) {
      const Binding& binding = program_.bindings[index];
      if (binding.value == value && !binding.updates && !binding.is_blocked && suits(state_.buffer_infos[index].layout))
        return {index, state_.buffer_infos[index].layout};
    }
    const int buffer = state_.add_buffer(value);
    return {buffer, state_.buffer_infos[buffer].layout};
  }

  FusionState& state_;
  const Program& program_;
  const StoreValue& store_;
  Extents largest_;
};

}  // namespace

LibraryCall plan_call(FusionState& state, const Program& program, ValueId value, GemmSupport support,
                      const StoreValue& store) {
  CallPlanner planner(state, program, store);
  switch (program[value].primitive) {
    case Primitive::matmul: return planner.product(value, support);
    case Primitive::collective: return planner.exchange(value);
    default: return planner.repeats(value, support);
  }
}

}  // namespace normrun
