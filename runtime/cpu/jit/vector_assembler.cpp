#include "cpu/jit/vector_assembler.hpp"

#include <bit>

#include "base/error.hpp"
#include "cpu/jit/jit.hpp"

namespace normrun::cpu::jit {
namespace {

constexpr int avx512_lanes = 16;
constexpr std::uint8_t round_to_nearest = 0;
constexpr auto one_bits = std::bit_cast<std::uint32_t>(1.0F);
constexpr std::uint32_t sign_bit = 0x80000000;
constexpr std::uint32_t quiet_nan_bits = 0x7fc00000;

}  // namespace

bool supports(Opcode opcode) {
  return is_between(opcode, Opcode::load, Opcode::store_bfloat16) ||
         is_between(opcode, Opcode::copy, Opcode::quiet_nan) || is_between(opcode, Opcode::add, Opcode::select) ||
         is_dot(opcode) || opcode == Opcode::horizontal_sum || opcode == Opcode::vertical_sum;
}

VectorAssembler::VectorAssembler(int lanes, std::size_t max_code_bytes)
    : CodeGenerator(max_code_bytes, Xbyak::DontSetProtectRWE),
      lanes_(lanes),
      zero_(vector(0)),
      scratch_(vector(1)),
      mask_(vector(2)) {}

VectorAssembler::Vector VectorAssembler::vector(int index) const {
  return lanes_ == avx512_lanes ? Vector(Xbyak::Operand::ZMM, index) : Vector(Xbyak::Operand::YMM, index);
}

VectorAssembler::Vector VectorAssembler::half(const Vector& whole) const {
  return {lanes_ == avx512_lanes ? Xbyak::Operand::YMM : Xbyak::Operand::XMM, whole.getIdx()};
}

void VectorAssembler::emit_prologue() { vxorps(zero_, zero_, zero_); }

void VectorAssembler::emit_epilogue() {
  vzeroupper();
  ret();
  align(cache_line);
  for (auto& [bits, label] : constants_) {
    L(label);
    for (int lane = 0; lane < lanes_; ++lane) dd(bits);
  }
}

Xbyak::Address VectorAssembler::constant(std::uint32_t bits) { return ptr[rip + constants_[bits]]; }

void VectorAssembler::blend(const Vector& result, Predicate predicate, const Vector& x, const Xbyak::Operand& y,
                            const Xbyak::Operand& if_true, const Vector& if_false) {
  if (lanes_ == avx512_lanes) {
    vcmpps(k1, x, y, static_cast<std::uint8_t>(predicate));
    vblendmps(result | k1, if_false, if_true);
  } else {
    vcmpps(mask_, x, y, static_cast<std::uint8_t>(predicate));
    vblendvps(result, if_false, if_true, mask_);
  }
}

/// Leaves the nearest bfloat16, ties to even, in the upper half of each lane.
void VectorAssembler::round_upper_halves(const Vector& result, const Vector& values) {
  vpsrld(result, values, 16);
  vandps(result, result, constant(1));
  vpaddd(result, result, constant(0x7fff));
  vpaddd(result, result, values);
  // A NaN whose payload is all ones must carry neither into its sign nor out of it.
  vpmaxsd(result, result, values);
  vpmaxud(result, result, values);
}

void VectorAssembler::load(Opcode opcode, const Vector& result, const Xbyak::Address& from) {
  if (opcode == Opcode::load_float16) {
    vcvtph2ps(result, from);
  } else if (opcode == Opcode::load_bfloat16) {
    vpmovzxwd(result, from);
    vpslld(result, result, 16);
  } else if (opcode == Opcode::load_boolean) {
    vpmovzxbd(result, from);
    vpminsd(result, result, constant(1));
    vcvtdq2ps(result, result);
  } else {
    vmovups(result, from);
  }
}

VectorAssembler::Vector VectorAssembler::narrow(Opcode opcode, const Vector& values) {
  if (opcode == Opcode::store) return values;
  const Vector result = half(scratch_);
  if (opcode == Opcode::store_float16) {
    vcvtps2ph(result, values, round_to_nearest);
    return result;
  }
  round_upper_halves(scratch_, values);
  vpsrld(scratch_, scratch_, 16);
  if (lanes_ == avx512_lanes) {
    vpmovdw(result, scratch_);
  } else {
    vextracti128(half(mask_), Xbyak::Ymm(scratch_.getIdx()), 1);
    vpackusdw(result, result, half(mask_));
  }
  return result;
}

void VectorAssembler::compute(Opcode opcode, const Vector& result, const Vector& a, const Vector& b, const Vector& c) {
  const auto compare = [&](Predicate predicate) { blend(result, predicate, a, b, constant(one_bits), zero_); };
  if (is_between(opcode, Opcode::fmadd, Opcode::fmadd_float32)) vmovaps(result, c);
  switch (opcode) {
    case Opcode::copy:
    case Opcode::round_float32: return vmovaps(result, a);
    case Opcode::neg: return vxorps(result, a, constant(sign_bit));
    case Opcode::abs: return vandps(result, a, constant(~sign_bit));
    case Opcode::sqrt: return vsqrtps(result, a);
    case Opcode::reciprocal: vmovups(result, constant(one_bits)); return vdivps(result, result, a);
    case Opcode::round_float16: return vcvtph2ps(result, narrow(Opcode::store_float16, a));
    case Opcode::round_bfloat16: round_upper_halves(result, a); return vandps(result, result, constant(0xffff0000));
    case Opcode::quiet_nan: return blend(result, Predicate::unordered, a, a, constant(quiet_nan_bits), a);
    case Opcode::add: return vaddps(result, a, b);
    case Opcode::sub: return vsubps(result, a, b);
    case Opcode::mul: return vmulps(result, a, b);
    case Opcode::div: return vdivps(result, a, b);
    // vminps and vmaxps give their second operand if either is NaN.
    case Opcode::clamp_max: return vminps(result, b, a);
    case Opcode::clamp_min: return vmaxps(result, b, a);
    case Opcode::min: vminps(result, a, b); return blend(result, Predicate::unordered, a, a, a, result);
    case Opcode::max: vmaxps(result, a, b); return blend(result, Predicate::unordered, a, a, a, result);
    case Opcode::eq: return compare(Predicate::equal);
    case Opcode::gt: return compare(Predicate::greater);
    case Opcode::ge: return compare(Predicate::at_least);
    case Opcode::fmadd:
    case Opcode::fmadd_float32: return vfmadd231ps(result, a, b);
    case Opcode::fmsub: return vfmsub231ps(result, a, b);
    case Opcode::fnmadd: return vfnmadd231ps(result, a, b);
    default:
      ensure(opcode == Opcode::select, "an opcode cannot be generated");
      return blend(result, Predicate::equal, a, zero_, c, b);
  }
}

void VectorAssembler::accumulate(Opcode opcode, const Vector& sums, const Vector& a, const Vector& b,
                                 const Xbyak::Address* mask) {
  if (mask != nullptr) vmovaps(scratch_, sums);
  is_dot(opcode) ? vfmadd231ps(sums, a, b) : vaddps(sums, sums, a);
  if (mask != nullptr) blend(sums, Predicate::equal, zero_, *mask, scratch_, sums);
}

void VectorAssembler::add_lanes(const Vector& sums, const Xbyak::Address& total) {
  const Xbyak::Ymm eight(sums.getIdx());
  const Xbyak::Xmm four(sums.getIdx());
  const Xbyak::Xmm upper(scratch_.getIdx());
  if (lanes_ == avx512_lanes) {
    vextractf32x8(half(scratch_), Xbyak::Zmm(sums.getIdx()), 1);
    vaddps(eight, eight, half(scratch_));
  }
  vextractf128(upper, eight, 1);
  vaddps(four, four, upper);
  vmovhlps(upper, four, four);
  vaddps(four, four, upper);
  vmovshdup(upper, four);
  vaddss(four, four, upper);
  vcvtss2sd(four, four, four);
  vaddsd(four, four, total);
  vmovsd(total, four);
}

}  // namespace normrun::cpu::jit
