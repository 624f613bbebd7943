// Stands in for the generator where the build has none.
#include "base/error.hpp"
#include "cpu/jit/jit.hpp"

namespace normrun::cpu::jit {

bool is_available(const CompiledMicrokernels& /*compiled*/) { return false; }
bool supports(Opcode /*opcode*/) { return false; }

Chain::Link generate(std::span<const Step> /*steps*/, std::span<const StepArguments> /*arguments*/, int /*group*/) {
  ensure(false, "this build generates no microkernels");
  return {};
}

}  // namespace normrun::cpu::jit
