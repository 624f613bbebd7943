#pragma once

#include <xbyak/xbyak.h>

#include <map>

#include "cpu/microkernel.hpp"

namespace normrun::cpu::jit {

/// The instructions of each opcode, for one float32 vector of AVX2 or AVX-512. They give the values of
/// kernels/cpu/opcodes-inl.hpp.
class VectorAssembler : public Xbyak::CodeGenerator {
 public:
  using Vector = Xbyak::Xmm;
  /// The vector registers below this are the assembler's own.
  static constexpr int first_free_register = 3;

  VectorAssembler(int lanes, std::size_t max_code_bytes);

  int lanes() const { return lanes_; }
  Vector vector(int index) const;

  void emit_prologue();
  /// Returns, and adds the constants.
  void emit_epilogue();

  void load(Opcode opcode, const Vector& result, const Xbyak::Address& from);
  /// Gives a register that holds the elements as they are stored.
  Vector narrow(Opcode opcode, const Vector& values);
  /// `result` must be none of the operands.
  void compute(Opcode opcode, const Vector& result, const Vector& a, const Vector& b, const Vector& c);
  /// Adds a, or for a dot product a * b, to `sums`: in all lanes, or where `mask` is not 0.
  void accumulate(Opcode opcode, const Vector& sums, const Vector& a, const Vector& b, const Xbyak::Address* mask);
  /// Adds the lanes of `sums` to the float64 at `total`.
  void add_lanes(const Vector& sums, const Xbyak::Address& total);

 private:
  /// The predicates of vcmpps.
  enum class Predicate : std::uint8_t { equal = 0x00, unordered = 0x03, at_least = 0x1d, greater = 0x1e };

  Xbyak::Address constant(std::uint32_t bits);
  void blend(const Vector& result, Predicate predicate, const Vector& x, const Xbyak::Operand& y,
             const Xbyak::Operand& if_true, const Vector& if_false);
  void round_upper_halves(const Vector& result, const Vector& values);
  /// The lower half of a vector's register.
  Vector half(const Vector& whole) const;

  const int lanes_;
  const Vector zero_;
  const Vector scratch_;
  const Vector mask_;
  std::map<std::uint32_t, Xbyak::Label> constants_;
};

}  // namespace normrun::cpu::jit
