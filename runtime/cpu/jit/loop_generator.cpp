// The loops around the steps, as kernels/cpu/loops.cpp has them for compiled microkernels, in the System V ABI.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cpu/jit/jit.hpp"
#include "cpu/jit/vector_assembler.hpp"

namespace normrun::cpu::jit {
namespace {

using Xbyak::Address;
using Xbyak::Label;
using Xbyak::Reg64;
namespace x86 = Xbyak::util;

/// After the assembler's own vector registers come one for each operand that lies in memory, then the values.
constexpr int first_operand_register = VectorAssembler::first_free_register;
constexpr int first_value_register = first_operand_register + 3;
static_assert(first_value_register + max_values == 16);

constexpr Reg64 position = x86::rax;
constexpr Reg64 cursors = x86::rdi;
constexpr Reg64 temporary = x86::rcx;
constexpr std::array callee_saved{x86::rbx, x86::rbp, x86::r12, x86::r13, x86::r14, x86::r15};
constexpr std::array pointer_registers{x86::rdx, x86::rsi, x86::r8,  x86::r9,  x86::r10, x86::r11,
                                       x86::rbx, x86::rbp, x86::r12, x86::r13, x86::r14, x86::r15};

/// The words of the stack frame. The pointers that got no register follow.
enum FrameWord { lines_left, line_length, last_group, tail_mask, first_pointer };

int element_bytes_of(Opcode opcode) {
  if (opcode == Opcode::load_boolean) return 1;
  return opcode == Opcode::load || opcode == Opcode::store ? 4 : 2;
}

std::array<Source, 3> sources_of(const Step& step) { return {step.a, step.b, step.c}; }

class LoopGenerator final : public VectorAssembler {
 public:
  LoopGenerator(std::span<const Step> steps, std::span<const StepArguments> arguments, int group)
      : VectorAssembler(group / 2, 2048 + 1024 * steps.size()), steps_(steps), arguments_(arguments), group_(group) {
    list_pointers();
    allocate_registers();
    emit_function();
    ready();
    setProtectModeRE();
  }

 private:
  /// An address that moves on by its cursor's stride for each line.
  struct Pointer {
    int cursor;
    bool prefetches = false;

    friend bool operator==(const Pointer&, const Pointer&) = default;
  };

  /// Those that each vector uses come first, so that they get the registers.
  void list_pointers() {
    std::vector<Pointer> rare;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      const StepArguments& arguments = arguments_[index];
      for (int operand = 0; operand < 3; ++operand) {
        const Source source = sources_of(step)[operand];
        if (source == Source::vector || source == Source::uniform)
          append_once(source == Source::vector ? pointers_ : rare, {arguments.operands[operand]});
      }
      if (step.has_target) append_once(role_of(step.opcode) == Role::horizontal ? rare : pointers_, {arguments.target});
      if (role_of(step.opcode) == Role::load) rare.push_back({arguments.operands[0], true});
    }
    for (const Pointer& pointer : rare) append_once(pointers_, pointer);
  }

  /// Linear scan. A horizontal sum keeps its register throughout, and a result until its last reader is done.
  void allocate_registers() {
    const int count = count_of(steps_);
    std::vector<int> last_readers = indices(0, count);
    for (int index = 0; index < count; ++index) {
      for (const Source source : sources_of(steps_[index])) {
        if (source >= Source{0}) last_readers[static_cast<int>(source)] = index;
      }
    }
    std::array<int, max_values> busy_until{};
    busy_until.fill(-1);
    registers_.resize(count);
    const auto take = [&](int step, int from, int until) {
      auto* const free = std::ranges::find_if(busy_until, [&](int busy) { return busy < from; });
      ensure(free != busy_until.end(), "a generated microkernel has too many values");
      *free = until;
      registers_[step] = first_value_register + static_cast<int>(free - busy_until.begin());
    };
    for_each_horizontal([&](int index) { take(index, 0, count); });
    for (int index = 0; index < count; ++index) {
      if (role_of(steps_[index].opcode) != Role::horizontal) take(index, index, last_readers[index]);
    }
  }

  template <class Visit>
  void for_each_horizontal(Visit visit) const {
    for (int index = 0; index < count_of(steps_); ++index) {
      if (role_of(steps_[index].opcode) == Role::horizontal) visit(index);
    }
  }

  Address frame(int word) const { return qword[rsp + std::size_t{8} * word]; }
  static Xbyak::RegExp field(int cursor, std::size_t offset) { return cursors + cursor * sizeof(Cursor) + offset; }

  /// The register that holds the pointer, which may first be loaded into the temporary.
  Reg64 base_of(Pointer pointer) {
    const auto index = static_cast<int>(std::ranges::find(pointers_, pointer) - pointers_.begin());
    if (index < count_of(pointer_registers)) return pointer_registers[index];
    mov(temporary, frame(first_pointer + index));
    return temporary;
  }

  /// The elements of the group's first or second vector.
  Address elements(Pointer pointer, int half, int element_bytes = 4) {
    return ptr[base_of(pointer) + position * element_bytes + std::size_t{1} * half * lanes() * element_bytes];
  }

  void emit_function() {
    const int frame_bytes = 8 * (first_pointer + count_of(pointers_));
    for (const Reg64& saved : callee_saved) push(saved);
    sub(rsp, frame_bytes);
    emit_prologue();
    read_strip(rsi);
    for (int index = 0; index < count_of(pointers_); ++index) {
      const auto [cursor, prefetches] = pointers_[index];
      mov(temporary, ptr[field(cursor, offsetof(Cursor, start))]);
      if (prefetches) add(temporary, ptr[field(cursor, offsetof(Cursor, prefetch_offset))]);
      index < count_of(pointer_registers) ? mov(pointer_registers[index], temporary)
                                          : mov(frame(first_pointer + index), temporary);
    }

    const Label next_line = L();
    emit_line();
    for (int index = 0; index < count_of(pointers_); ++index) {
      mov(temporary, ptr[field(pointers_[index].cursor, offsetof(Cursor, line_stride))]);
      index < count_of(pointer_registers) ? add(pointer_registers[index], temporary)
                                          : add(frame(first_pointer + index), temporary);
    }
    dec(frame(lines_left));
    jg(next_line, T_NEAR);

    add(rsp, frame_bytes);
    std::for_each(callee_saved.rbegin(), callee_saved.rend(), [&](const Reg64& saved) { pop(saved); });
    emit_epilogue();
    // A group of zeros, one of ones, and one of zeros.
    L(masks_);
    for (int lane = 0; lane < 3 * group_; ++lane) dd(lane / group_ == 1 ? std::bit_cast<std::uint32_t>(1.0F) : 0);
  }

  void read_strip(const Reg64& strip) {
    mov(cursors, ptr[strip + offsetof(Strip, cursors)]);
    mov(rax, ptr[strip + offsetof(Strip, lines)]);
    mov(frame(lines_left), rax);
    mov(rax, ptr[strip + offsetof(Strip, length)]);
    mov(frame(line_length), rax);
    // The mask is on for the first lanes of a line shorter than a group, and for the last lanes of any other tail.
    mov(rcx, 2 * group_);
    sub(rcx, rax);
    mov(rdx, rax);
    and_(rdx, group_ - 1);
    sub(rax, group_);
    mov(frame(last_group), rax);
    cmovl(rdx, rcx);
    lea(rax, ptr[rip + masks_]);
    lea(rax, ptr[rax + rdx * 4]);
    mov(frame(tail_mask), rax);
  }

  void emit_line() {
    Label tail;
    Label done;
    for_each_horizontal([&](int index) { vxorps(result_of(index), result_of(index), result_of(index)); });
    xor_(position, position);
    cmp(position, frame(last_group));
    jg(tail, T_NEAR);

    const Label next_group = L();
    emit_group(false);
    add(position, group_);
    cmp(position, frame(last_group));
    jle(next_group, T_NEAR);
    cmp(position, frame(line_length));
    je(done, T_NEAR);
    mov(position, frame(last_group));

    L(tail);
    emit_group(true);
    L(done);
    for_each_horizontal([&](int index) {
      add_lanes(result_of(index), qword[base_of({arguments_[index].target}) + offsetof(Accumulator, value)]);
    });
  }

  void emit_group(bool is_tail) {
    for (int half = 0; half < 2; ++half) {
      for (int index = 0; index < count_of(steps_); ++index) emit_step(index, half, is_tail);
    }
  }

  Vector result_of(int step) const { return vector(registers_[step]); }

  Vector fetch(int step, int operand, int half) {
    const Source source = sources_of(steps_[step])[operand];
    if (source >= Source{0}) return result_of(static_cast<int>(source));
    const Vector staged = vector(first_operand_register + operand);
    const Pointer pointer{arguments_[step].operands[operand]};
    if (source == Source::vector) vmovups(staged, elements(pointer, half));
    if (source == Source::uniform) vbroadcastss(staged, ptr[base_of(pointer)]);
    return staged;
  }

  void emit_step(int index, int half, bool is_tail) {
    const Step& step = steps_[index];
    const Role role = role_of(step.opcode);
    if (role == Role::load) {
      emit_load(index, half, is_tail);
    } else {
      const std::array operands{fetch(index, 0, half), fetch(index, 1, half), fetch(index, 2, half)};
      if (role == Role::store) return emit_store(index, operands[0], half, is_tail);
      role == Role::arithmetic ? compute(step.opcode, result_of(index), operands[0], operands[1], operands[2])
                               : emit_sum(index, operands[0], operands[1], half, is_tail);
    }
    if (step.has_target && role != Role::horizontal)
      vmovups(elements({arguments_[index].target}, half), result_of(index));
  }

  void emit_load(int index, int half, bool is_tail) {
    const int cursor = arguments_[index].operands[0];
    const int bytes = element_bytes_of(steps_[index].opcode);
    if (!is_tail && half * lanes() * bytes % cache_line == 0) prefetcht1(elements({cursor, true}, half, bytes));
    load(steps_[index].opcode, result_of(index), elements({cursor}, half, bytes));
  }

  void emit_store(int index, const Vector& values, int half, bool is_tail) {
    const int cursor = arguments_[index].target;
    const Vector narrowed = narrow(steps_[index].opcode, values);
    const Address to = elements({cursor}, half, element_bytes_of(steps_[index].opcode));
    Label ordinary;
    Label done;
    if (!is_tail) {
      cmp(byte[field(cursor, offsetof(Cursor, non_temporal))], 0);
      je(ordinary);
      vmovntps(to, narrowed);
      jmp(done);
    }
    L(ordinary);
    vmovups(to, narrowed);
    L(done);
  }

  void emit_sum(int index, const Vector& a, const Vector& b, int half, bool is_tail) {
    const Opcode opcode = steps_[index].opcode;
    if (role_of(opcode) == Role::vertical) vmovups(result_of(index), elements({arguments_[index].target}, half));
    if (is_tail) mov(temporary, frame(tail_mask));
    const Address mask = ptr[temporary + sizeof(float) * half * lanes()];
    accumulate(opcode, result_of(index), a, b, is_tail ? &mask : nullptr);
  }

  /// Only valid while generating.
  std::span<const Step> steps_;
  std::span<const StepArguments> arguments_;
  const int group_;
  std::vector<Pointer> pointers_;
  /// By step.
  std::vector<int> registers_;
  Label masks_;
};

bool may_execute_memory() {
  Xbyak::CodeArray probe(1, Xbyak::DontSetProtectRWE);
  return probe.setProtectModeRE(false) && probe.setProtectModeRW(false);
}

}  // namespace

bool is_available(const CompiledMicrokernels& compiled) {
  static const bool is_allowed = may_execute_memory();
  constexpr int avx2_group = 16;
  return is_allowed && compiled.element_bytes == sizeof(float) && compiled.group >= avx2_group;
}

Chain::Link generate(std::span<const Step> steps, std::span<const StepArguments> arguments, int group) {
  try {
    const auto generator = std::make_shared<const LoopGenerator>(steps, arguments, group);
    return {generator->getCode<MicrokernelFunction>(), {}, generator};
  } catch (const Xbyak::Error& error) {
    if (error == Xbyak::ERR_CANT_ALLOC || error == Xbyak::ERR_CANT_PROTECT) throw std::bad_alloc();
    throw;
  }
}

}  // namespace normrun::cpu::jit
